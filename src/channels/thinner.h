/* Deciding how many channels each group keeps, and which. */
#ifndef CHANNELS_THINNER_H
#define CHANNELS_THINNER_H

#include <thinnet/prune.h>

#include "channels/channel_map.h"

/* What the options ask of a group. Counts are in the map's channels. */
typedef struct quota {
    const char *spared; /* Why it keeps all, or NULL. */
    size_t step, fewest;
    double target;
    bool pooled; /* It shares its target with the others that are. */
} quota;

typedef struct thinner {
    channel_map map;
    quota *quotas;               /* For each group. */
    double pool_target, highest; /* The second is the highest target in use. */
    tn_loader *calibration;
} thinner;

/* Release it whatever the outcome. */
tn_status thinner_init(thinner *t, tn_model *model, const tn_prune_options *options);
void thinner_release(thinner *t);
/* Fails, with the first reason, if every group is spared. */
tn_status thinner_require_work(const thinner *t);

/* `due` is the sparsity for the highest target; the others keep in proportion. */
bool thinner_is_short(const thinner *t, double due);
/* The share of channels that the groups which are not spared have lost. */
double thinner_sparsity(const thinner *t);

/* Both allocate nothing unless it is short. The second keeps the model's shapes. */
tn_status thinner_remove(thinner *t, double due);
tn_status thinner_mask(thinner *t, double due);

/* Removes the channels that `kept` lacks. Fails, changing nothing, unless that is a state that this
 * thinner could still reach. */
tn_status thinner_restore(thinner *t, const uint8_t *kept);

#endif
