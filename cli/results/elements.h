/* Reads and draws at random the elements of a tensor of any type. */
#ifndef CLI_RESULTS_ELEMENTS_H
#define CLI_RESULTS_ELEMENTS_H

#include "system/outcome.h"

double element_at(const tn_tensor *tensor, size_t index);

/* A tensor whose data the caller frees. Floats are drawn from (-1, 1), and integers from
 * [0, limit), or are all 1 if `limit` is 0. `state` is the seed, and moves on. */
tn_tensor elements_draw(tn_dtype dtype, const tn_shape *shape, uint64_t limit, uint64_t *state);

#endif
