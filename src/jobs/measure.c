#include "jobs/measure.h"

#include <math.h>

#include "base/clock.h"
#include "base/group.h"
#include "data/loader.h"
#include "jobs/passing.h"
#include "jobs/speed.h"
#include "jobs/splits.h"
#include "metrics/preview.h"

enum {
    PREVIEW_SAMPLES = 256,
    PREVIEW_BATCHES = 4,
    MOST_CHECKED = 2000,
    PASSES_OF_A_RUN = 4,
    TRAINED_PER_MEASURED = 8 /* So that measuring adds little to a short run. */
};

static const double REPORTED_Z = 2;

/* An untrained model's answers are worth nothing, nor are an autoencoder's that is to train.
 * An output that only has the input's shape is not held against it. */
static void keep_labelled(outputs *all, const tn_job *job) {
    bool is_autoencoder = all->items[all->count - 1].is_like_input;
    bool is_untrained = job->is_prescribed ? job->drawn.all : job->is_untrained;
    bool wants_only_those = job->kind == JOB_EVALUATE || (job->trains && is_untrained) ||
                            (job->kind == JOB_TRAIN && is_autoencoder);
    if (!wants_only_those && all->items[all->count - 1].reconstructs && !is_autoencoder)
        all->count--;
    size_t kept = 0;
    for (size_t i = 0; wants_only_those && i < all->count; i++)
        if (all->items[i].target) {
            all->items[kept] = all->items[i];
            all->items[kept++].reconstructs = false;
        }
    all->count = kept ? kept : all->count;
}

tn_status describe_outputs(outputs *all, const tn_job *job, tn_loader *loader,
                           bool without_labels) {
    /* The caller's batches may come from a stream, which can give only its last one again. */
    size_t batch = loader_options(loader)->batch;
    size_t samples =
        loader_stored_form(loader, 0) == STORED_BATCHES
            ? 1
            : MIN(PREVIEW_SAMPLES, PREVIEW_BATCHES * (job->haste > 1 ? batch : MAX(batch, 16)));
    bool is_custom = job->loss.function || job->loss.tensor || job->loss.target;
    output_request request = {job->options.metric, is_custom ? TN_LOSS_AUTO : job->loss.kind,
                              is_custom || job->options.without_labels || without_labels};
    TRY(preview_outputs(all, job->original, loader, samples, &request));
    keep_labelled(all, job);
    return TN_OK;
}

void reference_release(reference *r) {
    baseline_release(&r->baseline);
    outputs_release(&r->outputs);
}

/* A job that only measures has all its time for that. */
static size_t affordable_to_score(const tn_job *job, const tn_loader *loader, size_t samples) {
    size_t most = loader_affordable_samples(loader, SIZE_MAX);
    if (most == SIZE_MAX || !job_only_runs(job))
        return MIN(samples, most);
    most *= PASSES_OF_A_RUN;
    if (most < tn_loader_sample_count(loader))
        JOB_NOTE(job, "scoring a random %zu of the %zu samples, as all would take long", most,
                 tn_loader_sample_count(loader));
    return MIN(samples, most);
}

/* The order does not depend on the seed, so that every job gives a model the same figures. */
static tn_status reference_open(reference *r, tn_job *job, tn_split split, size_t samples,
                                bool without_labels) {
    const tn_job_options *o = &job->options;
    tn_loader *loader;
    if (o->data && !(split == TN_SPLIT_VALIDATION && o->validation)) {
        tn_shape shape;
        tn_loader_options options = loading_for(job, split, &shape);
        options.float64_targets = true;
        options.without_labels |= without_labels;
        TRY(job_load(&loader, job, &options));
    } else {
        TRY(job_load_samples(&loader, job, split, 0));
    }
    samples = affordable_to_score(job, loader, samples);
    r->baseline = (baseline){
        job->original, &r->outputs, loader, samples, {o->metric_function, o->metric_payload}};
    return describe_outputs(&r->outputs, job, loader, false);
}

tn_status job_open_checks(reference **out, tn_job *job) {
    tn_split split = has_validation(job) ? TN_SPLIT_VALIDATION : fitted_split(job);
    bool is_scored = job->scored.baseline.loader && split == job->scored_split;
    *out = is_scored ? &job->scored : &job->checked;
    return (*out)->baseline.loader ? TN_OK : reference_open(*out, job, split, MOST_CHECKED, false);
}

tn_status job_open_unreported(reference **out, tn_job *job, size_t samples) {
    bool is_free = has_validation(job) && job->scored_split != TN_SPLIT_VALIDATION;
    /* Labels that the original only guesses at would show no loss. */
    bool without_labels = job->is_untrained && !job->options.metric_function;
    *out = &job->unreported;
    return reference_open(*out, job, is_free ? TN_SPLIT_VALIDATION : fitted_split(job),
                          MIN(samples, MOST_CHECKED), without_labels);
}

typedef struct watch {
    tn_job *job;
    double seen, samples, deadline;
} watch;

static tn_status watch_batch(const answers *a, bool ran, void *payload) {
    watch *w = payload;
    (void)ran;
    w->seen += (double)a->samples;
    TRY(speed_note_example(w->job, a->batch));
    TRY(job_advance(w->job, fmin(w->seen / w->samples, 1)));
    return seconds_now() < w->deadline ? TN_OK : TN_END;
}

tn_status reference_compare(comparison *out, tn_job *job, reference *r, tn_model *model,
                            double seconds) {
    *out = (comparison){0};
    baseline *b = &r->baseline;
    watch w = {job, 0, (double)MIN(b->samples, tn_loader_sample_count(b->loader)),
               seconds_now() + seconds};
    TRY(job_begin_stage(job, TN_STAGE_WORKING, "measuring"));
    confidence sure = {REPORTED_Z, job->kind == JOB_COMPRESS};
    return baseline_compare(out, b, model, sure, watch_batch, &w);
}

static figures figures_of(const tn_model *model, const tn_metrics *metrics) {
    return (figures){*metrics, tn_model_sparsity(model), NAN, tn_model_file_bytes(model)};
}

static tn_status choose_scored_split(tn_job *job) {
    job->scored_split = split_size(job, TN_SPLIT_TEST) ? TN_SPLIT_TEST
                        : has_validation(job)          ? TN_SPLIT_VALIDATION
                                                       : TN_SPLIT_TRAIN;
    /* Reading batches beforehand could change their order: see measure_on_batches(). */
    if (!job->options.data && !has_validation(job) && job->trains)
        return TN_OK;
    return reference_open(&job->scored, job, job->scored_split, SIZE_MAX, false);
}

tn_status measure_original(tn_job *job, double seconds) {
    if (job_has_data(job) && !job->original)
        TRY(tn_model_clone(&job->original, job->model));
    if (job_has_data(job))
        TRY(choose_scored_split(job));
    if (job->scored.baseline.loader && job->kind != JOB_COMPARE) {
        comparison_release(&job->outcome);
        TRY(reference_compare(&job->outcome, job, &job->scored, job->original, seconds));
        job->result.before = job->outcome.before;
    }
    tn_model *whole = job->passing ? job->passing->whole : job->model;
    figures before = figures_of(whole, &job->result.before);
    history_mark(&job->history.before, whole, job->options.input_shape, &before);
    return job->original ? TN_OK : speed_estimate(&job->history.before, job, job->model);
}

tn_status measure_on_batches(tn_job *job) {
    if (job->scored.baseline.loader || !job_can_measure(job) || job->is_prescribed)
        return TN_OK;
    size_t trained = (size_t)job->result.fit.steps * job->batch;
    size_t samples = MIN(MAX(trained / TRAINED_PER_MEASURED, 1), MOST_CHECKED);
    return reference_open(&job->scored, job, TN_SPLIT_TRAIN, samples, false);
}

tn_status find_lacking_classes(bool *lacks, tn_job *job) {
    *lacks = false;
    if (!job->scored.baseline.loader || isnan(job->result.before.accuracy))
        return TN_OK;
    reference *checks;
    comparison own = {0};
    TRY(job_open_checks(&checks, job));
    bool is_known = checks == &job->scored;
    tn_status status =
        is_known ? TN_OK : reference_compare(&own, job, checks, job->original, INFINITY);
    if (status == TN_OK) {
        const tn_fidelity *f = &(is_known ? &job->outcome : &own)->of_output->shown;
        *lacks = f->labelled && f->missing_classes;
    }
    comparison_release(&own);
    return group_follow(job->context, TOPIC_SCORE, status, lacks, sizeof *lacks);
}

tn_status measure_result(tn_job *job, tn_model *model) {
    tn_model *front;
    TRY(job_front_of(&front, job, model));
    if (job->scored.baseline.loader) {
        comparison_release(&job->outcome);
        TRY(reference_compare(&job->outcome, job, &job->scored, front, INFINITY));
        TRY(passing_count_choices(job, front));
        job->result.fidelity = &job->outcome.whole.shown;
        job->history.before.figures.metrics = job->result.before = job->outcome.before;
        job->result.after = job->outcome.after;
    }
    figures after = figures_of(model, &job->result.after);
    history_mark(&job->history.after, model, job->options.input_shape, &after);
    TRY(onnx_runtime_needs(&job->history.needs, model->graph, &job->save));
    /* By now the data has shown any sizes that the model leaves open. */
    if (job->original && !job->history.before.call.seconds)
        TRY(speed_estimate(&job->history.before, job, job->original));
    return speed_estimate(&job->history.after, job, front);
}
