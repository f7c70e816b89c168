/* Threads that share the pool, a context or a model. `make sanitize` runs this under
 * ThreadSanitizer. */
#include <pthread.h>
#include <sched.h>

#include "base/parallel.h"
#include "ir/prepared.h"
#include "jobs/jobs.h"
#include "support/sample_model.h"
#include "support/testing.h"

enum {
    CALLERS = 4,
    SHAPES = 7
};

static void side_by_side(void *(*body)(void *), void *payloads, size_t payload_size) {
    pthread_t threads[CALLERS];
    for (size_t i = 0; i < CALLERS; i++)
        assert_int_equal(
            pthread_create(&threads[i], NULL, body, (char *)payloads + i * payload_size), 0);
    for (size_t i = 0; i < CALLERS; i++)
        pthread_join(threads[i], NULL);
}

/* Plain counters, so that the sanitizer sees a part that is not ordered with its caller. */
typedef struct tally {
    int parts[5], items[5][9];
} tally;

static void count_item(void *items, size_t item, int part) {
    (void)part;
    ((int *)items)[item]++;
}

static void count_part(void *payload, int part) {
    tally *t = payload;
    t->parts[part]++;
    parallel_for_each(2, 9, count_item, t->items[part]);
}

static void *count_often(void *payload) {
    for (int round = 0; round < 500; round++)
        parallel_for(1 + round % 5, count_part, payload);
    return NULL;
}

TEST(each_part_runs_once_whoever_else_uses_the_pool) {
    tally tallies[CALLERS] = {0};
    side_by_side(count_often, tallies, sizeof *tallies);
    for (int i = 0; i < CALLERS * 5 * 9; i++) {
        const tally *t = &tallies[i / 45];
        int part = i / 9 % 5;
        assert_int_equal(t->parts[part], 500 - 100 * part);
        assert_int_equal(t->items[part][i % 9], t->parts[part]);
    }
}

typedef struct caller {
    tn_model *model;
    int first_shape;
    bool has_own_batch;
    uint64_t answers[SHAPES]; /* Hashes, or 0 where a call failed or did not repeat. */
} caller;

static void *answer_all(void *payload) {
    caller *c = payload;
    tn_batch *own = NULL;
    for (int turn = 0; turn < 2 * SHAPES && (own || tn_batch_new(&own) == TN_OK); turn++) {
        int shape = (c->first_shape + turn) % SHAPES;
        tn_batch *inputs = sample_inputs_new(1 + 4 * shape);
        const tn_batch *outputs = own;
        tn_status status = c->has_own_batch ? tn_model_run_into(c->model, inputs, own)
                                            : tn_model_run(c->model, inputs, &outputs);
        sched_yield(); /* The outputs have to outlast the others' calls. */
        const tn_tensor *y = status == TN_OK ? tn_batch_get(outputs, "output") : NULL;
        uint64_t answer =
            y ? identity_of_bytes(y->data, tn_shape_count(&y->shape) * sizeof(float)) : 0;
        c->answers[shape] = turn < SHAPES || answer == c->answers[shape] ? answer : 0;
        tn_batch_free(inputs);
    }
    tn_batch_free(own);
    return NULL;
}

TEST(four_threads_on_one_model_give_the_bytes_of_one) {
    for (int trial = 0; trial < 2 * FORM_COUNT; trial++) {
        tn_context *context = context_with_threads(1 + trial / FORM_COUNT);
        tn_model *shared = sample_model_new(context, (model_form)(trial % FORM_COUNT));
        caller alone = {0}, callers[CALLERS];
        ASSERT_OK(tn_model_clone(&alone.model, shared));
        answer_all(&alone);
        for (int i = 0; i < CALLERS; i++)
            callers[i] = (caller){shared, i / 2, i % 2};
        if (trial % 2)
            ASSERT_OK(tn_model_begin_profile(shared));
        side_by_side(answer_all, callers, sizeof *callers);
        for (int i = 0; i < CALLERS * SHAPES; i++)
            CHECK(alone.answers[i % SHAPES] &&
                      callers[i / SHAPES].answers[i % SHAPES] == alone.answers[i % SHAPES],
                  "trial %d: caller %d got other bytes for shape %d", trial, i / SHAPES,
                  i % SHAPES);
        tn_model_free(alone.model);
        tn_model_free(shared);
        tn_context_free(context);
    }
}

typedef struct worker {
    workshop shop;
    tn_context *context;
    const job *job;
    tn_status status;
} worker;

static void *work(void *argument) {
    worker *w = argument;
    w->status = workshop_run(&w->shop, w->job, w->context);
    if (w->status != TN_OK)
        print_error("%s\n", tn_last_error());
    return NULL;
}

TEST(two_threads_write_what_one_would) {
    tn_context *context = context_with_threads(2);
    worker workers[2] = {{.context = context}, {.context = context}};
    for (int i = 0; i < 2; i++)
        workshop_open(&workers[i].shop);
    for (const job *j = JOBS; j->name; j++) {
        pthread_t threads[2];
        for (int i = 0; i < 2; i++) {
            workers[i].job = j;
            assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
        }
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
        CHECK(workers[0].status == TN_OK && workers[1].status == TN_OK, "\"%s\" failed", j->name);
        uint64_t beside_another = workshop_digest(&workers[0].shop, j);
        ASSERT_OK(workshop_run(&workers[0].shop, j, context));
        uint64_t alone = workshop_digest(&workers[0].shop, j);
        CHECK(beside_another == alone && workshop_digest(&workers[1].shop, j) == alone,
              "\"%s\" wrote other bytes beside another thread", j->name);
    }
    for (int i = 0; i < 2; i++)
        workshop_close(&workers[i].shop);
    tn_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_part_runs_once_whoever_else_uses_the_pool),
        cmocka_unit_test(four_threads_on_one_model_give_the_bytes_of_one),
        cmocka_unit_test(two_threads_write_what_one_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
