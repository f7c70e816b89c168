/* Structured pruning: decides how many channels each group keeps, and which. */
#ifndef CHANNELS_CHANNEL_PRUNER_H
#define CHANNELS_CHANNEL_PRUNER_H

#include <thinnet/prune.h>

#include "channels/channel_map.h"
#include "solve/sampling.h"

/* What the options ask of a group. Counts are in the map's channels. */
typedef struct quota {
    const char *spared; /* Why it keeps all, or NULL. */
    size_t step, fewest;
    double target;
    bool pooled; /* It shares its target with the others that are. */
} quota;

typedef struct channel_pruner {
    channel_map map;
    quota *quotas;               /* For each group. */
    double pool_target, highest; /* The second is the highest target in use. */
    tn_loader *calibration;
} channel_pruner;

/* Release it whatever the outcome. */
tn_status channel_pruner_init(channel_pruner *t, tn_model *model, const tn_prune_options *options,
                              head_handling heads);
void channel_pruner_release(channel_pruner *t);
/* Fails, with the first reason, if every group is spared. */
tn_status channel_pruner_require_work(const channel_pruner *t);

/* `due` is the sparsity for the highest target; the others keep in proportion. */
bool channel_pruner_is_short(const channel_pruner *t, double due);
/* The share of channels that the groups which are not spared have lost. */
double channel_pruner_sparsity(const channel_pruner *t);

/* These allocate nothing unless more channels are due. The first is a step of a schedule, which
 * takes few samples. The second takes those of `from`, if that has a loader. The third only masks
 * what the second would remove, and so keeps the model's shapes. */
tn_status channel_pruner_remove(channel_pruner *t, double due);
tn_status channel_pruner_solve(channel_pruner *t, double due, const sampling *from);
tn_status channel_pruner_mask(channel_pruner *t, double due);

/* Removes the channels that `kept` lacks. Fails, changing nothing, unless that is a state that this
 * pruner could still reach. */
tn_status channel_pruner_restore(channel_pruner *t, const uint8_t *kept);

#endif
