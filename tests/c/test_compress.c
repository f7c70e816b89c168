/* The search from end to end, on a small network. */
#include <thinnet/thinnet.h>

#include "base/checked.h"
#include "base/random.h"
#include "graph/shape.h"
#include "support/testing.h"

enum {
    SAMPLES = 256,
    SIDE = 6,
    PIXELS = SIDE * SIDE,
    CLASSES = 3
};

typedef struct workbench {
    tn_context *context;
    tn_model *model;
    tn_batch *arrays;
    tn_dataset *dataset;
    tn_loader *training, *validation;
    float images[SAMPLES * PIXELS];
    int64_t labels[SAMPLES];
} workbench;

static tn_loader *new_loader(const workbench *w, tn_split split) {
    tn_loader_options options;
    tn_loader_options_init(&options, sizeof options);
    options.split = split;
    options.batch = 20;
    options.shuffle = true;
    tn_loader *loader;
    ASSERT_OK(tn_loader_new(&loader, w->dataset, w->model, &options));
    return loader;
}

static void set_up(workbench *w) {
    for (size_t i = 0; i < COUNT_OF(w->images); i++) {
        size_t label = i / PIXELS % CLASSES;
        w->labels[i / PIXELS] = (int64_t)label;
        w->images[i] = random_normal(label, i % PIXELS) + 2 * random_normal(CLASSES, i);
    }
    tn_context_options one_thread;
    tn_context_options_init(&one_thread, sizeof one_thread);
    one_thread.threads = 1;
    ASSERT_OK(tn_context_new(&w->context, &one_thread));
    ASSERT_OK(tn_batch_new(&w->arrays));
    ASSERT_OK(tn_batch_set(w->arrays, "x",
                           &(tn_tensor){TN_FLOAT32, 0, SHAPE(SAMPLES, 1, SIDE, SIDE), w->images}));
    ASSERT_OK(tn_batch_set(w->arrays, "y", &(tn_tensor){TN_INT64, 0, SHAPE(SAMPLES), w->labels}));
    ASSERT_OK(tn_dataset_new(&w->dataset, w->context, w->arrays, NULL, NULL));
    ASSERT_OK(tn_dataset_cut_validation(w->dataset, 0.25, 0));
    ASSERT_OK(tn_model_new(&w->model, w->context, &SHAPE(1, SIDE, SIDE),
                           "conv:24:3,bn,relu,maxpool:2,flatten,dense:48,relu,dense:3", NULL));
    w->training = new_loader(w, TN_SPLIT_TRAIN);
    w->validation = new_loader(w, TN_SPLIT_VALIDATION);

    tn_trainer *trainer;
    ASSERT_OK(tn_trainer_new(&trainer, w->model, NULL));
    tn_fit_options fit;
    tn_fit_options_init(&fit, sizeof fit);
    fit.epochs = 4;
    ASSERT_OK(tn_fit(trainer, w->training, &fit, NULL));
    tn_trainer_free(trainer);
}

static void tear_down(workbench *w) {
    tn_loader_free(w->training);
    tn_loader_free(w->validation);
    tn_dataset_free(w->dataset);
    tn_batch_free(w->arrays);
    tn_model_free(w->model);
    tn_context_free(w->context);
}

typedef struct watch {
    int calls, last_call; /* At which it answers `answer`; 0 for never. */
    tn_status answer;
    tn_trial best;
} watch;

static tn_status follow(const tn_compress_progress *now, void *payload) {
    watch *seen = payload;
    if (now->trial && now->trial->is_best)
        seen->best = *now->trial;
    return ++seen->calls == seen->last_call ? seen->answer : TN_OK;
}

static tn_status run(workbench *w, tn_goal goal, watch *seen, tn_compress_result *result) {
    tn_compress_options options;
    tn_compress_options_init(&options, sizeof options);
    options.goal = goal;
    options.max_drop = 10;
    options.effort = 0.0004;
    options.validation_was_seen = true;
    options.callback = follow;
    options.payload = seen;
    tn_model *found;
    tn_status status = tn_compress(&found, w->model, w->training, w->validation, &options, result);
    assert_int_equal(found != NULL, status == TN_OK);
    if (found && result->trials) {
        tn_job_options scoring;
        tn_job_options_init(&scoring, sizeof scoring);
        scoring.validation = w->validation;
        tn_job *job;
        ASSERT_OK(tn_job_evaluate(&job, found, &scoring));
        tn_metrics metrics = tn_job_get_result(job)->before;
        tn_job_free(job);
        assert_int_equal(result->best, seen->best.index);
        assert_true(metrics.accuracy == seen->best.metrics.accuracy);
        assert_true(fabs(metrics.loss - seen->best.metrics.loss) < 1e-5);
    }
    tn_model_free(found);
    return status;
}

TEST(both_goals_give_their_best_trial) {
    static workbench w;
    set_up(&w);
    for (tn_goal goal = TN_GOAL_SIZE; goal <= TN_GOAL_SPEED; goal++) {
        watch seen = {0};
        tn_compress_result result;
        ASSERT_OK(run(&w, goal, &seen, &result));
        assert_int_equal(result.ending, TN_COMPRESS_FINISHED);
        assert_true(result.steps > 0 && seen.best.remaining < 0.8);
    }
    tear_down(&w);
}

TEST(a_search_can_end_at_any_moment) {
    static workbench w;
    set_up(&w);
    tn_compress_result result;
    for (int call = 1; call < 120; call += 1 + call / 2) {
        ASSERT_OK(run(&w, TN_GOAL_SIZE, &(watch){0, call, TN_CANCELLED}, &result));
        assert_int_equal(result.ending, TN_COMPRESS_CANCELLED);
    }
    ASSERT_FAILS(run(&w, TN_GOAL_SIZE, &(watch){0, 60, TN_ERROR_IO}, &result), TN_ERROR_IO,
                 "callback");
    tear_down(&w);
}

/* Whether the first score stays within `*payload` of the original's. */
static tn_status is_near(const tn_batch *outputs, const tn_batch *original, const tn_batch *batch,
                         double *scores, size_t samples, void *payload) {
    (void)batch;
    const float *given = tn_batch_tensor(outputs, 0)->data;
    const float *wanted = tn_batch_tensor(original, 0)->data;
    for (size_t i = 0; i < samples; i++)
        scores[i] = fabsf(given[i * CLASSES] - wanted[i * CLASSES]) < *(const float *)payload;
    return TN_OK;
}

static double share_that_is_near(const workbench *w, tn_model *other, float tolerance) {
    tn_batch *inputs;
    const tn_batch *was, *is;
    ASSERT_OK(tn_batch_new(&inputs));
    ASSERT_OK(tn_batch_set(inputs, "input", tn_batch_get(w->arrays, "x")));
    ASSERT_OK(tn_model_run_as_runtime(w->model, inputs, &was));
    ASSERT_OK(tn_model_run_as_runtime(other, inputs, &is));
    double scores[SAMPLES], sum = 0;
    ASSERT_OK(is_near(is, was, inputs, scores, SAMPLES, &tolerance));
    for (size_t i = 0; i < SAMPLES; i++)
        sum += scores[i];
    tn_batch_free(inputs);
    return sum / SAMPLES;
}

TEST(a_function_of_ones_own_steers_the_search_and_judges_its_result) {
    static workbench w;
    set_up(&w);
    tn_dataset *unsplit;
    ASSERT_OK(tn_dataset_new(&unsplit, w.context, w.arrays, NULL, NULL));
    float tolerance = 0.3F;
    tn_job_options options;
    tn_job_options_init(&options, sizeof options);
    options.data = unsplit;
    options.metric_function = is_near;
    options.metric_payload = &tolerance;
    tn_compress_method method;
    tn_compress_method_init(&method, sizeof method);
    method.max_drop = 10;
    method.effort = 0.0004;
    tn_job *search, *comparison;
    ASSERT_OK(tn_job_compress(&search, w.model, &method, &options));
    const tn_job_result *found = tn_job_get_result(search);
    assert_true(found->search.best > 0 && share_that_is_near(&w, found->model, tolerance) >= 0.9);

    tolerance /= 5;
    ASSERT_OK(tn_job_compare(&comparison, w.model, found->model, &options));
    const tn_fidelity *f = tn_job_get_result(comparison)->fidelity;
    double kept = share_that_is_near(&w, found->model, tolerance);
    assert_int_equal(f->metric, TN_METRIC_CUSTOM);
    assert_true(kept < 0.9 && f->before == 1 && fabs(f->drop - 100 * (1 - kept)) < 0.5);
    tn_job_free(comparison);
    tn_job_free(search);
    tn_dataset_free(unsplit);
    tear_down(&w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_goals_give_their_best_trial),
        cmocka_unit_test(a_search_can_end_at_any_moment),
        cmocka_unit_test(a_function_of_ones_own_steers_the_search_and_judges_its_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
