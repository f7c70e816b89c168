/* Magnitude pruning: masks that keep the largest weights, of each tensor or of all together. */
#ifndef CONSTRAIN_MAGNITUDE_H
#define CONSTRAIN_MAGNITUDE_H

#include "constrain/selection.h"

/* The most of `count` elements that may survive if the share of zeros is to reach `sparsity`. */
size_t survivors_allowed(size_t count, double sparsity);
/* What a tensor keeps whatever the threshold, so that no layer is erased. */
size_t least_survivors(const parameter *p, double sparsity);

/* Counts the zeros of all the tensors together, whatever their pattern. */
bool magnitude_is_pruned(const selection *chosen, double sparsity);

/* Shrinks masks until they reach `sparsity` in the selection's pattern, or come as near as leaves
 * each tensor some weights. Unstructured, it allocates nothing if they do already. If a global
 * threshold on plain magnitudes would have starved a tensor, `starved` gets it, and else NULL. */
tn_status magnitude_prune(store *s, const selection *chosen, double sparsity, tn_prune_scope scope,
                          const parameter **starved);

#endif
