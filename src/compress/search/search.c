#include "compress/search/search.h"

#include <math.h>

#include "base/callback.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/group.h"
#include "data/shape_match.h"
#include "metrics/preview.h"

/* The work of an effort of 1. */
static const double USUAL_WORK = 400;
/* Shares of it, within the bounds below: for telling the outputs apart, and for scoring the
 * original. */
static const double PREVIEW_SHARE = 0.005, SCORING_SHARE = 0.02;
enum {
    MOST_PREVIEWED = 256,
    FEWEST_SCORED = 128,
    MOST_SCORED = 50000,
    VIEWS_OF_A_SAMPLE = 2 /* Itself and its mirror image. */
};

tn_status search_reshuffle(search *s) {
    return tn_loader_seek(s->training, s->epoch++, 0);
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

static tn_status note_shapes(search *s, const tn_batch *batch) {
    TRY(tn_batch_new(&s->shapes));
    for (size_t i = 0; i < tn_model_input_count(s->original); i++) {
        const tn_port *port = tn_model_input(s->original, i);
        const tn_tensor *input = tn_batch_get(batch, port->name);
        if (!input)
            return FAIL(TN_ERROR_MISMATCH, "the data has nothing for the input \"%s\"", port->name);
        tn_tensor sketch = *input;
        sketch.data = s; /* Never read, but a batch takes no NULL. */
        TRY(tn_batch_set(s->shapes, port->name, &sketch));
        if (tn_port_is_open(port) && input->shape.rank > 0 && !s->sample.rank)
            s->sample = sample_shape_of(&input->shape);
    }
    s->batch = batch_samples(s->original, batch);
    return TN_OK;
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
    double affordable = PREVIEW_SHARE * s->planned / s->original_cost.forward;
    size_t samples = (size_t)fmin(fmax(affordable, 1), MOST_PREVIEWED);
    TRY(preview_outputs(&s->outputs, s->original, s->training, samples, &request));
    return find_taught(s);
}

tn_status search_init(search *s, const tn_model *model, tn_loader *training, tn_loader *validation,
                      const tn_compress_options *options) {
    *s = (search){*options, .training = training, .validation = validation,
                  .planned = USUAL_WORK * options->effort, .started = seconds_now()};
    s->expected_back = s->started;
    TRY(tn_model_clone(&s->original, model));
    const tn_batch *batch;
    TRY(search_reshuffle(s));
    /* All ranks must find the same outputs and shapes. */
    TRY(demand_samples(tn_loader_next_whole(training, &batch)));
    TRY(note_shapes(s, batch));
    TRY(cost_of(&s->original_cost, s->original, s->shapes));
    TRY(describe_outputs(s));

    double affordable = SCORING_SHARE * fmax(s->planned, USUAL_WORK) / s->original_cost.forward;
    size_t scored = MIN((size_t)fmin(fmax(affordable, FEWEST_SCORED), MOST_SCORED),
                        tn_loader_sample_count(validation));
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
    tn_batch_free(s->shapes);
    tn_model_free(s->best);
    tn_model_free(s->original);
}

static tn_status check_in(search *s, double ahead, const tn_compress_progress *news) {
    if (s->options.callback) {
        tn_compress_progress progress = news ? *news : (tn_compress_progress){0};
        progress.done = fmin(s->spent / s->planned, 1);
        progress.steps = s->result.steps;
        tn_status status = s->options.callback(&progress, s->options.payload);
        if (status == TN_CANCELLED)
            s->result.ending = TN_COMPRESS_CANCELLED;
        s->callback_failed = status != TN_OK;
        TRY(callback_result(status, "the search's callback"));
    }
    double now = seconds_now();
    s->longest_silence = fmax(s->longest_silence, now - s->expected_back);
    s->expected_back = now + (ahead > 0 ? ahead * (now - s->started) / s->spent : 0);
    s->spent += ahead;
    /* The next piece of work may be as late as any before it. */
    if (s->options.time_limit > 0 &&
        s->expected_back + s->longest_silence - s->started > s->options.time_limit) {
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
    account own = {s->spent, s->result.ending};
    status = group_meet(context, TOPIC_PROGRESS, status == TN_CANCELLED ? TN_OK : status, &own,
                        sizeof own);
    s->callback_failed = status != TN_OK;
    TRY(status);
    for (int rank = context->ranks.count - 1; rank >= 0; rank--) {
        const account *other = group_note(context, rank);
        s->spent = other->spent;
        if (other->ending == TN_COMPRESS_CANCELLED || other->ending == TN_COMPRESS_OUT_OF_TIME) {
            s->result.ending = other->ending;
            status = TN_CANCELLED;
        }
    }
    return status;
}

tn_status search_spend(search *s, double work, const tn_compress_progress *news) {
    s->spent += work;
    return agree(s, check_in(s, 0, news));
}

tn_status search_spend_ahead(search *s, double work) {
    return agree(s, check_in(s, work, NULL));
}
