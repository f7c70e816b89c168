#include "jobs/training_losses.h"

#include "data/loader.h"
#include "jobs/measure.h"
#include "jobs/splits.h"
#include "metrics/losses.h"
#include "train/last_layer.h"

enum {
    /* Fewer samples would give batch norm worse statistics than the original's. */
    ENOUGH_FOR_STATISTICS = 5000,
    PREVIEW_BATCH = 64
};

/* Columns whose variances lie closer together than this train well as they are. */
static const float UNLIKE_VARIANCE = 4;

bool has_plain_loss(const tn_trainer *trainer) {
    const term *first = trainer->goal.terms;
    for (size_t i = 1; i < trainer->goal.count; i++)
        if (!first[i].implied)
            return false;
    return !first->named && !first->options.function && !first->options.target;
}

static bool has_unlike_columns(const output *o) {
    float least = 1, most = 1;
    for (size_t c = 0; c < o->weight_count; c++) {
        least = MIN(least, o->weights[c]);
        most = MAX(most, o->weights[c]);
    }
    return most > UNLIKE_VARIANCE * least;
}

/* A network fresh from tn_model_new() knows nothing, so training it fails for want of labels. */
static bool has_nothing_to_teach(const tn_job *job) {
    return job->kind == JOB_TRAIN && job->drawn.all && model_was_built_here(job->original);
}

/* Training is meant to change the features on which the labelled outputs rest. */
static bool can_be_taught(const tn_job *job, const output *o, bool has_labels) {
    bool is_float = tn_model_output(job->original, o->index)->dtype == TN_FLOAT32;
    bool may_change = job->kind == JOB_TRAIN && has_labels && o->kind == OUTPUT_EMBEDDING;
    return is_float &&
           (job->loss.teacher || (!job->is_untrained && !may_change && !has_nothing_to_teach(job)));
}

typedef struct output_loss {
    tn_loss_options options;
    bool is_new; /* The trainer's own loss would not do it. */
} output_loss;

static output_loss loss_for(const tn_job *job, const output *o, bool is_alone) {
    tn_loss_options scaled;
    output_loss_options(o, &scaled);
    bool is_main = o->index == job->original->main_output;
    output_loss l = {job->loss};
    if (!is_main) {
        l.options.kind = TN_LOSS_AUTO;
        l.options.class_weights = NULL;
        l.options.class_count = 0;
        l.options.label_smoothing = 0;
        l.options.tensor = o->name;
    }
    if (!output_learns_labels(o)) {
        l.options.teacher = job->loss.teacher ? job->loss.teacher : job->original;
        l.options.kind = l.options.kind ? l.options.kind : o->loss;
        l.is_new = true;
    }
    bool has_own_rate = job->trainer->optimizer.options.learning_rate > 0;
    if (output_learns_labels(o) && (has_own_rate || o->loss != TN_LOSS_MEAN_SQUARED_ERROR))
        return l;
    if (!is_alone) {
        l.options.weight *= scaled.weight;
        l.is_new = true;
    }
    /* The trainer itself evens out those that come straight from a layer: see unlike_targets.h. */
    last_layer layer;
    bool is_evened =
        is_main && !has_own_rate && last_layer_find(&layer, model_main_edge(job->model));
    if (!l.options.class_count && has_unlike_columns(o) && !is_evened) {
        l.options.class_weights = scaled.class_weights;
        l.options.class_count = scaled.class_count;
        l.is_new = true;
    }
    return l;
}

/* Leaves `goal` empty where the trainer's own would do. */
static tn_status compose(objective *goal, const tn_job *job, const outputs *all) {
    bool has_labels = false, is_new = false;
    size_t count = 0;
    for (const output *o = all->items; o < all->items + all->count; o++) {
        has_labels |= output_learns_labels(o) && !o->reconstructs;
        count += !o->reconstructs;
    }
    for (const output *o = all->items; o < all->items + all->count; o++) {
        if (o->reconstructs || !(output_learns_labels(o) || can_be_taught(job, o, has_labels)))
            continue;
        output_loss l = loss_for(job, o, count == 1);
        is_new |= l.is_new;
        TRY(objective_add_output(goal, o, &l.options));
    }
    if (!is_new)
        objective_release(goal);
    return TN_OK;
}

static tn_status choose_losses(objective *goal, tn_job *job, bool without_labels) {
    tn_loader *loader;
    uint64_t epoch;
    size_t place;
    TRY(job_load_samples(&loader, job, TN_SPLIT_TRAIN, PREVIEW_BATCH));
    tn_loader_position(loader, &epoch, &place);
    if (place && loader_stored_form(loader, 0) == STORED_BATCHES)
        return TN_OK;
    outputs all;
    tn_status status = describe_outputs(&all, job, loader, without_labels);
    if (status == TN_OK)
        status = compose(goal, job, &all);
    outputs_release(&all);
    return status;
}

tn_status fit_with_training_losses(tn_job *job, bool without_labels,
                                   tn_status (*fit)(tn_job *job)) {
    objective goal = {job->model};
    tn_status status = job->is_prescribed ? TN_OK : choose_losses(&goal, job, without_labels);
    if (status != TN_OK || !goal.count) {
        objective_release(&goal);
        return status == TN_OK ? fit(job) : status;
    }
    tn_trainer *trainer = job->trainer;
    objective own_goal = trainer->goal;
    plan_spec own_mode = trainer->mode;
    trainer->goal = goal;
    trainer_drop_plans(trainer);
    if (goal.terms->options.teacher == job->original) {
        JOB_NOTE(job, "the data %s, so the original is the teacher",
                 without_labels ? "lacks some classes" : "has no labels");
        trainer->mode.dropout = false;
        trainer->mode.fixed_statistics |=
            tn_loader_sample_count(job->training) < ENOUGH_FOR_STATISTICS;
    }
    status = fit(job);
    trainer_drop_plans(trainer);
    objective_release(&trainer->goal);
    trainer->goal = own_goal;
    trainer->mode = own_mode;
    return status;
}
