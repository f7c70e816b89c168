#include "compress/search/tutor.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "metrics/criterion.h"
#include "train/objective.h"

static const double WARMUP_SHARE = 0.03;
/* Batch statistics move a model away from its teacher. Only a long run on large batches gains more
 * from them than that costs. */
enum {
    STEPS_FOR_STATISTICS = 150,
    BATCH_FOR_STATISTICS = 32
};

typedef struct subject {
    tutor *tutor;
    const head *head;
} subject;

static float random_sign(uint64_t key, size_t index) {
    return random_bits(key, index) >> 63 ? 1 : -1;
}

/* A vector whose covariance is the Hessian of one row's loss in its scores. */
static void probe_row(const scoring *job, size_t index, uint64_t key, float scale) {
    const targets *t = &job->targets;
    const criterion *rule = criterion_for(job->options->kind);
    size_t start = targets_row_start(t, index);
    float *softened = job->scratch, *p = softened + t->classes, *noise = p + t->classes, sum = 0;
    for (size_t c = 0; c < t->classes; c++)
        softened[c] = job->scores[start + c * t->stride] / (float)TEMPERATURE;
    if (rule->activate)
        rule->activate(softened, t->classes, p);
    for (size_t c = 0; c < t->classes; c++) {
        float variance = !rule->activate ? 2 : rule->mean_over_classes ? p[c] * (1 - p[c]) : p[c];
        sum += noise[c] = sqrtf(variance) * random_sign(key, index * t->classes + c);
    }
    for (size_t c = 0; c < t->classes; c++)
        job->gradient[start + c * t->stride] =
            scale * (rule->mean_over_classes ? noise[c] : noise[c] - p[c] * sum);
}

/* The mean of the ranks' probes would vary less than each, so each is made larger. */
static void probe(const scoring *job, uint64_t key, const tn_ranks *ranks) {
    const targets *t = &job->targets;
    size_t terms =
        t->rows * (criterion_for(job->options->kind)->mean_over_classes ? t->classes : 1);
    for (size_t i = 0; i < t->rows; i++)
        probe_row(job, i, key + (uint64_t)ranks->rank,
                  (float)sqrt(ranks->count * job->options->weight / (double)terms));
}

static tn_status teach(const tn_tensor *scores, const tn_batch *batch, double *loss,
                       float *gradient, void *payload) {
    const subject *lesson = payload;
    tutor *t = lesson->tutor;
    heads *all = &t->search->heads;
    scoring job;
    tn_loss_options options;
    TRY(head_prepare(&job, &options, all, lesson->head, scores, batch));
    job.gradient = gradient;
    if (t->probe_key) {
        probe(&job, random_bits(t->probe_key, lesson->head->output->index),
              &t->student->context->ranks);
        return TN_OK;
    }
    options.temperature = TEMPERATURE;
    size_t count;
    job.teacher = oracle_scores(&t->search->teacher, lesson->head, &count);
    if (count != tn_shape_count(&scores->shape))
        return FAIL(TN_ERROR_UNSUPPORTED, "its size differs from the original's");
    *loss = score(&job, lesson->head == all->items ? &t->marks : &(tally){0});
    return TN_OK;
}

static tn_status rate_at(int64_t step, double *factor, void *payload) {
    const tutor *t = payload;
    double done = ((double)step + 0.5) / (double)MAX(t->steps, 1);
    *factor = t->rate * fmax(fmin(done / WARMUP_SHARE, 1 - done), 0);
    return TN_OK;
}

static tn_loss_options loss_for(tutor *t, size_t index) {
    t->subjects[index] = (subject){t, &t->search->heads.items[index]};
    tn_loss_options loss;
    tn_loss_options_init(&loss, sizeof loss);
    loss.tensor = head_scores(t->subjects[index].head, t->student)->name;
    loss.function = teach;
    loss.payload = &t->subjects[index];
    return loss;
}

tn_status tutor_init(tutor *t, search *s, tn_model *student, int64_t steps, double rate) {
    *t = (tutor){s, student, .subjects = mem_alloc(s->heads.count, sizeof *t->subjects),
                 .steps = steps, .rate = rate};
    if (!t->subjects)
        return TN_ERROR_MEMORY;
    tn_optimizer_options optimizer;
    tn_optimizer_options_init(&optimizer, sizeof optimizer);
    optimizer.schedule_function = rate_at;
    optimizer.schedule_payload = t;
    tn_loss_options loss = loss_for(t, 0);
    tn_trainer_options options;
    tn_trainer_options_init(&options, sizeof options);
    options.optimizer = &optimizer;
    options.loss = &loss;
    options.seed = s->options.seed;
    options.dropout = false; /* What is thinned has too little capacity, not too much. */
    options.freeze_statistics = steps < STEPS_FOR_STATISTICS || s->batch < BATCH_FOR_STATISTICS;
    TRY(tn_trainer_new(&t->trainer, student, &options));
    for (size_t i = 1; i < s->heads.count; i++) {
        loss = loss_for(t, i);
        TRY(tn_trainer_add_loss(t->trainer, &loss));
    }
    TRY(cost_of(&t->price, student, s->shapes));
    return search_reshuffle(s);
}

void tutor_release(tutor *t) {
    tn_trainer_free(t->trainer);
    mem_free(t->subjects);
}

static tn_status take_step(tutor *t, double sparsity) {
    search *s = t->search;
    const tn_batch *batch;
    TRY(search_next_batch(s, &batch));
    TRY(oracle_ask(&s->teacher, batch));
    double samples = (double)s->teacher.samples, loss;
    t->marks = (tally){.samples = s->teacher.samples};
    TRY(tn_trainer_step(t->trainer, batch, &loss));
    s->result.steps++;
    t->marks.loss = loss * samples;
    tn_metrics marks = tally_metrics(&t->marks);
    double each = t->price.backward + (s->teacher.ran ? s->original_cost.forward : 0);
    return search_spend(s, each * samples + t->price.update,
                        &(tn_compress_progress){.batch = &marks, .sparsity = sparsity});
}

tn_status tutor_train_until(tutor *t, int64_t step) {
    TRY(cost_of(&t->price, t->student, t->search->shapes));
    TRY(search_spend(t->search, t->price.compile, NULL));
    double sparsity = t->price.weights > 0 ? 1 - t->price.survivors / t->price.weights : 0;
    while (tn_trainer_get_state(t->trainer)->step < step)
        TRY(take_step(t, sparsity));
    return TN_OK;
}

tn_status tutor_probe(tutor *t) {
    search *s = t->search;
    const tn_batch *batch;
    TRY(search_next_batch(s, &batch));
    uint64_t epoch;
    size_t place;
    tn_loader_position(s->training, &epoch, &place);
    t->probe_key = random_bits(random_bits(s->options.seed, epoch), place) | 1;
    TRY(tn_trainer_clear_gradients(t->trainer));
    tn_status status = tn_trainer_forward(t->trainer, batch, NULL);
    t->probe_key = 0;
    TRY(status);
    TRY(tn_trainer_backward(t->trainer));
    double samples = (double)batch_samples(t->student, batch);
    return search_spend(s, t->price.backward * samples + t->price.update, NULL);
}

tn_status tutor_run(search *s, tn_model *student, int64_t steps, double rate) {
    if (!steps)
        return TN_OK;
    tutor t;
    tn_status status = tutor_init(&t, s, student, steps, rate);
    if (status == TN_OK)
        status = tutor_train_until(&t, steps);
    tutor_release(&t);
    return status;
}
