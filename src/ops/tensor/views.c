/* Operators that only add, drop or merge axes. */
#include <inttypes.h>

#include "ops/movement.h"
#include "ops/tensor/operands.h"

static void lower_identity(builder *b, lowering *op) {
    (void)b;
    op->out[0] = op->in[0];
}

static void lower_flatten(builder *b, lowering *op) {
    const tn_shape *shape = &op->in[0]->shape;
    int64_t asked = node_int(op->node, "axis", 1);
    int axis = asked == shape->rank ? shape->rank : lower_axis(b, asked, shape->rank);
    op->out[0] = build_reshape(
        b, op->in[0],
        &SHAPE(shape_product(shape, 0, axis), shape_product(shape, axis, shape->rank)));
}

static void lower_squeeze(builder *b, lowering *op) {
    const tn_shape *shape = &op->in[0]->shape;
    unsigned named = lower_axes(b, op->in[1], shape->rank).bits, single = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        REQUIRE(b, shape->dims[axis] == 1 || !(named >> axis & 1),
                "drops axis %d, whose size is %" PRId64 " and not 1", axis, shape->dims[axis]);
        single |= (unsigned)(shape->dims[axis] == 1) << axis;
    }
    op->out[0] = build_squeeze(b, op->in[0], named ? named : single);
}

static void lower_unsqueeze(builder *b, lowering *op) {
    const tn_shape *from = &op->in[0]->shape;
    size_t rank = (size_t)from->rank + value_count(op->in[1]);
    SUPPORT(b, rank <= TN_MAX_RANK, "gives a tensor of %zu axes; the limit is %d", rank,
            TN_MAX_RANK);
    tn_shape shape = {.rank = (int)rank};
    unsigned added = lower_axes(b, op->in[1], shape.rank).bits;
    for (int axis = 0, next = 0; axis < shape.rank; axis++)
        shape.dims[axis] = added >> axis & 1 ? 1 : from->dims[next++];
    op->out[0] = build_reshape(b, op->in[0], &shape);
}

const op_def op_identity = {"Identity", 1, 1, lower_identity,
                            .flags = OPERATOR_RESHAPES | OPERATOR_COPIES};
const op_def op_flatten = {"Flatten", 1, 1, lower_flatten, .flags = OPERATOR_RESHAPES};
const op_def op_squeeze = {
    .name = "Squeeze",
    .fewest_inputs = 1,
    .most_inputs = 2,
    .lower = lower_squeeze,
    .flags = OPERATOR_RESHAPES,
};
const op_def op_unsqueeze = {
    .name = "Unsqueeze",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_unsqueeze,
    .flags = OPERATOR_RESHAPES,
};
