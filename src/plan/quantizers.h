/* The part of lowering that turns quantizers into primitives. */
#ifndef PLAN_QUANTIZERS_H
#define PLAN_QUANTIZERS_H

#include "constrain/quantizer.h"
#include "ops/operator.h"

typedef struct lowered_quantizer {
    value *input, *scale;
    value *rounded; /* Of a dynamic one: what node_is_dynamic_layer() reads. */
} lowered_quantizer;

/* `x` is the edge's value, or the survivors of a pruned parameter. `width` and `zero` are those of
 * a learned range, and NULL where the quantizer has no such parameter. */
value *lower_quantizer(builder *b, lowered_quantizer *out, const edge *e, value *x, value *width,
                       value *zero);

/* `x` as DynamicQuantizeLinear rounds it, but with a range for each index of the middle axis of
 * `parts`, a shape of three axes that holds its elements. */
value *lower_dynamic_quantizer(builder *b, const edge *e, value *x, const tn_shape *parts);

/* If the node adds the bias of an integer layer, rounds that as its int32 form will be.
 * `quantizers` goes by edge index. */
void round_integer_bias(builder *b, lowering *op, const lowered_quantizer *quantizers);

#endif
