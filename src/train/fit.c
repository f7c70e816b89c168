/* tn_fit(): the training loop, with validation, early stopping and checkpoints. */
#include <thinnet/fit.h>

#include <math.h>

#include "base/callback.h"
#include "base/checked.h"
#include "base/group.h"
#include "base/options.h"
#include "train/checkpoint/writer.h"
#include "train/output_scale.h"

static const tn_fit_options DEFAULTS = {.size = sizeof DEFAULTS, .accumulate = 1};

void tn_fit_options_init(tn_fit_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

typedef struct fitting {
    tn_trainer *trainer;
    tn_loader *loader;
    tn_fit_options options;
    int64_t planned_epochs;
    fit_state now;
    checkpoint_writer writer;
    bool resumable; /* It was cancelled between steps, which leaves a state to go on from. */
} fitting;

static tn_status check_options(const tn_fit_options *o) {
    if (o->epochs < 0 || o->steps < 0 || o->patience < 0 || o->validate_every < 0)
        return FAIL(TN_ERROR_ARGUMENT,
                    "epochs, steps, patience and `validate_every` cannot be negative");
    if (o->accumulate < 1)
        return FAIL(TN_ERROR_ARGUMENT, "a step needs at least one batch to accumulate");
    if (!(o->min_delta >= 0))
        return FAIL(TN_ERROR_ARGUMENT, "the least improvement is %g, but must be at least 0",
                    o->min_delta);
    if ((unsigned)o->monitor > TN_MONITOR_ACCURACY)
        return FAIL(TN_ERROR_ARGUMENT, "unknown figure to monitor: %d", o->monitor);
    if (!o->validation &&
        (o->patience || o->restore_best || o->validate_every || o->validate_first))
        return FAIL(TN_ERROR_ARGUMENT,
                    "early stopping, `restore_best` and when to validate all need validation data");
    if (!o->checkpoint && (o->checkpoint_every || o->resume))
        return FAIL(TN_ERROR_ARGUMENT, "`checkpoint_every` and `resume` need a `checkpoint`");
    return TN_OK;
}

static int64_t batches_left(const tn_loader *loader) {
    uint64_t epoch;
    size_t place;
    tn_loader_position(loader, &epoch, &place);
    return (int64_t)(tn_loader_batch_count(loader) - place);
}

/* Takes the TN_END that comes next. */
static tn_status turn_epoch(tn_loader *loader) {
    const tn_batch *none;
    tn_status status = tn_loader_next(loader, &none);
    return status == TN_END ? TN_OK : status;
}

static tn_status plan_run(fitting *f) {
    const tn_fit_options *o = &f->options;
    const tn_trainer_state *state = &f->trainer->state;
    if (!batches_left(f->loader))
        TRY(turn_epoch(f->loader));
    int64_t first = divide_up(batches_left(f->loader), o->accumulate);
    int64_t each = divide_up((int64_t)tn_loader_batch_count(f->loader), o->accumulate);
    if (!each)
        return FAIL(TN_ERROR_MISMATCH, "there is no data to train on");
    if (o->epochs > INT64_MAX / each)
        return FAIL(TN_ERROR_ARGUMENT, "that many epochs have more steps than can be counted");
    int64_t rest = state->run_end - state->step;
    int64_t steps = o->steps ? o->steps : rest > 0 ? rest : first;
    if (o->epochs)
        steps = MIN(first + (o->epochs - 1) * each, o->steps ? o->steps : INT64_MAX);
    f->now.planned_steps = steps;
    f->planned_epochs = 1 + divide_up(MAX(steps - first, 0), each);
    return steps > rest ? tn_trainer_set_run(f->trainer, steps) : TN_OK;
}

static tn_status between_steps(fitting *f, tn_status status) {
    f->resumable = status == TN_CANCELLED;
    return status;
}

static tn_status call_back(fitting *f, tn_fit_event event) {
    if (!f->options.callback)
        return TN_OK;
    const fit_state *now = &f->now;
    const tn_trainer_state *state = &f->trainer->state;
    /* Batches of unreadable photos go missing, and their steps then take another epoch. */
    tn_fit_progress progress = {.event = event,
                                .step = now->result.steps,
                                .steps = now->planned_steps,
                                .epoch = now->result.epochs,
                                .epochs = MAX(f->planned_epochs, now->result.epochs),
                                .loss = now->loss / now->samples,
                                .accuracy = now->accuracy / now->samples,
                                .trainer = state,
                                .validation =
                                    now->validated_step == state->step ? &now->validation : NULL};
    tn_status status = f->options.callback(&progress, f->options.payload);
    return callback_result(status, "the callback");
}

/* One rank's callback stops all. */
static tn_status report(fitting *f, tn_fit_event event) {
    return between_steps(
        f, group_agree(trainer_context(f->trainer), TOPIC_PROGRESS, call_back(f, event)));
}

/* Lower is better. */
static double monitored(const fitting *f, const tn_metrics *metrics) {
    return f->options.monitor == TN_MONITOR_ACCURACY ? -metrics->accuracy : metrics->loss;
}

static tn_status keep_as_best(fitting *f) {
    fit_state *now = &f->now;
    now->result.best = now->validation;
    now->result.best_step = now->validated_step;
    now->failures = 0;
    if (!f->options.restore_best && !f->options.patience)
        return TN_OK;
    tn_snapshot_free(now->best);
    return tn_snapshot_new(&now->best, f->trainer->state.model);
}

static tn_status validate(fitting *f) {
    fit_state *now = &f->now;
    const tn_trainer_state *state = &f->trainer->state;
    if (!f->options.validation || now->validated_step == state->step)
        return TN_OK;
    TRY(between_steps(f, tn_trainer_evaluate(f->trainer, f->options.validation, &now->validation)));
    now->validated_step = state->step;
    trainer_log_metrics(f->trainer, "validation/", &now->validation);
    if (f->options.monitor == TN_MONITOR_ACCURACY && isnan(now->validation.accuracy))
        return FAIL(TN_ERROR_MISMATCH, "the model has no accuracy to monitor; monitor the loss");
    if (state->pruning)
        return TN_OK;
    double to_beat = now->result.best_step < 0 ? INFINITY : monitored(f, &now->result.best);
    double found = monitored(f, &now->validation) + f->options.min_delta;
    if (found < to_beat || (found == to_beat && now->validation.loss < now->result.best.loss))
        return keep_as_best(f);
    now->result.stopped_early = ++now->failures == f->options.patience;
    return TN_OK;
}

/* If any rank gets no batch, all stay where they were. */
static tn_status next_batch(const fitting *f, const tn_batch **batch) {
    uint64_t epoch;
    size_t place;
    tn_loader_position(f->loader, &epoch, &place);
    tn_status own = tn_loader_next(f->loader, batch);
    if (own == TN_END)
        return own;
    tn_status status = group_agree(trainer_context(f->trainer), TOPIC_BATCH, own);
    if (status != TN_OK && own == TN_OK)
        TRY(tn_loader_seek(f->loader, epoch, place));
    return status;
}

/* Runs up to `accumulate` batches forward and backward, and counts them. */
static tn_status gather(fitting *f, int64_t *batches) {
    fit_state *now = &f->now;
    for (*batches = 0; *batches < f->options.accumulate; ++*batches) {
        const tn_batch *batch;
        tn_status status = next_batch(f, &batch);
        now->within_epoch = status != TN_END;
        if (status == TN_END)
            return TN_OK;
        TRY(*batches ? status : between_steps(f, status));
        TRY(tn_trainer_forward(f->trainer, batch, NULL));
        TRY(output_scale_to_targets(f->trainer, batch));
        TRY(tn_trainer_backward(f->trainer));
        const tn_metrics *metrics = &f->trainer->state.batch;
        now->samples += (double)metrics->samples;
        now->loss += (double)metrics->samples * metrics->loss;
        now->accuracy += (double)metrics->samples * metrics->accuracy;
    }
    now->within_epoch = batches_left(f->loader) > 0;
    return now->within_epoch ? TN_OK : turn_epoch(f->loader);
}

static bool has_no_more_steps(const fit_state *now) {
    return now->result.steps == now->planned_steps || now->result.stopped_early;
}

/* Each phase names the next before it reports, so that a cancelled run goes on with that one. */
static tn_status take_step(fitting *f) {
    fit_state *now = &f->now;
    if (!now->within_epoch) {
        now->samples = now->loss = now->accuracy = 0;
        now->result.epochs++;
        now->epoch_is_whole = batches_left(f->loader) == (int64_t)tn_loader_batch_count(f->loader);
    }
    int64_t batches;
    f->trainer->exchange.may_hold = f->options.accumulate > 1;
    tn_status status = gather(f, &batches);
    f->trainer->exchange.may_hold = false;
    TRY(status);
    now->phase = batches ? FIT_VALIDATE : FIT_END_EPOCH;
    if (!batches)
        return TN_OK;
    TRY(tn_trainer_update(f->trainer));
    now->result.steps++;
    return report(f, TN_FIT_STEP);
}

static tn_status validate_if_due(fitting *f) {
    int64_t period = f->options.validate_every;
    bool is_due = period && f->trainer->state.step % period == 0;
    if (is_due)
        TRY(validate(f));
    f->now.phase = FIT_END_EPOCH;
    return is_due ? report(f, TN_FIT_VALIDATION) : TN_OK;
}

static tn_status end_epoch_if_due(fitting *f) {
    fit_state *now = &f->now;
    if (now->within_epoch && !has_no_more_steps(now)) {
        now->phase = FIT_STEP;
        return TN_OK;
    }
    if (now->epoch_is_whole && now->samples == 0)
        return FAIL(TN_ERROR_MISMATCH, "the training data has no samples that can be read");
    if (!f->options.validate_every || has_no_more_steps(now))
        TRY(validate(f));
    tn_metrics means = {0, now->loss / now->samples, now->accuracy / now->samples, NAN, NAN};
    trainer_log_metrics(f->trainer, "epoch/", &means);
    now->phase = FIT_STEP;
    return report(f, TN_FIT_EPOCH);
}

static tn_status run_phases(fitting *f) {
    fit_state *now = &f->now;
    if (f->options.validate_first && !now->result.steps)
        TRY(validate(f));
    while (now->phase != FIT_STEP || !has_no_more_steps(now)) {
        if (now->phase == FIT_STEP)
            TRY(take_step(f));
        if (now->phase == FIT_VALIDATE)
            TRY(validate_if_due(f));
        TRY(end_epoch_if_due(f));
        checkpoint_writer_save_if_due(&f->writer, has_no_more_steps(now));
    }
    return TN_OK;
}

static tn_status run(fitting *f, const tn_fit_options *options) {
    TRY(trainer_check(f->trainer));
    TRY(options_read(&f->options, sizeof f->options, options, "tn_fit_options"));
    TRY(check_options(&f->options));
    TRY(plan_run(f));
    TRY(checkpoint_writer_start(&f->writer));
    tn_status status = run_phases(f);
    if (f->resumable && f->options.checkpoint) {
        TRY(group_agree(trainer_context(f->trainer), TOPIC_FILE,
                        checkpoint_writer_save(&f->writer)));
        return FAIL(status, "cancelled; %s holds the run", f->options.checkpoint);
    }
    TRY(status);
    fit_state *now = &f->now;
    now->result.stopped_early &= now->result.steps < now->planned_steps;
    return now->best ? tn_model_restore(f->trainer->state.model, now->best) : TN_OK;
}

tn_status tn_fit(tn_trainer *trainer, tn_loader *loader, const tn_fit_options *options,
                 tn_fit_result *result) {
    fitting f = {
        .trainer = trainer,
        .loader = loader,
        .options = DEFAULTS,
        .now = {.result = {.best_step = -1, .best = {0, NAN, NAN, NAN, NAN}}, .validated_step = -1},
        .writer = {&f.options, trainer, loader, &f.now}};
    tn_status status = trainer && loader
                           ? run(&f, options)
                           : FAIL(TN_ERROR_ARGUMENT, "tn_fit: `trainer` or `loader` is NULL");
    checkpoint_writer_release(&f.writer);
    tn_snapshot_free(f.now.best);
    if (result)
        *result = f.now.result;
    return status;
}
