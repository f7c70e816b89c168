/* Running a static export at another batch size than it was exported with.
 *
 * Each of these sees a node twice: `op` about to be lowered for the given batch, and `declared` as
 * it was lowered for the file's own. Where an input's shape differs between the two lies the batch,
 * and the constants that had it baked in are replaced in `op`. These are guesses, which
 * plan/fixed_batch.c checks. */
#ifndef OPS_REBATCH_H
#define OPS_REBATCH_H

#include "ops/operator.h"

/* For operators with no rule of their own: a constant repeated for each sample is kept once. */
void rebatch_broadcast(builder *b, lowering *op, const lowering *declared);
void rebatch_concat(builder *b, lowering *op, const lowering *declared);
void rebatch_mat_mul(builder *b, lowering *op, const lowering *declared);
void rebatch_reshape(builder *b, lowering *op, const lowering *declared);
/* Where the last input lists the output's sizes, and the batch keeps its place from the right. */
void rebatch_sizes(builder *b, lowering *op, const lowering *declared);

/* Whether `v` is known to be the same at each index of the axis. */
bool repeats_along(const value *v, int axis);

#endif
