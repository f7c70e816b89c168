/* Quantizing, with the refinements and the training that are asked for, in their order. */
#include <math.h>
#include <string.h>

#include "base/options.h"
#include "compress/quantize/fallback.h"
#include "compress/quantize/quantize.h"
#include "jobs/back_part.h"
#include "jobs/measure.h"
#include "jobs/passing.h"
#include "jobs/quantization.h"
#include "jobs/saving.h"
#include "jobs/splits.h"
#include "jobs/tuning.h"

enum {
    CALIBRATION_BATCH = 32
};

static const double USUAL_MAX_DROP = 1;

/* So many times the budget is more than the noise of a hundred samples. */
static const double PLAIN_EXCESS = 5;
static const tn_quantize_method DEFAULTS = {.size = sizeof DEFAULTS, .max_drop = -1};

void tn_quantize_method_init(tn_quantize_method *method, size_t size) {
    options_write_defaults(method, size, &DEFAULTS, sizeof DEFAULTS);
}

/* Leaving a layer float gives it no width. */
static bool gives_widths(const tn_quantize_options *o) {
    for (size_t i = 0; o->overrides && i < o->override_count; i++)
        if (o->overrides[i].weight_bits != TN_STAY_FLOAT || o->overrides[i].activation_bits)
            return true;
    return o->weight_bits || o->activation_bits || o->config || o->load_encodings;
}

static tn_status read_method(quantization *q, const tn_quantize_method *given) {
    tn_quantize_method *m = &q->method;
    *m = DEFAULTS;
    TRY(options_read(m, sizeof *m, given, "tn_quantize_method"));
    tn_quantize_options asked;
    tn_quantize_options_init(&asked, sizeof asked);
    TRY(options_read(&asked, sizeof asked, m->quantizers, "tn_quantize_options"));
    TRY(quantize_options_read(&q->options, &q->calibration, &asked));
    if (m->encodings && (asked.activations == TN_ACTIVATIONS_DYNAMIC || asked.block_size))
        return FAIL(TN_ERROR_ARGUMENT,
                    "an encodings file has no dynamic activations and no blocks: leave one out");
    if (m->encodings)
        q->options.activations = TN_ACTIVATIONS_STATIC;
    if (isnan(m->max_drop))
        return FAIL(TN_ERROR_ARGUMENT, "the budget is not a number");
    q->has_own_budget = m->max_drop >= 0 && isfinite(m->max_drop);
    if (m->max_drop < 0)
        m->max_drop = gives_widths(&asked) ? INFINITY : USUAL_MAX_DROP;
    return TN_OK;
}

static tn_status count_quantizers(const tn_job *job, quantization *q) {
    tn_quantization_free(q->found);
    return tn_quantization_new(&q->found, job->model);
}

static bool calibrates(const quantization *q) {
    return q->keeps ? q->calibration.scheme != TN_SCHEME_AUTO
                    : !q->options.load_encodings && q->options.activation_bits != TN_STAY_FLOAT &&
                          q->options.activations != TN_ACTIVATIONS_DYNAMIC;
}

/* AIMET's files and a simulation speak of the weights as they are, and AdaRound starts from them.
 */
static bool keeps_weights(const quantization *q) {
    const tn_quantize_options *o = &q->options;
    return q->keeps || q->method.round_to_nearest || q->method.adaround || q->method.encodings ||
           o->config || o->load_encodings || o->keep_batch_norm;
}

/* How many samples the quantizers are fitted to. */
static size_t fitted_samples(const quantization *q) {
    const tn_quantize_method *m = &q->method;
    bool fits = calibrates(q) || m->equalize || m->adaround || m->correct_biases ||
                !keeps_weights(q) || (!q->keeps && isfinite(m->max_drop));
    return !fits ? 0 : q->calibration.samples ? q->calibration.samples : SIZE_MAX;
}

static bool has_blocks(const tn_model *model) {
    const edge_list *edges = &model->graph->edges;
    for (size_t i = 0; i < edges->count; i++)
        if (edge_is_quantized(edges->items[i]) && edges->items[i]->quantizer->settings.block_size)
            return true;
    return false;
}

static tn_status choose_course(tn_job *job, quantization *q) {
    TRY(count_quantizers(job, q));
    q->keeps = q->method.keep_quantizers &&
               (q->found->activation_count || has_blocks(job->model)) && !q->has_own_budget;
    if (q->has_own_budget && !job_has_data(job))
        return FAIL(TN_ERROR_ARGUMENT, "a budget needs data to measure on; labels are optional");
    if (calibrates(q) && !job_has_data(job))
        return FAIL(TN_ERROR_ARGUMENT,
                    "quantize needs --data PATH to calibrate on; labels are optional.\n"
                    "  With --activations float or --activation-bits 32 it quantizes only the "
                    "weights, and needs none.");
    if (q->keeps)
        JOB_NOTE(job, "%s is quantized already, and keeps its quantizers", job->model->label);
    else if (q->found->activation_count || q->found->weight_count)
        JOB_NOTE(job, "replacing the quantizers that %s has", job->model->label);
    return TN_OK;
}

static tn_status follow(double done, const char *layer, void *job) {
    (void)layer;
    return job_advance(job, done);
}

static tn_status begin_refining(tn_job *job, quantization *q, tn_stage kind, const char *label) {
    tn_refine_options *options = &q->refining;
    tn_refine_options_init(options, sizeof *options);
    options->samples = q->calibration.samples ? q->calibration.samples : SIZE_MAX;
    if (q->method.adaround_iterations)
        options->iterations = q->method.adaround_iterations;
    options->seed = job->options.seed;
    options->callback = follow;
    options->payload = job;
    return job_begin_stage(job, kind, label);
}

static bool is_input(const tn_model *model, const char *tensor) {
    for (size_t i = 0; i < tn_model_input_count(model); i++)
        if (strcmp(tn_model_input(model, i)->name, tensor) == 0)
            return true;
    return false;
}

/* Those that tn_model_quantize() would let learn. */
static tn_status learn_ranges(tn_model *model) {
    for (size_t i = 0, count = tn_model_quantizer_count(model); i < count; i++) {
        tn_quantizer q = *tn_model_quantizer(model, i);
        if (q.block_size || q.range == TN_RANGE_DYNAMIC)
            continue;
        q.range = is_input(model, q.tensor) ? TN_RANGE_FIXED : TN_RANGE_LEARNED;
        TRY(tn_model_set_quantizer(model, q.tensor, &q));
    }
    return TN_OK;
}

static tn_status keep_quantizers(const tn_job *job, const quantization *q) {
    if (!q->options.keep_batch_norm)
        TRY(tn_model_fold_batch_norm(job->model));
    if (calibrates(q))
        TRY(tn_model_calibrate(job->model, q->samples, &q->calibration));
    return q->options.learn_ranges ? learn_ranges(job->model) : TN_OK;
}

static tn_status remove_quantizers(tn_model *model) {
    for (const tn_quantizer *q; (q = tn_model_quantizer(model, 0));)
        TRY(tn_model_set_quantizer(model, q->tensor, NULL));
    return TN_OK;
}

/* A network that is yet to be trained has nothing to lose. */
static bool has_budget(const tn_job *job, const quantization *q) {
    return isfinite(q->method.max_drop) && job_has_data(job) &&
           (q->has_own_budget || !job->resumes_plain_run) && !(job->trains && job->is_untrained);
}

static tn_status equalize(tn_job *job, quantization *q) {
    TRY(remove_quantizers(job->model));
    TRY(begin_refining(job, q, TN_STAGE_WORKING, "equalizing"));
    return tn_model_equalize(job->model, q->samples, &q->refining, &q->equalized);
}

/* A checkpoint that no job wrote goes on with the quantizers of tn_model_quantize(). */
static tn_status place_quantizers(tn_job *job, quantization *q) {
    TRY(q->method.equalize ? equalize(job, q) : TN_OK);
    if (job->resumes_plain_run && !q->options.block_size &&
        q->options.activations != TN_ACTIVATIONS_DYNAMIC)
        q->options.activations = TN_ACTIVATIONS_STATIC;
    bool is_plain = job->resumes_plain_run || (job->trains && job->is_untrained);
    quantize_request request = {.options = &q->options,
                                .samples = q->samples,
                                .max_drop = has_budget(job, q) ? q->method.max_drop : INFINITY,
                                .rounds_to_nearest = is_plain || keeps_weights(q),
                                .unrounded = q->method.sensitivity ? &q->unrounded : NULL,
                                .seed = job->options.seed,
                                .callback = follow,
                                .payload = job};
    TRY(job_begin_stage(job, TN_STAGE_WORKING, "quantizing"));
    reference *checks = NULL;
    if (job_has_data(job) && (isfinite(request.max_drop) || !is_plain))
        TRY(job_open_unreported(&checks, job, MAX(fitted_samples(q), USUAL_CALIBRATION_SAMPLES)));
    request.judged = checks ? &checks->outputs : NULL;
    TRY(quantize_within_budget(&q->outcome, job->model, &request, checks ? &checks->baseline : NULL,
                               &job->memory));
    if (checks)
        baseline_release(&checks->baseline);
    job->result.raised_layers = q->outcome.raised;
    job->result.raised_layer_count = q->outcome.raised_count;
    if (q->options.override_count && q->outcome.drop > request.max_drop)
        JOB_WARN(job, "the widths of --override alone lose %.2g points, which is over the budget",
                 q->outcome.drop);
    return TN_OK;
}

/* The layers that are done when it is cancelled leave a sound model, which is then written. */
static tn_status round_adaptively(tn_job *job, quantization *q) {
    TRY(begin_refining(job, q, TN_STAGE_IMPROVING, "AdaRound"));
    save_interim(job, job->model);
    tn_status status = tn_model_adaround(job->model, q->samples, &q->refining, &q->rounded);
    if (status == TN_CANCELLED)
        save_interim(job, job->model);
    return status;
}

/* Sensitivity needs float weights to compare with, which only rounding to the nearest leaves. */
static tn_status refine(tn_job *job, quantization *q) {
    if (q->method.sensitivity) {
        tn_loader *loader = q->samples;
        if (split_size(job, TN_SPLIT_VALIDATION))
            TRY(job_load_samples(&loader, job, TN_SPLIT_VALIDATION, CALIBRATION_BATCH));
        TRY(begin_refining(job, q, TN_STAGE_WORKING, "sensitivity"));
        TRY(tn_sensitivity_new(&job->sensitivity, q->unrounded ? q->unrounded : job->model, loader,
                               &q->refining));
    }
    if (q->method.adaround)
        TRY(round_adaptively(job, q));
    if (q->method.correct_biases) {
        TRY(begin_refining(job, q, TN_STAGE_WORKING, "correcting biases"));
        TRY(tn_model_correct_biases(job->model, q->samples, &q->refining, &q->corrected));
    }
    return TN_OK;
}

static void warn_of_result(const tn_job *job, const quantization *q) {
    const tn_quantize_options *o = &q->options;
    if (!q->found->weight_count && !q->found->activation_count)
        JOB_WARN(job, "nothing in %s was quantized", job->model->label);
    if (o->config && (!o->weight_bits || o->weight_bits == 8) &&
        (!o->activation_bits || o->activation_bits == 8))
        JOB_NOTE(job, "with --config weights use all 8 bits, which saturates ONNX Runtime on x86 "
                      "without VNNI unless session.x64quantprecision is 1");
}

/* Rare samples, such as those that a router sends another way, may all lie among the held-out ones.
 * Their margin is then too wide to go by. */
static void warn_of_budget(const tn_job *job, const quantization *q) {
    const tn_fidelity *found = job->result.fidelity;
    double budget = q->method.max_drop;
    if (found && q->outcome.drop <= budget &&
        found->drop > PLAIN_EXCESS * fmax(budget, USUAL_MAX_DROP))
        JOB_WARN(job,
                 "the budget held on the samples that it was checked on, but the held-out ones "
                 "lose %.3g points; give more samples",
                 found->drop);
}

static tn_status take_steps(tn_job *job, quantization *q) {
    job->trains = !job->options.without_training && (job->fit.epochs || job->fit.steps);
    TRY(quantize_back_part(job, &q->options));
    if (job_front_is_idle(job))
        return passing_finish_idle(job);
    TRY(choose_course(job, q));
    TRY(tuning_fold_weights(job));
    job->keeps_graph = q->options.config || q->options.load_encodings;
    TRY(tuning_prepare(job, fitted_samples(q)));
    if (job_has_data(job))
        TRY(job_load_samples(&q->samples, job, fitted_split(job), CALIBRATION_BATCH));
    TRY(q->keeps ? keep_quantizers(job, q) : place_quantizers(job, q));
    TRY(refine(job, q));
    TRY(count_quantizers(job, q));
    warn_of_result(job, q);
    TRY(tuning_new_trainer(job));
    TRY(tuning_complete(job, q->method.encodings));
    if (!q->keeps && has_budget(job, q))
        warn_of_budget(job, q);
    summarize_quantization(job, q);
    return TN_OK;
}

static tn_status quantize(tn_job *job, const void *method) {
    quantization q = {0};
    tn_status status = read_method(&q, method);
    if (status == TN_OK)
        status = take_steps(job, &q);
    tn_quantization_free(q.found);
    tn_model_free(q.unrounded);
    return status;
}

tn_status tn_job_quantize(tn_job **out, tn_model *model, const tn_quantize_method *method,
                          const tn_job_options *options) {
    return run_job(out, JOB_QUANTIZE, model, options, quantize, method);
}
