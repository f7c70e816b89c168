/* A model's channels and heads, ranked once for every budget. A search reads what each count would
 * cost and save, and then has as many clones narrowed as it wants to check. */
#ifndef CHANNELS_CHANNEL_RANKING_H
#define CHANNELS_CHANNEL_RANKING_H

#include <thinnet/prune.h>

#include "channels/importance.h"
#include "channels/narrowing.h"
#include "model/runtime_layers.h"

/* Counts are of units: channels, heads, or places in the groups of a convolution. */
typedef struct ranked_group {
    const char *name;
    bool is_heads;
    size_t count;
    size_t width; /* The channels of one unit. */
    /* It can keep `count`, and any smaller multiple of `step` from `fewest` on. If it cannot shrink
     * `fewest` is `count`. */
    size_t step, fewest;
    /* At [k], from `fewest` to `count`: that of keeping k, after the refit. It never rises with k,
     * and is in the units of sensitivity.h. */
    const double *distortions;
} ranked_group;

typedef struct channel_ranking {
    size_t group_count;
    const ranked_group *groups;
    /* For the narrowed_*() calls, which take the measured model's edges and a count for each group.
     * `sizes.savings` has the multiply-adds of one unit of each. */
    narrowing sizes;
} channel_ranking;

/* For the model that was measured, with COVARIANCES and at least the layers that read channels. Of
 * the options, which may be NULL, only the patterns, `channel_multiple` and `input_shape` matter.
 * The model and `measured` must outlive it, unchanged. It reports progress as `measured` does. */
tn_status channel_ranking_new(channel_ranking **out, statistics *measured, const sensitivity *rows,
                              const tn_prune_options *options);
void channel_ranking_free(channel_ranking *r);

/* The next smaller count that the group can keep, or 0. */
static inline size_t next_count_below(const ranked_group *group, size_t count) {
    return count > group->fewest ? (count - 1) / group->step * group->step : 0;
}

/* Narrows what runtime_sizes_of() gave for one of the measured model's nodes. */
void channel_ranking_narrow(const channel_ranking *r, const size_t *counts, const node *n,
                            runtime_sizes *sizes);

/* Leaves a clone of the measured model with the best `counts[i]` units of each group, and refits
 * the layers that read them. But for group norms, that runs no samples while all covariances fit
 * in memory. */
tn_status channel_ranking_apply(const channel_ranking *r, tn_model *clone, const size_t *counts);

#endif
