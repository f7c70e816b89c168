/* The search within a budget, from the data's cut to the written file, all within a time limit. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/options.h"
#include "cpu/isa.h"
#include "jobs/back_part.h"
#include "jobs/branches.h"
#include "jobs/inputs.h"
#include "jobs/measure.h"
#include "jobs/passing.h"
#include "jobs/saving.h"
#include "jobs/scaling.h"
#include "jobs/splits.h"
#include "jobs/trials.h"
#include "jobs/tuning.h"

/* Of the time limit: for finding out how to read the data, and for scoring the original. */
static const double SETTLING_SHARE = 0.1, SCORING_SHARE = 0.1;
/* Kept back from the search for saving, and for scoring what was saved. */
static const double SAVING_SECONDS = 1, SCORING_ALLOWANCE = 1.5;
/* Of the samples, where the budget needs more than the usual cut. */
static const double LARGEST_CUT = 5.0 / 6;
static const double CORES_EXPONENT = 0.9, AVX512_PACE = 1.6;

enum {
    USUAL_SECONDS = 600,
    /* The clock is read between batches, so those shrink with a time limit below this. */
    AMPLE_SECONDS = 32,
    MOST_HASTE = 16,
    SMALL_SET = 1000,
    MIDDLING_SET = 3000,
    MOST_HELD_OUT = 10000
};

static const tn_compress_method DEFAULTS = {
    .size = sizeof DEFAULTS, .max_drop = 1, .time_limit = USUAL_SECONDS};

void tn_compress_method_init(tn_compress_method *method, size_t size) {
    options_write_defaults(method, size, &DEFAULTS, sizeof DEFAULTS);
}

typedef struct compression {
    tn_job *job;
    tn_compress_options options;
    double time_limit, deadline;
} compression;

static tn_status follow(const tn_compress_progress *now, void *payload) {
    const compression *run = payload;
    tn_job *job = run->job;
    if (now->batch)
        history_add_step(&job->history, now->batch->loss, now->batch->accuracy, now->sparsity);
    if (!now->trial)
        return job_advance(job, now->done);
    TRY(keep_trial(job, now->trial));
    TRY(history_set_path(&job->history, now->path, now->path_count));
    job->save.packed = now->packed;
    if (now->best && now->trial->is_best)
        save_interim(job, now->best);
    job->progress.done = now->done;
    return job_tell(job, as_trial(now->trial, run->options.goal).text);
}

/* The margin shrinks with the validation split, so it is cut larger than for early stopping. A few
 * samples without labels serve the solvers, which need fewer than training does. */
static double share_to_hold_out(size_t samples, bool has_labels) {
    double of_few = has_labels ? 1.0 / 3 : 1.0 / 2;
    double share = samples < SMALL_SET ? of_few : samples < MIDDLING_SET ? 1.0 / 4 : 1.0 / 6;
    return fmin(share, MOST_HELD_OUT / (double)MAX(samples, 1));
}

static tn_status open_data(tn_job *job, double share) {
    TRY(hold_out(job, share, job->options.seed));
    TRY(job_load_for_training(job, training_batch(job)));
    if (!job->validation)
        return FAIL(TN_ERROR_ARGUMENT, "the search needs validation data, or samples to hold out");
    return job_load_samples(&job->validation, job, TN_SPLIT_VALIDATION, 2 * job->batch);
}

static tn_status search(compression *run, double share) {
    tn_job *job = run->job;
    TRY(open_data(job, share));
    double scoring = seconds_now();
    TRY(measure_original(job, SCORING_SHARE * run->time_limit));
    TRY(standardize_columns(job));
    TRY(job_load_samples(&run->options.calibration, job, TN_SPLIT_TRAIN, job->batch));
    double start = seconds_now(), reserve = SAVING_SECONDS + SCORING_ALLOWANCE * (start - scoring);
    run->options.time_limit = fmax(run->deadline - start - reserve, 1e-9);
    run->options.callback = follow;
    run->options.payload = run;
    TRY(job_begin_stage(job, TN_STAGE_IMPROVING, "searching"));
    tn_job_result *result = &job->result;
    TRY(tn_compress(&job->made, job->model, job->training, job->validation, &run->options,
                    &result->search));
    result->fit.steps = result->search.steps;
    result->fit.epochs = result->search.steps / (int64_t)tn_loader_batch_count(job->training);
    job->history.working_seconds = seconds_now() - start;
    return TN_OK;
}

/* Of a search that ended before its first trial, and of the cut that it had. */
static void forget_search(tn_job *job, const tn_dataset *uncut) {
    memcpy(job->data.splits, uncut->splits, sizeof uncut->splits);
    reference_release(&job->scored);
    tn_model_free(job->made);
    job->made = NULL;
    job->result.trial_count = 0;
}

/* How many validation samples a budget needs shows only when the original is scored, as it depends
 * on the metric and on the rarest class. If the usual cut has too few, a larger one is taken. The
 * need is then restated in all the samples that the cut comes from. */
static tn_status search_on_enough_samples(compression *run) {
    tn_job *job = run->job;
    const tn_dataset uncut = job->data;
    double samples = (double)split_size(job, TN_SPLIT_TRAIN);
    uint64_t *needed = &job->result.search.samples_needed;
    tn_loader *all = NULL;
    TRY(samples > 0 ? job_load_samples(&all, job, TN_SPLIT_TRAIN, 1) : TN_OK);
    TRY(search(run, share_to_hold_out((size_t)samples, all && tn_loader_has_labels(all))));
    if (!run->options.validation_was_seen || job->options.held_out >= 0)
        return TN_OK;
    double most = floor(LARGEST_CUT * samples);
    while (*needed && most > (double)split_size(job, TN_SPLIT_VALIDATION) &&
           run->options.max_drop) {
        double cut = fmax((double)*needed, 1.5 * (double)split_size(job, TN_SPLIT_VALIDATION));
        forget_search(job, &uncut);
        TRY(search(run, fmin(cut, most) / samples));
    }
    *needed = (uint64_t)ceil((double)*needed / LARGEST_CUT);
    return TN_OK;
}

/* What fills most of the time limit, going by the kind of processor and not by the clock. More
 * threads and ranks each add less. */
static double effort_for(const tn_context *context, double time_limit) {
    double cores = pow(context->threads * context->ranks.count, CORES_EXPONENT);
    double pace = cpu_isa_detect() >= ISA_AVX512 ? AVX512_PACE : 1;
    return (isinf(time_limit) ? 1 : time_limit / USUAL_SECONDS) * cores * pace;
}

static tn_status read_method(compression *run, tn_compress_method *m, const void *given) {
    const tn_job *job = run->job;
    TRY(options_read(m, sizeof *m, given, "tn_compress_method"));
    if (!(m->time_limit > 0))
        return FAIL(TN_ERROR_ARGUMENT, "the time limit %g must be above 0", m->time_limit);
    tn_compress_options *o = &run->options;
    tn_compress_options_init(o, sizeof *o);
    o->goal = m->goal;
    o->max_drop = m->max_drop;
    o->effort = m->effort != 0 ? m->effort : effort_for(job->context, m->time_limit);
    o->packed = job->save.packed;
    o->checkpoint = job->fit.checkpoint;
    o->checkpoint_only_when_cancelled = job->fit.checkpoint_every < 0;
    o->resume = job->fit.resume;
    o->loss = job->loss.kind;
    o->seed = job->options.seed;
    o->metric = job->options.metric;
    o->metric_function = job->options.metric_function;
    o->metric_payload = job->options.metric_payload;
    return TN_OK;
}

static tn_status finish_without_search(tn_job *job) {
    TRY(keep_trial(job, &(tn_trial){.channels = 1,
                                    .remaining = 1,
                                    .bits = 32,
                                    .bytes = tn_model_file_bytes(job->model),
                                    .speedup = 1,
                                    .metrics = job->result.before,
                                    .within_budget = true}));
    return passing_finish_idle(job);
}

static tn_status compress(tn_job *job, const void *given) {
    compression run = {job};
    tn_compress_method method = DEFAULTS;
    TRY(read_method(&run, &method, given));
    TRY(method.goal == TN_GOAL_SIZE ? quantize_back_part(job, NULL) : TN_OK);
    if (job_front_is_idle(job))
        return finish_without_search(job);
    run.time_limit = method.time_limit;
    run.deadline = job->history.started + method.time_limit - method.seconds_spent;
    run.options.validation_was_seen = !has_validation(job);
    job->haste = (size_t)fmin(AMPLE_SECONDS / method.time_limit, MOST_HASTE);
    job->trains = true;
    TRY(tuning_fold_weights(job));
    job->settling_deadline = job->history.started + SETTLING_SHARE * method.time_limit;
    TRY(settle_inputs(job));
    lock_unreached_weights(job, job->model);
    tn_status status = search_on_enough_samples(&run);
    TRY(unlock_unreached_weights(job->model));
    TRY(status);
    TRY(unlock_unreached_weights(job->made));
    job->model = job->made;
    if (job->result.search.ending != TN_COMPRESS_CANCELLED) {
        TRY(save_model(job, NULL));
        TRY(measure_saved(job));
    } else if (job->result.search.best && !save_interim(job, job->model)) {
        TRY(save_model(job, NULL));
    }
    return summarize_search(job, &run.options);
}

tn_status tn_job_compress(tn_job **out, tn_model *model, const tn_compress_method *method,
                          const tn_job_options *options) {
    return run_job(out, JOB_COMPRESS, model, options, compress, method);
}
