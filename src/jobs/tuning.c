#include "jobs/tuning.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/options.h"
#include "jobs/inputs.h"
#include "jobs/measure.h"
#include "jobs/rollback.h"
#include "jobs/saving.h"
#include "jobs/scaling.h"
#include "jobs/splits.h"
#include "jobs/training_losses.h"
#include "model/fixed.h"
#include "train/checkpoint/checkpoint.h"

enum {
    USUAL_EPOCHS = 3,
    PATIENT_EPOCHS = 30,
    /* Small data sets get more epochs, so that there are enough steps. */
    ENOUGH_STEPS = 500,
    MOST_EPOCHS = 100,
    SMALL_SAMPLES_BATCH = 64,

    /* Sizes of the training split. Below the first, holding some out would cost more than it could
     * show; above the last, a run that fits them better is better on others too. */
    TINY_SET = 50,
    SMALL_SET = 1000,
    LARGE_SET = 5000,
    FEWEST_TO_CALIBRATE = 8,
    MOST_HELD_OUT = 10000
};

static const double VALIDATION_SHARE = 0.1, SMALL_SET_SHARE = 0.2, CALIBRATION_SHARE = 0.25;

static tn_status find_learning_rate(const tn_job *job, double *rate) {
    tn_optimizer_options options;
    tn_optimizer_options_init(&options, sizeof options);
    TRY(options_read(&options, sizeof options, job->trainer_options.optimizer,
                     "tn_optimizer_options"));
    *rate = job->trainer ? job->trainer->optimizer.options.learning_rate : options.learning_rate;
    return TN_OK;
}

static bool needs_validation(const tn_job *job) {
    const tn_fit_options *fit = &job->fit;
    return fit->patience || fit->restore_best || fit->validate_first || fit->validate_every ||
           job->kind == JOB_QUANTIZE || job->kind == JOB_LOTTERY;
}

static double share_for_training(const tn_job *job, bool guarded) {
    double samples = (double)split_size(job, TN_SPLIT_TRAIN);
    if (needs_validation(job))
        return VALIDATION_SHARE;
    if (job->is_prescribed || samples < TINY_SET)
        return 0;
    if (split_size(job, TN_SPLIT_TEST))
        return guarded && samples < LARGE_SET ? VALIDATION_SHARE : 0;
    return samples < SMALL_SET ? SMALL_SET_SHARE : fmin(VALIDATION_SHARE, MOST_HELD_OUT / samples);
}

/* Holds out all but twice the calibrated samples, which leaves as many fresh ones for choices. */
static double share_for_calibration(const tn_job *job, size_t calibrated) {
    double samples = (double)split_size(job, TN_SPLIT_TRAIN);
    if (!calibrated || split_size(job, TN_SPLIT_TEST) || samples < FEWEST_TO_CALIBRATE)
        return 0;
    double spare = samples - 2 * (double)calibrated;
    return fmin(fmax(CALIBRATION_SHARE * samples, spare), MOST_HELD_OUT) / samples;
}

/* A checkpoint that no job wrote tells the batch, and whether a tenth of the samples was cut off.
 */
static tn_status follow_checkpoint(tn_job *job, size_t *samples, size_t *batch) {
    description setup;
    TRY(checkpoint_peek(&setup, job->context, job->fit.checkpoint));
    const char *data = description_find(&setup, "training data");
    const char *size = data ? strstr(data, "batch ") : NULL;
    bool trained_all = size && !description_find(&setup, WITH_FIXED_TENSORS);
    if (size && !description_find(&setup, LED_BY_JOB)) {
        job->is_prescribed = job->resumes_plain_run = true;
        *samples = strtoull(data, NULL, 10);
        *batch = strtoull(size + strlen("batch "), NULL, 10) / (size_t)job->context->ranks.count;
    }
    description_release(&setup);
    return job->resumes_plain_run && trained_all ? model_unfix(job->model) : TN_OK;
}

static tn_status open_training_data(tn_job *job) {
    size_t samples = SIZE_MAX, batch = 0;
    double rate;
    TRY(find_learning_rate(job, &rate));
    job->has_own_rate = rate > 0;
    job->is_prescribed |= job->loss.function || job->loss.tensor || job->loss.target;
    if (job->fit.resume && job->fit.checkpoint && job->kind != JOB_LOTTERY)
        TRY(follow_checkpoint(job, &samples, &batch));
    TRY(settle_inputs(job));
    double share = samples < split_size(job, TN_SPLIT_TRAIN)
                       ? VALIDATION_SHARE
                       : share_for_training(job, may_roll_back(job, rate));
    TRY(hold_out(job, share, job->options.seed));
    return job_load_for_training(job, batch && !job->options.batch ? batch : training_batch(job));
}

tn_status tuning_fold_weights(tn_job *job) {
    bool spares_trainer = job->model->trainer && !job->trains && job->kind != JOB_QUANTIZE;
    if (!job->model->has_computed_weights || spares_trainer)
        return TN_OK;
    TRY(job_spare_callers_model(job));
    if (!job_makes_models(job) && job->fit.resume && job->fit.checkpoint) {
        description setup;
        TRY(checkpoint_peek(&setup, job->context, job->fit.checkpoint));
        bool began_unfolded = setup.text && !description_find(&setup, ON_FOLDED_WEIGHTS);
        description_release(&setup);
        if (began_unfolded)
            return TN_OK;
    }
    return tn_model_fold_weights(job->model);
}

tn_status tuning_prepare(tn_job *job, size_t calibrated) {
    if (job->trains) {
        TRY(open_training_data(job));
    } else {
        TRY(settle_inputs(job));
        TRY(hold_out(job, share_for_calibration(job, calibrated), job->options.seed));
    }
    TRY(measure_original(job, INFINITY));
    job->is_scored_on_fitted =
        (job->trains || calibrated) && job->scored_split == fitted_split(job);
    return standardize_columns(job);
}

static int64_t default_epochs(const tn_job *job, int64_t steps_per_epoch) {
    int64_t least = job->fit.patience ? PATIENT_EPOCHS : USUAL_EPOCHS;
    /* A lottery trains many times over. */
    bool is_costly = job->kind == JOB_LOTTERY &&
                     affordable_batch(job, SMALL_SAMPLES_BATCH) < SMALL_SAMPLES_BATCH;
    return is_costly ? least : MAX(least, MIN(ENOUGH_STEPS / steps_per_epoch, MOST_EPOCHS));
}

/* Of a run that the caller's trainer is in, or that its options give. */
static int64_t steps_left(const tn_job *job) {
    const tn_trainer_state *state = tn_trainer_get_state(job->trainer);
    return state ? MAX(state->run_end - state->step, 0) : job->trainer_options.steps;
}

int64_t tuning_planned_steps(const tn_job *job) {
    const tn_fit_options *fit = &job->fit;
    if (!fit->epochs && (fit->steps || steps_left(job)))
        return fit->steps ? fit->steps : steps_left(job);
    int64_t batches = MAX((int64_t)tn_loader_batch_count(job->training), 1);
    int64_t each = divide_up(batches, MAX(fit->accumulate, 1));
    int64_t epochs = fit->epochs ? MIN(fit->epochs, INT64_MAX / each) : default_epochs(job, each);
    return fit->steps ? MIN(epochs * each, fit->steps) : epochs * each;
}

tn_status tuning_new_trainer(tn_job *job) {
    if (!job->trains)
        return TN_OK;
    tn_trainer_options options = job->trainer_options;
    options.steps = MAX(tuning_planned_steps(job), 0);
    /* Under quantizers, what trains must be what is exported. */
    options.freeze_statistics |= job->kind == JOB_QUANTIZE;
    TRY(tn_trainer_new(&job->own_trainer, job->model, &options));
    job->trainer = job->own_trainer;
    return TN_OK;
}

tn_fit_options tuning_fit_options(tn_job *job) {
    tn_fit_options options = job->fit;
    options.validation = job->validation;
    options.callback = job_follow_fit;
    options.payload = job;
    return options;
}

tn_status tuning_announce(tn_job *job, phrase steps) {
    int ranks = job->context->ranks.count;
    phrase where = ranks > 1 ? phrase_format(" on each of %d ranks", ranks) : (phrase){""};
    phrase samples = as_count_of(tn_loader_sample_count(job->training), "sample");
    return job_tell(job, phrase_format("training on %s: %s at batch %zu%s", samples.text,
                                       steps.text, job->batch, where.text)
                             .text);
}

static tn_status fit_model(tn_job *job) {
    tn_fit_options options = tuning_fit_options(job);
    int64_t steps = tuning_planned_steps(job);
    if (!options.epochs)
        options.steps = steps;
    TRY(job_begin_stage(job, TN_STAGE_TRAINING, "training"));
    TRY(tuning_announce(job, as_count_of((uint64_t)steps, "step")));
    double start = seconds_now();
    job->trainer->is_led_by_job = !job->is_prescribed;
    job->trainer->unsolved =
        job->kind == JOB_QUANTIZE && !job->is_prescribed ? job->original : NULL;
    tn_status status = tn_fit(job->trainer, job->training, &options, &job->result.fit);
    job->trainer->is_led_by_job = false;
    job->trainer->unsolved = NULL;
    job->prunes_embeddings = job->trainer->pruner.options.embeddings;
    job->history.working_seconds = seconds_now() - start;
    return status;
}

/* Calibration alone is often as good, so training under quantizers must prove itself. */
static void validate_from_start(tn_job *job, bool without_labels) {
    tn_fit_options *fit = &job->fit;
    fit->restore_best = fit->validate_first = true;
    if (!without_labels && !isnan(job->result.before.accuracy) &&
        tn_loader_has_labels(job->validation) && (!fit->patience || job->is_prescribed))
        fit->monitor = TN_MONITOR_ACCURACY;
}

/* `guarding` gets the rollback's status, which must not keep a finished run from being saved. */
static tn_status train(tn_job *job, tn_status *guarding) {
    /* Labels would teach the model that the classes which they lack never occur. Only plain
     * training may be meant to do that. */
    bool lacks_classes = false;
    if (job->kind != JOB_TRAIN && !job->is_untrained && !job->is_prescribed &&
        !job->loss.class_count && job->fit.monitor == TN_MONITOR_LOSS)
        TRY(find_lacking_classes(&lacks_classes, job));
    if (job->kind == JOB_QUANTIZE && job->validation)
        validate_from_start(job, lacks_classes);
    tn_snapshot *start = NULL;
    if (may_roll_back(job, job->trainer->optimizer.options.learning_rate))
        TRY(tn_snapshot_new(&start, job->model));
    int64_t first_step = job->trainer->state.step;
    tn_status status = fit_with_training_losses(job, lacks_classes, fit_model);
    if (status == TN_OK)
        *guarding = measure_on_batches(job);
    if (status == TN_OK && *guarding == TN_OK && start)
        *guarding = roll_back_if_worse(job, start);
    tn_snapshot_free(start);
    job->result.kept_start |= job->fit.restore_best && job->result.fit.best_step == first_step;
    if (status == TN_OK && job->result.kept_start)
        JOB_WARN(job, "training did not beat its start, so the start was kept");
    return status;
}

tn_status tuning_complete(tn_job *job, const char *encodings) {
    tn_status guarding = TN_OK;
    if (job->trainer)
        TRY(train(job, &guarding));
    const char *cause = guarding ? region_copy_text(&job->memory, tn_last_error()) : NULL;
    tn_trainer_free(job->own_trainer);
    job->trainer = job->own_trainer = NULL;
    TRY(save_model(job, encodings));
    if (guarding != TN_OK)
        return FAIL(guarding, "the run ended, but was not checked: %s", cause ? cause : "");
    return measure_saved(job);
}
