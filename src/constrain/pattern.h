/* Block and N:M sparsity, as keys for ranking and as the masks that a cutoff then gives. */
#ifndef CONSTRAIN_PATTERN_H
#define CONSTRAIN_PATTERN_H

#include <thinnet/prune.h>

#include "backend/store.h"
#include "constrain/rank.h"

/* A weight as its layer sees it. Taps are the places in a kernel's window. */
typedef struct weight_layout {
    parameter *parameter;
    size_t outputs, taps, inputs;
    uint32_t
        *places; /* [output][tap][input]: the position in the file's layout. NULL: just that. */
} weight_layout;

/* Tiles of one tap each, cut short at a weight's edges. For N:M they are 1 by M. */
typedef struct mask_pattern {
    tn_prune_pattern kind;
    size_t outputs, inputs;
    size_t kept; /* N */
} mask_pattern;

tn_status pattern_read(mask_pattern *out, const tn_prune_options *options);

/* One key for each element, tile after tile. A block's elements share its mean magnitude. Under
 * N:M, the N largest of a tile have the highest key. */
tn_status pattern_write_keys(uint32_t *keys, const mask_pattern *shape, const weight_layout *layout,
                             float scale);
/* The same from a key for each position, which is a magnitude's plus 1, or 0 if it is pruned. */
void pattern_rank(uint32_t *keys, const uint32_t *by_position, const mask_pattern *shape,
                  const weight_layout *layout);
/* Gives the highest key to all of the best block, so that a layer keeps one. */
void pattern_protect_best_block(uint32_t *keys, const mask_pattern *shape,
                                const weight_layout *layout);
/* Gives the highest key to all of each block that starts with it. */
void pattern_protect_blocks(uint32_t *keys, const mask_pattern *shape, const weight_layout *layout);
/* The elements of the blocks that pattern_apply() would keep. */
size_t pattern_count_kept(const uint32_t *keys, const mask_pattern *shape,
                          const weight_layout *layout, cutoff *c);
/* Whether each position passes, by the rule of pattern_apply(). */
void pattern_choose(bool *passes, const uint32_t *keys, const mask_pattern *shape,
                    const weight_layout *layout, cutoff *c);
/* Shrinks the mask to whole blocks that pass the cutoff or have the highest key, or to no fewer
 * than N of M. It overwrites `keys`. */
tn_status pattern_apply(store *s, const mask_pattern *shape, const weight_layout *layout,
                        uint32_t *keys, cutoff *c);

#endif
