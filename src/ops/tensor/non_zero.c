/* NonZero and Compress, whose sizes depend on how many elements are not zero. */
#include <string.h>

#include "graph/dtype.h"
#include "ir/elements.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/tensor/gather.h"

static void coordinates_infer(builder *b, instruction *self) {
    int64_t count = *(const int64_t *)self->params;
    build_output(b, self, TN_INT64, &SHAPE(self->inputs[0]->shape.rank, count));
}

static tn_status coordinates_reference(const kernel_call *call) {
    const tn_shape *shape = &call->in->shape;
    const uint8_t *chosen = call->in->data;
    int64_t *y = memset(call->out->data, 0, tensor_bytes(call->out));
    int64_t count = *(const int64_t *)call->params, size = (int64_t)tn_shape_count(shape);
    for (int64_t i = 0, found = 0; i < size && found < count; i++) {
        if (!chosen[i])
            continue;
        int64_t rest = i;
        for (int axis = shape->rank - 1; axis >= 0; rest /= shape->dims[axis--])
            y[axis * count + found] = rest % shape->dims[axis];
        found++;
    }
    return TN_OK;
}

/* (bool x) -> int64 [rank, count], for the first `count` that are true. That is its parameter. */
static const primitive prim_coordinates = {.name = "coordinates",
                                           .params_size = sizeof(int64_t),
                                           .infer = coordinates_infer,
                                           .reference = coordinates_reference};

static value *build_non_zero(builder *b, value *x) {
    value *chosen = build_cast(b, x, TN_BOOL);
    value *sum = build_reduce(b, REDUCE_SUM, build_cast(b, build_flatten(b, chosen), TN_INT64), 1);
    int64_t count = build_count(b, sum, "number of elements", (int64_t)value_count(x));
    return EMIT(b, &prim_coordinates, &count, chosen);
}

/* A single number counts as a vector, as in ONNX Runtime. */
static void lower_non_zero(builder *b, lowering *op) {
    op->out[0] = build_non_zero(b, build_raise_rank(b, op->in[0], 1));
}

static void lower_compress(builder *b, lowering *op) {
    value *x = op->in[0], *condition = op->in[1];
    REQUIRE(b, condition->shape.rank == 1, "has a condition of shape %s, which is not a vector",
            shape_text(&condition->shape).text);
    if (!node_attribute(op->node, "axis", ATTRIBUTE_INT))
        x = build_flatten(b, x);
    int axis = lower_axis(b, node_int(op->node, "axis", 0), x->shape.rank);
    condition =
        build_narrow(b, condition, 0, 0, MIN(condition->shape.dims[0], x->shape.dims[axis]));
    op->out[0] = build_gather(b, x, build_flatten(b, build_non_zero(b, condition)), axis);
}

const op_def op_non_zero = {"NonZero", 1, 1, lower_non_zero, .roles = {ROLE_SETTING}};
const op_def op_compress = {"Compress", 2, 2, lower_compress};
