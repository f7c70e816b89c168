/* Forward, backward and update. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/group.h"
#include "base/random.h"
#include "collect/pass.h"
#include "graph/dtype.h"
#include "train/budget.h"
#include "train/rate.h"
#include "train/trainer.h"
#include "train/unlike_targets.h"

static bool is_reached(const plan *p, const variable *v) {
    return parameter_trains(v->parameter) && !plan_missing_gradient(p, v->parameter);
}

static tn_status check_reach(tn_trainer *trainer, const plan *p) {
    const tn_model *model = trainer->state.model;
    bool any = false;
    FOR_EACH_VARIABLE (v, &trainer->variables) {
        if (!parameter_trains(v->parameter))
            continue;
        const char *reason = plan_missing_gradient(p, v->parameter);
        if (reason && !v->warned)
            context_log(model->context, TN_LOG_WARNING,
                        "parameter \"%s\" gets no gradient and will not train: %s",
                        v->parameter->info.name, reason);
        v->warned |= reason != NULL;
        any |= !reason;
    }
    if (!any)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s: nothing can train: each parameter is frozen or fixed, or the loss does "
                    "not reach it",
                    model->label);
    return TN_OK;
}

static tn_status check_memory(tn_trainer *trainer, const plan *p, const tn_batch *batch) {
    budget_request request = {.model = trainer->state.model,
                              .plans = trainer->plans,
                              .batch = batch,
                              .plan_bytes = plan_bytes(p),
                              .held_bytes = trainer->approved_bytes};
    size_t element_bytes = (1 + (size_t)trainer->optimizer.state_slots) * sizeof(float);
    FOR_EACH_VARIABLE (v, &trainer->variables)
        if (!v->parameter->gradient && is_reached(p, v))
            request.state_bytes += v->parameter->info.survivors * element_bytes;
    if (request.plan_bytes <= trainer->approved_bytes && !request.state_bytes)
        return TN_OK;
    TRY(budget_check(&request));
    trainer->approved_bytes = MAX(trainer->approved_bytes, request.plan_bytes);
    return TN_OK;
}

tn_status trainer_equip(tn_trainer *trainer, variable *v) {
    if (v->parameter->gradient)
        return TN_OK;
    return store_begin_training(&trainer->state.model->store, v->parameter,
                                trainer->optimizer.state_slots);
}

static uint64_t dropout_key(const tn_trainer *trainer) {
    uint64_t step_key = random_bits(trainer->seed, (uint64_t)trainer->state.step);
    uint64_t key = random_bits(step_key, trainer->gathered_batches);
    int rank = trainer_context(trainer)->ranks.rank;
    return rank ? random_bits(key, (uint64_t)rank) : key;
}

static tn_status get_plan(tn_trainer *trainer, const tn_batch *batch, plan **out) {
    if (!trainer->plans) {
        TRY(objective_settle(&trainer->goal, batch));
        TRY(objective_make_plans(&trainer->goal, trainer->mode, &trainer->plans));
    }
    TRY(plan_cache_get_keyed(out, trainer->plans, batch, dropout_key(trainer)));
    TRY(check_reach(trainer, *out));
    TRY(check_memory(trainer, *out, batch));
    FOR_EACH_VARIABLE (v, &trainer->variables)
        if (!v->parameter->gradient && is_reached(*out, v))
            TRY(trainer_equip(trainer, v));
    return TN_OK;
}

static const char *unsound_tensor(const tn_batch *batch) {
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        const tn_tensor *tensor = tn_batch_tensor(batch, i);
        size_t count = dtype_is_float(tensor->dtype) ? tn_shape_count(&tensor->shape) : 0;
        for (size_t at = 0; at < count; at++)
            if (!isfinite(element_get_real(tensor->dtype, tensor->data, at)))
                return tn_batch_name(batch, i);
    }
    return NULL;
}

/* Adds the step and a hint to the message. `batch` may be NULL. */
static tn_status explain_divergence(const tn_trainer *trainer, const tn_batch *batch) {
    char problem[ERROR_CAPACITY];
    memcpy(problem, tn_last_error(), strlen(tn_last_error()) + 1);
    const char *label = trainer->state.model->label, *unsound = unsound_tensor(batch);
    if (unsound)
        return FAIL(TN_ERROR_NUMERIC,
                    "%s: at step %" PRId64 " %s, as the data has a NaN or an infinity in \"%s\"",
                    label, trainer->state.step, problem, unsound);
    return FAIL(TN_ERROR_NUMERIC, "%s: at step %" PRId64 " %s; %s", label, trainer->state.step,
                problem,
                trainer->state.step ? "lower the learning rate, or clip the gradients"
                                    : "check the data, its preprocessing and the model's weights");
}

static tn_status explained(const tn_trainer *trainer, const tn_batch *batch, tn_status status) {
    return status == TN_ERROR_NUMERIC ? explain_divergence(trainer, batch) : status;
}

static tn_metrics batch_metrics(const tn_trainer *trainer, const tally *result) {
    tn_metrics metrics = result->samples ? tally_metrics(result) : (tn_metrics){0};
    metrics.loss += variables_penalty(&trainer->variables);
    return metrics;
}

static tn_status forward_own_part(tn_trainer *trainer, const tn_batch *batch, plan **p,
                                  tally *result) {
    if (!batch_samples(trainer->state.model, batch))
        return FAIL(TN_ERROR_ARGUMENT, "the batch has no samples");
    TRY(variables_check_values(&trainer->variables));
    TRY(get_plan(trainer, batch, p));
    TRY(plan_forward(*p, batch, dropout_key(trainer)));
    TRY(objective_compute(&trainer->goal, *p, batch, true, result));
    unlike_targets_even_gradient(trainer, *p);
    trainer->state.batch = batch_metrics(trainer, result);
    if (!isfinite((float)trainer->state.batch.loss))
        return FAIL(TN_ERROR_NUMERIC, "the loss is %s",
                    isnan(trainer->state.batch.loss) ? "NaN" : "infinite, on its way to NaN");
    return TN_OK;
}

static tn_status run_forward(tn_trainer *trainer, const tn_batch *batch) {
    bool is_shared = trainer_context(trainer)->group;
    if (is_shared)
        TRY(exchange_align(&trainer->exchange, trainer->state.model, trainer->state.step));
    plan *p = NULL;
    tally result = {0};
    tn_status status = explained(trainer, batch, forward_own_part(trainer, batch, &p, &result));
    if (is_shared)
        status = exchange_tallies(&trainer->exchange, status, &trainer->goal, p, &result);
    TRY(status);
    if (is_shared)
        trainer->state.batch = batch_metrics(trainer, &result);
    trainer->forwarded = p;
    return TN_OK;
}

/* Keeps the mean over the step's batches, for the logs. */
static void gather_metrics(tn_trainer *trainer) {
    tn_metrics *mean = &trainer->gathered;
    const tn_metrics *batch = &trainer->state.batch;
    if (trainer->gathered_batches == 1)
        *mean = *batch;
    double share = (double)batch->samples / (double)MAX(trainer->gathered_samples, 1);
    mean->loss += share * (batch->loss - mean->loss);
    mean->accuracy += share * (batch->accuracy - mean->accuracy);
    mean->mean_absolute_error += share * (batch->mean_absolute_error - mean->mean_absolute_error);
}

static tn_status prepare_gradients(tn_trainer *trainer, const plan *p) {
    variables *all = &trainer->variables;
    uint64_t before = trainer->gathered_samples;
    FOR_EACH_VARIABLE (v, all) {
        bool reached = is_reached(p, v);
        if (reached)
            TRY(trainer_equip(trainer, v));
        if (reached && before && !v->has_gradient)
            memset(v->parameter->gradient, 0, v->parameter->info.survivors * sizeof(float));
        v->has_gradient = reached;
    }
    return before ? variables_save_gradients(all) : TN_OK;
}

static tn_status gather_gradients(tn_trainer *trainer, plan *p) {
    variables *all = &trainer->variables;
    uint64_t before = trainer->gathered_samples;
    tn_status status = prepare_gradients(trainer, p);
    exchange *x = &trainer->exchange;
    if (!trainer_context(trainer)->group)
        TRY(status == TN_OK ? plan_backward(p) : status);
    else if (x->holds || (x->may_hold && !before))
        TRY(exchange_hold_backward(x, status, all, p));
    else
        TRY(exchange_backward(x, status, all, p));
    trainer->gathered_samples += trainer->state.batch.samples;
    trainer->gathered_batches++;
    gather_metrics(trainer);
    if (before)
        variables_blend_gradients(all, (double)before / (double)trainer->gathered_samples);
    trainer->gradients_wait = true;
    trainer->gradients_measured = false;
    if (x->holds) /* Each rank then has gradients of its own to find fault with. */
        return group_agree(trainer_context(trainer), TOPIC_BACKWARD,
                           trainer_measure_gradients(trainer));
    return trainer_measure_gradients(trainer);
}

static tn_status complete_gradients(tn_trainer *trainer) {
    if (trainer->exchange.holds) {
        trainer->gradients_measured = false;
        TRY(exchange_held(&trainer->exchange, &trainer->variables));
    }
    return trainer_measure_gradients(trainer);
}

/* A Relu can turn NaN into 0 and so hide it from the loss, but not from the gradients. Statistics
 * therefore wait for those. */
static tn_status run_backward(tn_trainer *trainer, bool move_statistics) {
    plan *p = trainer->forwarded;
    trainer->forwarded = NULL;
    if (!p)
        return FAIL(TN_ERROR_ARGUMENT, "each backward pass needs a forward pass before it");
    if (!plan_is_current(p))
        return FAIL(TN_ERROR_ARGUMENT,
                    "masks or frozen parameters changed after the forward pass; run it again");
    tn_status status = gather_gradients(trainer, p);
    if (status != TN_OK) {
        trainer_drop_gradients(trainer);
        return status;
    }
    if (!move_statistics)
        return TN_OK;
    return trainer_context(trainer)->group
               ? exchange_statistics(&trainer->exchange, &trainer->variables, p)
               : plan_update_statistics(p);
}

static tn_status find_rate_factor(tn_trainer *trainer, double *factor) {
    const tn_trainer_state *state = &trainer->state;
    int64_t length = state->run_end < 0 ? -1 : state->run_end - state->run_begin;
    TRY(rate_factor(&trainer->optimizer.options, state->step - state->run_begin, length, factor));
    if (length >= 0 && state->step >= state->run_end && *factor < 0.1 &&
        !trainer->told_of_overrun) {
        context_log(state->model->context, TN_LOG_WARNING,
                    "the run was to end at step %" PRId64
                    " and its learning rate has decayed; tn_trainer_set_run() starts another",
                    state->run_end);
        trainer->told_of_overrun = true;
    }
    return TN_OK;
}

static tn_status run_update(tn_trainer *trainer) {
    tn_trainer_state *state = &trainer->state;
    if (!trainer->gradients_wait)
        return FAIL(TN_ERROR_ARGUMENT, "each update needs a backward pass before it");
    double factor;
    TRY(find_rate_factor(trainer, &factor));
    TRY(complete_gradients(trainer));
    TRY(variables_check_values(&trainer->variables));
    trainer->forwarded = NULL;
    trainer->gradients_wait = false;
    trainer->gathered_samples = trainer->gathered_batches = 0;
    TRY(unlike_targets_update(trainer, factor));
    TRY(variables_check_values(&trainer->variables));
    state->step++;
    trainer_log_update(trainer);
    trainer->gathered.samples = 0;
    tn_status status = trainer_advance_pruning(trainer);
    trainer_log_weights(trainer);
    return status;
}

tn_status tn_trainer_forward(tn_trainer *trainer, const tn_batch *batch, double *loss) {
    TRY(trainer_check(trainer));
    REQUIRE_ARGUMENT(batch);
    trainer->forwarded = NULL;
    TRY(trainer_advance_pruning(trainer));
    TRY(run_forward(trainer, batch));
    if (loss)
        *loss = trainer->state.batch.loss;
    return TN_OK;
}

tn_status tn_trainer_backward(tn_trainer *trainer) {
    TRY(trainer_check(trainer));
    return explained(trainer, NULL, run_backward(trainer, true));
}

tn_status tn_trainer_update(tn_trainer *trainer) {
    TRY(trainer_check(trainer));
    return explained(trainer, NULL, run_update(trainer));
}

tn_status tn_trainer_step(tn_trainer *trainer, const tn_batch *batch, double *loss) {
    TRY(tn_trainer_forward(trainer, batch, loss));
    TRY(explained(trainer, batch, run_backward(trainer, true)));
    return tn_trainer_update(trainer);
}

typedef struct accumulation {
    tn_trainer *trainer;
    double loss;
} accumulation;

static tn_status accumulate_batch(sample_pass *pass, void *payload) {
    accumulation *sum = payload;
    tn_trainer *trainer = sum->trainer;
    TRY(run_forward(trainer, pass->batch));
    sum->loss += trainer->state.batch.loss * (double)trainer->state.batch.samples;
    return explained(trainer, pass->batch, run_backward(trainer, false));
}

tn_status tn_trainer_accumulate(tn_trainer *trainer, tn_loader *loader, double *loss) {
    TRY(trainer_check(trainer));
    REQUIRE_ARGUMENT(loader);
    trainer->forwarded = NULL;
    trainer_drop_gradients(trainer);
    accumulation sum = {.trainer = trainer};
    trainer->exchange.may_hold = true;
    sample_pass pass = {trainer->state.model, loader, .own_part = true};
    tn_status status = pass_run(&pass, accumulate_batch, &sum);
    trainer->exchange.may_hold = false;
    if (status == TN_OK)
        status = complete_gradients(trainer);
    if (status != TN_OK)
        trainer_drop_gradients(trainer);
    else if (loss)
        *loss = sum.loss / (double)trainer->gathered_samples;
    trainer->gathered_samples = trainer->gathered_batches = 0;
    return status;
}
