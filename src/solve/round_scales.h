/* The scales of a weight, by a clip search: each spans the share of its elements' range that leaves
 * the least squared error. */
#ifndef SOLVE_ROUND_SCALES_H
#define SOLVE_ROUND_SCALES_H

#include "model/quantizers.h"

typedef struct scale_search {
    const tn_shape *shape;
    const float *values;     /* All elements, with 0 for the pruned ones. */
    const float *importance; /* Of each one's squared error; NULL if all count alike. */
    bool clips;              /* Else each scale spans the whole range. */
    int threads;
} scale_search;

/* Gives `q` its scales and zero points, which lie in `memory`. */
tn_status search_scales(tn_quantizer *q, const scale_search *search, region *memory);

/* Sets such a quantizer on an initializer, whose elements all count alike. */
tn_status hang_with_searched_scales(tn_model *model, edge *weight, const tn_quantizer *form,
                                    bool clips);

/* All elements of an initializer. Only a pruned one's are copied, into `memory`. */
const float *dense_values(const edge *weight, region *memory);

#endif
