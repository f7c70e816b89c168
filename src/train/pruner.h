/* A pruning schedule at work on a model. All that it remembers of a run is in the masks, or in
 * which channels are kept. */
#ifndef TRAIN_PRUNER_H
#define TRAIN_PRUNER_H

#include "channels/channel_pruner.h"
#include "constrain/schedule.h"
#include "constrain/selection.h"
#include "model/model.h"
#include "solve/sampling.h"

/* A zeroed pruner has no schedule and does nothing. */
typedef struct pruner {
    tn_model *model;
    tn_prune_options options; /* Without its lists, and with the highest target as `sparsity`. */
    selection chosen;         /* Empty for channels. */
    double *targets;          /* Of each chosen tensor. */
    size_t pooled;            /* The first so many of them share one threshold. */
    /* The selection that a checkpoint may have instead: with embeddings, or for channels without
     * heads. NULL if that is the same. */
    struct pruner *other;
    channel_pruner channels;
    sampling samples; /* For the solver. Its loader may be NULL. */
    /* Blocks and N:M take long to verify: the masks of this version are known to meet `applied`. */
    double applied;
    uint64_t applied_version;
    bool fitted; /* Whether `schedule` is known. */
    sparsity_schedule schedule;
    int64_t due_step; /* The pruning step that `due` is for, or -1. */
    double due;
    bool told_of_starving, told_of_shortfall;
} pruner;

tn_status pruner_init(pruner *p, tn_model *model, const tn_prune_options *options);
void pruner_release(pruner *p);
/* Exchanges the selection with that of `other`. On the way back it fails only if channels have gone
 * meanwhile. */
tn_status pruner_toggle_selection(pruner *p);

/* Prunes until the highest target is `due`: by the solver if there are samples, else by magnitude.
 * A schedule makes its first cut so, and the later ones by magnitude. */
tn_status pruner_solve(pruner *p, double due);
/* tn_model_prune(). `from`, unless it is NULL, stands in for the options' `calibration`. */
tn_status prune_at_once(tn_model *model, const tn_prune_options *options, const sampling *from);

/* Fits what is left of the schedule to a run. `run_end` is -1 if it is unknown. */
tn_status pruner_fit(pruner *p, int64_t now, int64_t run_end);
/* Prunes to what the schedule asks at `step`, if the model falls short of that. Removing channels
 * changes the model's revision, but leaves its parameters and its tensors' edges in place. */
tn_status pruner_advance(pruner *p, int64_t step);
bool pruner_is_short(const pruner *p);
/* The share of the selected weights, or channels, that is gone. */
double pruner_sparsity(const pruner *p);

/* The least magnitude that is not zero, or 0 if there is none. */
float pruning_threshold(const parameter *p);

#endif
