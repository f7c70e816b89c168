#include "compress/search/search.h"

#include <math.h>

#include "base/callback.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/group.h"
#include "base/memory.h"
#include "data/loader.h"
#include "metrics/preview.h"
#include "model/runtime_cost.h"
#include "onnx/sizes.h"

/* The work of an effort of 1. */
static const double USUAL_WORK = 400;
/* Shares of it, within the bounds below: for telling the outputs apart, for scoring the original,
 * and for one pass of a solver. */
static const double PREVIEW_SHARE = 0.005, SCORING_SHARE = 0.02, MEASURING_SHARE = 0.04;
enum {
    MOST_PREVIEWED = 256,
    FEWEST_SCORED = 128,
    MOST_SCORED = 50000,
    FEWEST_MEASURED = 64,
    VIEWS_OF_A_SAMPLE = 2 /* Itself and its mirror image. */
};

tn_status search_reshuffle(search *s) {
    return tn_loader_seek(s->training, s->now.epoch++, 0);
}

static tn_status demand_samples(tn_status status) {
    return status == TN_END ? FAIL(TN_ERROR_MISMATCH, "the data has no samples that can be read")
                            : status;
}

tn_status search_next_batch(search *s, const tn_batch **batch) {
    tn_status status = tn_loader_next(s->training, batch);
    if (status != TN_END)
        return status;
    TRY(search_reshuffle(s));
    return demand_samples(tn_loader_next(s->training, batch));
}

/* The float outputs with a row for each sample. A denoiser looks like an autoencoder, and must not
 * learn to copy its input. */
static tn_status find_taught(search *s) {
    outputs *all = &s->outputs;
    if (!(s->taught = region_alloc(&all->memory, all->count, sizeof *s->taught)))
        return TN_ERROR_MEMORY;
    for (const output *o = all->items; o < all->items + all->count; o++)
        if (!o->reconstructs && o->dtype == TN_FLOAT32 && tn_shape_count(&o->shape) &&
            o->shape.rank && (size_t)o->shape.dims[0] == all->samples)
            s->taught[s->taught_count++] = o;
    if (!s->taught_count)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s has no output with a row of floats for each sample",
                    s->original->label);
    return TN_OK;
}

static tn_status describe_outputs(search *s) {
    output_request request = {s->options.metric, s->options.loss};
    double affordable = PREVIEW_SHARE * s->planned / s->original_work.forward;
    size_t samples = (size_t)fmin(fmax(affordable, 1), MOST_PREVIEWED);
    TRY(preview_outputs(&s->outputs, s->original, s->training, samples, &request));
    return find_taught(s);
}

/* Whether ONNX Runtime could unpack a typical candidate, with a tenth of the weights in 4 bits. */
static bool packing_may_be_affordable(const tn_model *original, double bytes) {
    double unpacking = 0, largest = 0;
    for (size_t i = 0; i < original->store.count; i++) {
        size_t count = original->store.items[i]->info.count;
        double own = weight_unpacking_bytes(&(weight_size){count, count / 10, 4});
        unpacking += own;
        largest = fmax(largest, own);
    }
    return unpacking + largest <= unpacking_allowance(bytes, bytes / sizeof(float));
}

bool search_packs(const search *s, const tn_model *model) {
    return s->options.packed ||
           (s->packs && packing_is_affordable(model->graph, (double)s->plain_bytes));
}

tn_status search_init(search *s, const tn_model *model, tn_loader *training, tn_loader *validation,
                      const tn_compress_options *options) {
    *s = (search){*options, .training = training, .validation = validation,
                  .planned = USUAL_WORK * options->effort, .started = seconds_now()};
    s->last_heard = s->started;
    s->options.calibration = options->calibration ? options->calibration : training;
    TRY(tn_model_clone(&s->original, model));
    const tn_batch *batch;
    TRY(search_reshuffle(s));
    /* All ranks must find the same outputs and shapes. */
    TRY(demand_samples(tn_loader_next_whole(training, &batch)));
    s->batch = batch_samples(s->original, batch);
    TRY(map_open(&s->shapes, s->original, s->options.calibration));
    TRY(search_workload(&s->original_work, s, s->original));
    TRY(runtime_time_of(&s->original_time, s->original, s->shapes.inputs));
    TRY(model_saved_bytes(s->original, NULL, &s->plain_bytes));
    s->packs = options->packed || (options->goal == TN_GOAL_SIZE &&
                                   packing_may_be_affordable(s->original, (double)s->plain_bytes));
    TRY(describe_outputs(s));

    double affordable = SCORING_SHARE * fmax(s->planned, USUAL_WORK) / s->original_work.forward;
    size_t scored = MIN((size_t)fmin(fmax(affordable, FEWEST_SCORED), MOST_SCORED),
                        loader_affordable_samples(validation, tn_loader_sample_count(validation)));
    custom_metric custom = {options->metric_function, options->metric_payload};
    s->held_out = (baseline){s->original, &s->outputs, validation, scored, custom};
    s->trained_on = (baseline){s->original, &s->outputs, training, scored, custom};
    TRY(teacher_new(&s->teacher, s->original));
    s->teacher->cache.most_rows = VIEWS_OF_A_SAMPLE * tn_loader_sample_count(training);
    return TN_OK;
}

void search_release(search *s) {
    baseline_release(&s->held_out);
    baseline_release(&s->trained_on);
    outputs_release(&s->outputs);
    teacher_release(s->teacher);
    map_close(&s->shapes);
    mem_free(s->trials);
    tn_model_free(s->base);
    tn_model_free(s->best);
    tn_model_free(s->original);
}

static tn_status check_in(search *s, const tn_compress_progress *news) {
    if (s->options.callback) {
        tn_compress_progress progress = news ? *news : (tn_compress_progress){0};
        progress.done = fmin(s->now.spent / s->planned, 1);
        progress.steps = s->now.steps;
        progress.packed = s->result.packed;
        progress.path = s->now.path;
        progress.path_count = s->now.path_count;
        tn_status status = s->options.callback(&progress, s->options.payload);
        if (status == TN_CANCELLED)
            s->result.ending = TN_COMPRESS_CANCELLED;
        s->callback_failed = status != TN_OK;
        TRY(callback_result(status, "the search's callback"));
    }
    double now = seconds_now();
    s->longest_silence = fmax(s->longest_silence, now - s->last_heard);
    s->last_heard = now;
    /* The next piece of work may take as long as any before it. */
    if (s->options.time_limit > 0 &&
        now + s->longest_silence - s->started > s->options.time_limit) {
        s->result.ending = TN_COMPRESS_OUT_OF_TIME;
        return TN_CANCELLED;
    }
    return TN_OK;
}

typedef struct account {
    double spent;
    tn_compress_ending ending;
} account;

/* Ranks have clocks, batches and cached scores of their own, yet must all decide alike. */
static tn_status agree(search *s, tn_status status) {
    const tn_context *context = s->original->context;
    if (!context->group)
        return status;
    account own = {s->now.spent, s->result.ending};
    status = group_meet(context, TOPIC_PROGRESS, status == TN_CANCELLED ? TN_OK : status, &own,
                        sizeof own);
    s->callback_failed = status != TN_OK;
    TRY(status);
    for (int rank = context->ranks.count - 1; rank >= 0; rank--) {
        const account *other = group_note(context, rank);
        s->now.spent = other->spent;
        if (other->ending == TN_COMPRESS_CANCELLED || other->ending == TN_COMPRESS_OUT_OF_TIME) {
            s->result.ending = other->ending;
            status = TN_CANCELLED;
        }
    }
    return status;
}

tn_status search_spend(search *s, double work, const tn_compress_progress *news) {
    s->now.spent += work;
    return agree(s, check_in(s, news));
}

static tn_status spend_multiply_adds(double done, double work, void *s) {
    (void)done;
    return search_spend(s, WORK_OF_MULTIPLY_ADD * work, NULL);
}

tn_status search_sampling(sampling *out, search *s, const tn_model *model) {
    tn_loader *loader = s->options.calibration;
    workload load;
    TRY(search_workload(&load, s, model));
    double affordable = MEASURING_SHARE * s->planned / load.forward;
    double enough = (double)usual_samples(&s->shapes, loader) * fmax(s->options.effort / 2, 1);
    size_t samples = (size_t)fmin(fmax(affordable, FEWEST_MEASURED), enough);
    *out = (sampling){loader, samples, s->options.seed, spend_multiply_adds, s};
    out->samples = MIN(out->samples, tn_loader_sample_count(loader));
    return TN_OK;
}
