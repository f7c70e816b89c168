/* QuantizeLinear, DynamicQuantizeLinear and DequantizeLinear, where reading could not turn them
 * into quantizers. */
#include <float.h>

#include "graph/integer_types.h"
#include "ops/elementwise.h"
#include "ops/layers/quantize.h"
#include "ops/movement.h"
#include "ops/operator.h"
#include "ops/reduce.h"

/* Repeats each element `block` times along `axis`, up to the size that `x` has there. */
static value *unblocked(builder *b, value *each, const value *x, int axis, int64_t block) {
    tn_shape blocks = x->shape;
    blocks.dims[axis] = divide_up(x->shape.dims[axis], block);
    REQUIRE(b, shape_equal(&each->shape, &blocks), "needs scales of shape %s, not %s",
            shape_text(&blocks).text, shape_text(&each->shape).text);
    block = MIN(block, x->shape.dims[axis]);
    int64_t outer = shape_product(&blocks, 0, axis + 1);
    int64_t inner = shape_product(&blocks, axis + 1, blocks.rank);
    each = build_expand(b, build_reshape(b, each, &SHAPE(outer, 1, inner)),
                        &SHAPE(outer, block, inner));
    blocks.dims[axis] *= block;
    return build_narrow(b, build_reshape(b, each, &blocks), axis, 0, x->shape.dims[axis]);
}

/* A scale or zero point as floats that broadcast over input 0. */
static value *lined_up(builder *b, const lowering *op, value *each) {
    const value *x = op->in[0];
    int64_t block = node_int(op->node, "block_size", 0);
    each = build_cast(b, each, TN_FLOAT32);
    if (value_count(each) == 1)
        return build_reshape(b, each, &(tn_shape){0});
    int axis = lower_axis(b, node_int(op->node, "axis", 1), x->shape.rank);
    if (block > 0)
        return unblocked(b, each, x, axis, block);
    REQUIRE(b, shape_equal(&each->shape, &SHAPE(x->shape.dims[axis])),
            "has scales or zero points of shape %s for axis %d of %s",
            shape_text(&each->shape).text, axis, shape_text(&x->shape).text);
    tn_shape shape = shape_along(x->shape.rank, axis, value_count(each));
    return build_reshape(b, each, &shape);
}

static tn_dtype quantized_dtype(const lowering *op) {
    const edge *zero_point = op->in[2] ? op->node->inputs[2] : NULL;
    if (zero_point)
        return is_sub_byte_type(zero_point->stored_dtype) ? zero_point->stored_dtype
                                                          : op->in[2]->dtype;
    int64_t named = node_int(op->node, "output_dtype", 0);
    return !named ? TN_UINT8 : named > 0 && named <= FILE_INT2 ? (tn_dtype)named : TN_UNDEFINED;
}

static value *rounded(builder *b, value *x) {
    return build_round_to(b, x, build_raise_rank(b, build_scalar(b, TN_FLOAT32, 1), x->shape.rank));
}

static void lower_quantize_linear(builder *b, lowering *op) {
    tn_dtype dtype = quantized_dtype(op);
    integer_type type = integer_type_of(dtype);
    SUPPORT(b, type.bits && type.bits <= 16,
            "quantizes to a type other than integers of 2 to 16 bits");
    value *x = build_cast(b, op->in[0], TN_FLOAT32);
    x = rounded(b, build_binary(b, BINARY_DIV, x, lined_up(b, op, op->in[1])));
    if (op->in[2])
        x = build_binary(b, BINARY_ADD, x, lined_up(b, op, op->in[2]));
    x = build_clamp(b, x, (float)type.least, (float)type.most);
    op->out[0] = build_cast(b, x, type.bits > 4 ? dtype : type.least ? TN_INT8 : TN_UINT8);
}

static void lower_dequantize_linear(builder *b, lowering *op) {
    REQUIRE(b, integer_type_of(op->in[0]->dtype).bits, "has a %s input, not one of integers",
            tn_dtype_name(op->in[0]->dtype));
    value *x = build_cast(b, op->in[0], TN_FLOAT32);
    if (op->in[2])
        x = build_binary(b, BINARY_SUB, x, lined_up(b, op, op->in[2]));
    op->out[0] = build_binary(b, BINARY_MUL, x, lined_up(b, op, op->in[1]));
}

static void lower_dynamic_quantize_linear(builder *b, lowering *op) {
    lower_require_float(b, op->in[0]);
    value *x = op->in[0], *all = build_flatten(b, x);
    value *least = build_clamp(b, build_reduce(b, REDUCE_MIN, all, 1), -INFINITY, 0);
    value *most = build_clamp(b, build_reduce(b, REDUCE_MAX, all, 1), 0, INFINITY);
    value *scale = build_binary(b, BINARY_SUB, most, least);
    scale = build_with_number(b, BINARY_DIV, build_reshape(b, scale, &(tn_shape){0}), UINT8_MAX);
    scale = build_clamp(b, build_fill_where(b, build_is(b, scale, 0), 1, scale), FLT_MIN, INFINITY);
    value *zero_point =
        build_with_number(b, BINARY_MUL, build_reshape(b, least, &scale->shape), -1);
    zero_point = rounded(b, build_binary(b, BINARY_DIV, zero_point, scale));
    x = build_binary(b, BINARY_ADD, rounded(b, build_binary(b, BINARY_DIV, x, scale)), zero_point);
    op->out[0] = build_cast(b, build_clamp(b, x, 0, UINT8_MAX), TN_UINT8);
    op->out[1] = scale;
    op->out[2] = build_cast(b, build_clamp(b, zero_point, 0, UINT8_MAX), TN_UINT8);
}

const op_def op_dynamic_quantize_linear = {
    .name = "DynamicQuantizeLinear",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_dynamic_quantize_linear,
    .roles = {ROLE_DATA},
};

const op_def op_quantize_linear = {
    .name = "QuantizeLinear",
    .fewest_inputs = 2,
    .most_inputs = 3,
    .lower = lower_quantize_linear,
    .roles = {ROLE_DATA, ROLE_SETTING, ROLE_SETTING},
    .limits = "to integers; divides in float32",
};

const op_def op_dequantize_linear = {
    .name = "DequantizeLinear",
    .fewest_inputs = 2,
    .most_inputs = 3,
    .lower = lower_dequantize_linear,
    .roles = {ROLE_SETTING, ROLE_SETTING, ROLE_SETTING},
    .limits = "from integers; those of 2 or 4 bits only as initializers",
};
