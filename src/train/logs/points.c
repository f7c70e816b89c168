/* What a trainer logs, and when. */
#include <math.h>

#include "train/trainer.h"

static bool is_due(const tn_trainer *trainer) {
    int64_t step = trainer->state.step, period = trainer->log_every;
    if (!period)
        period = step <= 10 ? 1 : step <= 1000 ? 10 : 100;
    return trainer->logs.writes && (step % period == 0 || step == trainer->state.run_end);
}

void trainer_log_metrics(tn_trainer *trainer, const char *group, const tn_metrics *metrics) {
    log_writer *w = &trainer->logs;
    int64_t step = trainer->state.step;
    log_writer_scalar(w, step, group, "loss", metrics->loss);
    if (!isnan(metrics->accuracy))
        log_writer_scalar(w, step, group, "accuracy", metrics->accuracy);
    if (!isnan(metrics->mean_absolute_error))
        log_writer_scalar(w, step, group, "mean_absolute_error", metrics->mean_absolute_error);
    log_writer_flush(w);
}

void trainer_log_update(tn_trainer *trainer) {
    if (!is_due(trainer))
        return;
    log_writer *w = &trainer->logs;
    const tn_trainer_state *state = &trainer->state;
    FOR_EACH_VARIABLE (v, &trainer->variables) {
        const parameter *p = v->parameter;
        if (trainer->log_gradients && variable_moves(v))
            log_writer_histogram(w, state->step, "gradients/", p->info.name, p->gradient,
                                 p->info.survivors);
    }
    log_writer_scalar(w, state->step, "", "learning_rate", state->learning_rate);
    log_writer_scalar(w, state->step, "", "gradient_norm", state->gradient_norm);
    if (trainer->gathered.samples)
        trainer_log_metrics(trainer, "", &trainer->gathered);
}

static void log_sparsity(log_writer *w, int64_t step, const parameter *p) {
    size_t zeros = parameter_zeros(p);
    log_writer_scalar(w, step, "sparsity/", p->info.name, (double)zeros / (double)p->info.count);
    log_writer_scalar(w, step, "threshold/", p->info.name, zeros ? pruning_threshold(p) : 0);
}

void trainer_log_weights(tn_trainer *trainer) {
    if (!is_due(trainer))
        return;
    log_writer *w = &trainer->logs;
    int64_t step = trainer->state.step;
    log_writer_scalar(w, step, "", "sparsity", tn_model_sparsity(trainer->state.model));
    FOR_EACH_VARIABLE (v, &trainer->variables) {
        const parameter *p = v->parameter;
        if (parameter_is_prunable(p) && p->info.count)
            log_sparsity(w, step, p);
        if (trainer->log_gradients && parameter_trains(p))
            log_writer_histogram(w, step, "weights/", p->info.name, p->values, p->info.survivors);
    }
    log_writer_flush(w);
}

static tn_status check_tag(const tn_trainer *trainer, const char *tag) {
    TRY(trainer_check(trainer));
    return tag && *tag ? TN_OK : FAIL(TN_ERROR_ARGUMENT, "a point in the logs needs a tag");
}

tn_status tn_trainer_log_scalar(tn_trainer *trainer, const char *tag, double number) {
    TRY(check_tag(trainer, tag));
    log_writer_scalar(&trainer->logs, trainer->state.step, "", tag, number);
    log_writer_flush(&trainer->logs);
    return TN_OK;
}

tn_status tn_trainer_log_histogram(tn_trainer *trainer, const char *tag, const float *values,
                                   size_t count) {
    TRY(check_tag(trainer, tag));
    if (count)
        REQUIRE_ARGUMENT(values);
    log_writer_histogram(&trainer->logs, trainer->state.step, "", tag, values, count);
    log_writer_flush(&trainer->logs);
    return TN_OK;
}
