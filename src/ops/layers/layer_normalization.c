/* LayerNormalization, and the operators that are one over other sets of elements. */
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/layers/norm.h"
#include "ops/movement.h"
#include "ops/operator.h"
#include "ops/reduce.h"

static value *filled(builder *b, int64_t count, float number) {
    return build_expand(b, build_scalar(b, TN_FLOAT32, number), &SHAPE(count));
}

/* Normalizes each row of `x` seen in the shape `rows`. Scale and shift may be NULL. */
static instruction *normalize_rows(builder *b, const lowering *op, const tn_shape *rows,
                                   value *scale, value *shift) {
    for (int i = 0; i < op->input_count; i++)
        lower_require_float(b, op->in[i]);
    int64_t length = shape_last(rows);
    norm_params p = {.epsilon = node_float(op->node, "epsilon", 1e-5f), .clamp = NO_CLAMP};
    value *x = build_reshape(b, op->in[0], rows);
    scale = scale ? build_reshape(b, scale, &SHAPE(length)) : filled(b, length, 1);
    shift = shift ? build_reshape(b, shift, &SHAPE(length)) : filled(b, length, 0);
    return EMIT_ALL(b, &prim_layer_norm, &p, x, scale, shift);
}

static value *scale_and_shift(builder *b, value *x, value *scale, value *shift) {
    value *y = build_binary(b, BINARY_MUL, x, scale);
    y = shift ? build_binary(b, BINARY_ADD, y, shift) : y;
    REQUIRE(b, shape_equal(&y->shape, &x->shape), "has a scale or bias larger than its input");
    return y;
}

/* Whether the operand has one value for each element of the axes from `axis` on. */
static bool spans_row(const value *operand, const tn_shape *x, int axis) {
    tn_shape row = *x, both;
    for (int i = 0; i < axis; i++)
        row.dims[i] = 1;
    return !operand || (value_count(operand) == tn_shape_count(&row) &&
                        shape_broadcast(&operand->shape, &row, &both) && shape_equal(&both, &row));
}

static void lower_layer_normalization(builder *b, lowering *op) {
    const tn_shape *shape = &op->in[0]->shape;
    int axis = lower_axis(b, node_int(op->node, "axis", -1), shape->rank);
    tn_shape rows = *shape, statistics = *shape;
    rows.rank = axis + 1;
    rows.dims[axis] = shape_product(shape, axis, shape->rank);
    for (int i = axis; i < shape->rank; i++)
        statistics.dims[i] = 1;

    bool fused = spans_row(op->in[1], shape, axis) && spans_row(op->in[2], shape, axis);
    instruction *norm =
        normalize_rows(b, op, &rows, fused ? op->in[1] : NULL, fused ? op->in[2] : NULL);
    value *y = build_reshape(b, norm->outputs[0], shape);
    op->out[0] = fused ? y : scale_and_shift(b, y, op->in[1], op->in[2]);
    if (op->needed[1])
        op->out[1] = build_reshape(b, norm->outputs[1], &statistics);
    if (op->needed[2]) {
        float epsilon = ((const norm_params *)norm->params)->epsilon;
        value *deviation =
            build_unary(b, UNARY_SQRT, build_with_number(b, BINARY_ADD, norm->outputs[2], epsilon));
        op->out[2] = build_reshape(b, build_unary(b, UNARY_RECIPROCAL, deviation), &statistics);
    }
}

static void lower_rms_normalization(builder *b, lowering *op) {
    value *x = op->in[0];
    lower_require_float(b, x);
    int axis = lower_axis(b, node_int(op->node, "axis", -1), x->shape.rank);
    unsigned axes = (1u << x->shape.rank) - (1u << axis);
    value *square = build_reduce(b, REDUCE_MEAN, build_binary(b, BINARY_MUL, x, x), axes);
    square = build_with_number(b, BINARY_ADD, square, node_float(op->node, "epsilon", 1e-5f));
    value *factor = build_unary(b, UNARY_RECIPROCAL, build_unary(b, UNARY_SQRT, square));
    op->out[0] = scale_and_shift(b, build_binary(b, BINARY_MUL, x, factor), op->in[1], NULL);
}

static void normalize_groups(builder *b, lowering *op, int64_t groups) {
    const tn_shape *shape = &op->in[0]->shape;
    REQUIRE(b, shape->rank >= 2 && groups >= 1 && shape->dims[1] % groups == 0,
            "cannot split the channels of %s into %" PRId64 " groups", shape_text(shape).text,
            groups);
    tn_shape channels = shape_along(shape->rank, 1, (size_t)shape->dims[1]);
    for (int i = 1; i <= 2; i++)
        REQUIRE(b, value_count(op->in[i]) == tn_shape_count(&channels),
                "normalizes %" PRId64 " channels but its input %d has the shape %s", shape->dims[1],
                i, shape_text(&op->in[i]->shape).text);
    tn_shape rows = SHAPE(shape->dims[0], groups, shape_product(shape, 1, shape->rank) / groups);
    value *y = build_reshape(b, normalize_rows(b, op, &rows, NULL, NULL)->outputs[0], shape);
    value *scale = build_reshape(b, op->in[1], &channels);
    op->out[0] = scale_and_shift(b, y, scale, build_reshape(b, op->in[2], &channels));
}

static void lower_group_normalization(builder *b, lowering *op) {
    normalize_groups(b, op, node_int(op->node, "num_groups", 0));
}

static void lower_instance_normalization(builder *b, lowering *op) {
    normalize_groups(b, op, op->in[0]->shape.dims[1]);
}

const op_def op_layer_normalization = {
    .name = "LayerNormalization",
    .fewest_inputs = 2,
    .most_inputs = 3,
    .lower = lower_layer_normalization,
    .roles = {ROLE_DATA, ROLE_SCALE, ROLE_BIAS},
    .limits = "float32",
};

const op_def op_rms_normalization = {
    .name = "RMSNormalization",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_rms_normalization,
    .roles = {ROLE_DATA, ROLE_SCALE},
    .limits = "float32",
};

const op_def op_group_normalization = {
    .name = "GroupNormalization",
    .fewest_inputs = 3,
    .most_inputs = 3,
    .lower = lower_group_normalization,
    .roles = {ROLE_DATA, ROLE_SCALE, ROLE_BIAS},
    .limits = "float32",
};

const op_def op_instance_normalization = {
    .name = "InstanceNormalization",
    .fewest_inputs = 3,
    .most_inputs = 3,
    .lower = lower_instance_normalization,
    .roles = {ROLE_DATA, ROLE_SCALE, ROLE_BIAS},
    .limits = "float32",
};
