#include "compress/search/distiller.h"

#include <math.h>

#include "base/checked.h"
#include "metrics/losses.h"
#include "train/trainer.h"

static const double WARMUP_SHARE = 0.03;
/* Batch statistics move a model away from its teacher. Only a long run on large batches gains more
 * from them than that costs. */
enum {
    STEPS_FOR_STATISTICS = 150,
    BATCH_FOR_STATISTICS = 32
};

typedef struct distiller {
    search *search;
    tn_model *student;
    tn_trainer *trainer;
    workload load;
    int64_t steps;
    double rate;
} distiller;

static tn_status rate_at(int64_t step, double *factor, void *payload) {
    const distiller *d = payload;
    double done = ((double)step + 0.5) / (double)MAX(d->steps, 1);
    *factor = d->rate * fmax(fmin(done / WARMUP_SHARE, 1 - done), 0);
    return TN_OK;
}

/* Each output counts alike, and learns half from its labels if it has any. */
static tn_status set_losses(objective *goal, const search *s, tn_model *student) {
    objective_release(goal);
    *goal = (objective){student, .lent_teacher = s->teacher};
    for (size_t i = 0; i < s->taught_count; i++) {
        tn_loss_options loss;
        output_loss_options(s->taught[i], &loss);
        loss.tensor = tn_model_output(student, s->taught[i]->index)->name;
        loss.teacher = s->original;
        TRY(objective_add_output(goal, s->taught[i], &loss));
    }
    return TN_OK;
}

static tn_status distiller_init(distiller *d, search *s, tn_model *student, int64_t steps,
                                double rate) {
    *d = (distiller){s, student, .steps = steps, .rate = rate};
    tn_optimizer_options adam;
    tn_optimizer_options_init(&adam, sizeof adam);
    adam.schedule_function = rate_at;
    adam.schedule_payload = d;
    tn_trainer_options options;
    tn_trainer_options_init(&options, sizeof options);
    options.optimizer = &adam;
    options.seed = s->options.seed;
    options.dropout = false; /* What is pruned has too little capacity, not too much. */
    options.freeze_statistics = steps < STEPS_FOR_STATISTICS || s->batch < BATCH_FOR_STATISTICS;
    TRY(tn_trainer_new(&d->trainer, student, &options));
    TRY(set_losses(&d->trainer->goal, s, student));
    TRY(search_workload(&d->load, s, student));
    return search_reshuffle(s);
}

static tn_status take_step(distiller *d, double sparsity) {
    search *s = d->search;
    const tn_batch *batch;
    TRY(search_next_batch(s, &batch));
    TRY(tn_trainer_step(d->trainer, batch, NULL));
    s->now.steps++;
    double samples = (double)batch_samples(d->student, batch);
    double each = d->load.backward + (s->teacher->ran ? s->original_work.forward : 0);
    tn_compress_progress news = {.batch = &d->trainer->state.batch, .sparsity = sparsity};
    return search_spend(s, each * samples + d->load.update, &news);
}

static tn_status train(distiller *d) {
    TRY(search_spend(d->search, d->load.compile, NULL));
    double sparsity = d->load.weights > 0 ? 1 - d->load.survivors / d->load.weights : 0;
    while (tn_trainer_get_state(d->trainer)->step < d->steps)
        TRY(take_step(d, sparsity));
    return TN_OK;
}

tn_status distill(search *s, tn_model *student, int64_t steps, double rate) {
    if (!steps)
        return TN_OK;
    distiller d;
    tn_status status = distiller_init(&d, s, student, steps, rate);
    if (status == TN_OK)
        status = train(&d);
    tn_trainer_free(d.trainer);
    return status;
}
