#include "train/trainer.h"

#include <inttypes.h>

#include "base/group.h"
#include "base/memory.h"
#include "base/options.h"
#include "train/description.h"
#include "train/rate.h"

static const tn_trainer_options DEFAULTS = {.size = sizeof DEFAULTS, .dropout = true};

void tn_trainer_options_init(tn_trainer_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static void end_training(store *s) {
    for (size_t i = 0; i < s->count; i++)
        store_end_training(s, s->items[i]);
}

static tn_status set_up(tn_trainer *trainer, tn_model *model, const tn_trainer_options *options) {
    *trainer = (tn_trainer){.state = {.model = model,
                                      .run_end = options->steps ? options->steps : -1,
                                      .batch = tally_metrics(&(tally){0})},
                            .revision = model->revision,
                            .network_digest = digest_network(model),
                            .seed = options->seed,
                            .mode = {.training = true,
                                     .dropout = options->dropout,
                                     .fixed_statistics = options->freeze_statistics},
                            .log_gradients = options->log_gradients,
                            .log_every = options->log_every};
    if (options->steps < 0)
        return FAIL(TN_ERROR_ARGUMENT, "a run cannot have %" PRId64 " steps", options->steps);
    if (options->log_every < 0)
        return FAIL(TN_ERROR_ARGUMENT, "`log_every` cannot be negative");
    if (!options->log_dir && (options->log_gradients || options->log_every))
        return FAIL(TN_ERROR_ARGUMENT, "`log_gradients` and `log_every` need a `log_dir`");
    TRY(optimizer_init(&trainer->optimizer, options->optimizer));
    TRY(objective_init(&trainer->goal, model, options->loss));
    TRY(variables_init(&trainer->variables, model));
    bool logs = options->log_dir && group_leads(model->context);
    return logs ? log_writer_open(&trainer->logs, model->context, options->log_dir) : TN_OK;
}

tn_status tn_trainer_new(tn_trainer **out, tn_model *model, const tn_trainer_options *options) {
    REQUIRE_ARGUMENT(out);
    REQUIRE_ARGUMENT(model);
    *out = NULL;
    tn_trainer_options full = DEFAULTS;
    TRY(options_read(&full, sizeof full, options, "tn_trainer_options"));
    tn_trainer *trainer = mem_alloc(1, sizeof *trainer);
    if (!trainer)
        return TN_ERROR_MEMORY;
    tn_status status = set_up(trainer, model, &full);
    if (status != TN_OK) {
        tn_trainer_free(trainer);
        return status;
    }
    end_training(&model->store);
    model->trainer = *out = trainer;
    return TN_OK;
}

void tn_trainer_free(tn_trainer *trainer) {
    if (!trainer)
        return;
    tn_model *model = trainer->state.model;
    if (model->trainer == trainer) {
        end_training(&model->store);
        model->trainer = NULL;
    }
    plan_cache_free(trainer->plans);
    log_writer_close(&trainer->logs);
    exchange_release(&trainer->exchange);
    variables_release(&trainer->variables);
    pruner_release(&trainer->pruner);
    objective_release(&trainer->goal);
    mem_free(trainer);
}

tn_status trainer_check(const tn_trainer *trainer) {
    if (!trainer)
        return FAIL(TN_ERROR_ARGUMENT, "`trainer` is NULL");
    const tn_model *model = trainer->state.model;
    if (model->revision != trainer->revision)
        return FAIL(TN_ERROR_ARGUMENT,
                    "%s: its graph was edited after this trainer was made; make a new trainer",
                    model->label);
    if (model->trainer != trainer)
        return FAIL(TN_ERROR_ARGUMENT, "%s: a newer trainer has taken it over from this one",
                    model->label);
    return TN_OK;
}

const tn_trainer_state *tn_trainer_get_state(const tn_trainer *trainer) {
    return trainer ? &trainer->state : NULL;
}

void trainer_drop_plans(tn_trainer *trainer) {
    plan_cache_free(trainer->plans);
    trainer->plans = NULL;
    trainer->forwarded = NULL;
    trainer->approved_bytes = 0;
}

tn_status tn_trainer_add_loss(tn_trainer *trainer, const tn_loss_options *options) {
    TRY(trainer_check(trainer));
    TRY(objective_add(&trainer->goal, options));
    trainer_drop_plans(trainer);
    return TN_OK;
}

void trainer_follow_pruner(tn_trainer *trainer) {
    if (trainer->revision != trainer->state.model->revision) /* Channels were removed. */
        trainer_drop_plans(trainer);
    trainer->revision = trainer->state.model->revision;
    trainer->state.sparsity = pruner_sparsity(&trainer->pruner);
    trainer->state.pruning = pruner_is_short(&trainer->pruner);
    if (trainer->pruner.model)
        trainer->state.model->unmet_sparsity =
            trainer->state.pruning ? trainer->pruner.options.sparsity : 0;
}

tn_status trainer_advance_pruning(tn_trainer *trainer) {
    tn_status status = pruner_advance(&trainer->pruner, trainer->state.step);
    trainer_follow_pruner(trainer);
    return status;
}

tn_status tn_trainer_prune(tn_trainer *trainer, const tn_prune_options *options) {
    TRY(trainer_check(trainer));
    const tn_trainer_state *state = &trainer->state;
    pruner next;
    TRY(pruner_init(&next, state->model, options));
    /* After a run has ended, the schedule is meant for the next one. */
    tn_status status =
        pruner_fit(&next, state->step, state->run_end > state->step ? state->run_end : -1);
    if (status != TN_OK) {
        pruner_release(&next);
        return status;
    }
    pruner_release(&trainer->pruner);
    trainer->pruner = next;
    trainer_follow_pruner(trainer);
    return TN_OK;
}

tn_status tn_trainer_set_run(tn_trainer *trainer, int64_t steps) {
    TRY(trainer_check(trainer));
    tn_trainer_state *state = &trainer->state;
    if (steps < 1 || steps > INT64_MAX - state->step)
        return FAIL(TN_ERROR_ARGUMENT, "a run cannot have %" PRId64 " steps", steps);
    TRY(pruner_fit(&trainer->pruner, state->step, state->step + steps));
    state->run_begin = state->step;
    state->run_end = state->step + steps;
    trainer->told_of_overrun = false;
    return TN_OK;
}

static tn_status borrow_survey(variables *own, variables *other) {
    TRY(variables_check_values(other));
    rate_survey_ahead(other);
    for (size_t i = 0; i < own->count && i < other->count; i++) {
        own->items[i].surveyed = other->items[i].surveyed;
        own->items[i].scale = other->items[i].scale;
        own->items[i].fresh = other->items[i].fresh;
    }
    return TN_OK;
}

tn_status trainer_rejoin(tn_trainer *trainer, int64_t step, const tn_model *origin) {
    trainer->state.step = step;
    variables other;
    tn_status status = variables_init(&other, (tn_model *)origin);
    if (status == TN_OK)
        status = borrow_survey(&trainer->variables, &other);
    variables_release(&other);
    return status;
}

tn_status tn_trainer_reset_optimizer(tn_trainer *trainer) {
    TRY(trainer_check(trainer));
    trainer_drop_gradients(trainer);
    end_training(&trainer->state.model->store);
    FOR_EACH_VARIABLE (v, &trainer->variables) {
        v->updates = 0;
        v->surveyed = false;
    }
    return TN_OK;
}

tn_status tn_trainer_set_optimizer(tn_trainer *trainer, const tn_optimizer_options *options) {
    TRY(trainer_check(trainer));
    TRY(optimizer_init(&trainer->optimizer, options));
    return tn_trainer_reset_optimizer(trainer);
}

tn_status tn_trainer_evaluate(tn_trainer *trainer, tn_loader *loader, tn_metrics *metrics) {
    TRY(trainer_check(trainer));
    REQUIRE_ARGUMENT(loader);
    REQUIRE_ARGUMENT(metrics);
    /* Only a step's memory was stated and checked, so scoring must not come on top of it. */
    if (trainer->plans && !trainer->forwarded)
        plan_cache_release_arena(trainer->plans);
    return objective_evaluate(&trainer->goal, loader, metrics);
}
