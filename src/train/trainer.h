/* The inside of a tn_trainer. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include <thinnet/trainer.h>

#include "train/exchange.h"
#include "train/logs/log_writer.h"
#include "train/objective.h"
#include "train/optimizer.h"
#include "train/pruner.h"

/* Whatever lasts from one step to the next also belongs in checkpoint/contents.h. */
struct tn_trainer {
    tn_trainer_state state;
    uint64_t revision;       /* The model's. */
    uint32_t network_digest; /* From before any channels were removed. */
    uint64_t seed;
    objective goal;
    optimizer optimizer;
    pruner pruner;
    variables variables;
    bool told_of_overrun;
    bool is_led_by_job; /* A job chose its data, which one that resumes it can choose again. */
    /* What such a job was given, if a solver has changed the weights since. Its sums differ from
     * one processor to the next, so this is what a checkpoint knows the run by. */
    const tn_model *unsolved;

    plan_spec mode;
    plan_cache *plans;
    size_t approved_bytes; /* The largest plan that memory was found to hold. */
    plan *forwarded;       /* Has run forward and not yet backward, or is NULL. */

    bool gradients_wait;     /* For an update. */
    bool gradients_measured; /* Whether their sums and their norm are current. */
    /* In the gradients. At 0, the next backward pass starts afresh. */
    uint64_t gathered_samples, gathered_batches;
    tn_metrics gathered; /* Means over those batches. */

    exchange exchange;

    log_writer logs;
    bool log_gradients;
    int64_t log_every;
};

static inline const tn_context *trainer_context(const tn_trainer *trainer) {
    return trainer->state.model->context;
}

/* Fails for a trainer that has lost its model. */
tn_status trainer_check(const tn_trainer *trainer);
/* Puts a new trainer at `step` of its run, with the automatic rates that it would have found on
 * `origin`, a model with the same parameters. */
tn_status trainer_rejoin(tn_trainer *trainer, int64_t step, const tn_model *origin);
void trainer_drop_plans(tn_trainer *trainer);
/* After the pruner has acted: brings the state, the plans and the revision up to date. */
void trainer_follow_pruner(tn_trainer *trainer);
/* Prunes as the schedule asks for the next step. */
tn_status trainer_advance_pruning(tn_trainer *trainer);
/* Allocates the variable's gradient and optimizer state, unless it has them. */
tn_status trainer_equip(tn_trainer *trainer, variable *v);
/* Updates the gradients' sums and norm. If those are not finite it fails, and drops them. */
tn_status trainer_measure_gradients(tn_trainer *trainer);
void trainer_drop_gradients(tn_trainer *trainer);

/* At the steps that are logged: the first goes before the step's pruning, and the second after. */
void trainer_log_update(tn_trainer *trainer);
void trainer_log_weights(tn_trainer *trainer);
/* At any step. `group` starts each tag. */
void trainer_log_metrics(tn_trainer *trainer, const char *group, const tn_metrics *metrics);

#endif
