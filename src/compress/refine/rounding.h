/* AdaRound for one layer. */
#ifndef COMPRESS_REFINE_ROUNDING_H
#define COMPRESS_REFINE_ROUNDING_H

#include "compress/refine/patch_product.h"

typedef struct rounding_problem {
    const weight_layer *layer;
    clamp activation; /* Right after the bias. */
    /* The layer should make of `patches` what its float weights make of `float_patches`. The two
     * may be one array. */
    float *patches, *float_patches;
    size_t count;
} rounding_problem;

/* Writes each survivor's new value, on the quantizer's grid, and reports progress. `key` draws the
 * batches. On failure `rounded` is as it was. */
tn_status rounding_solve(const rounding_problem *problem, const tn_quantizer *q,
                         const refinement *r, uint64_t key, parameter *rounded);

#endif
