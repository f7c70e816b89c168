/* The Reduce operators, and the normalizations that are made of them. */
#include <inttypes.h>
#include <math.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/tensor/operands.h"

/* The operators' variants: a reduce_kind, or one of these that are made of a sum. */
enum {
    REDUCE_L1 = REDUCE_PRODUCT + 1,
    REDUCE_L2,
    REDUCE_SUM_SQUARE,
    REDUCE_LOG_SUM,
    REDUCE_LOG_SUM_EXP
};

static value *log_sum_of(builder *b, value *x, unsigned axes) {
    return build_unary(b, UNARY_LOG, build_reduce(b, REDUCE_SUM, x, axes));
}

/* The largest term, where it is finite, is taken out so that exp() cannot overflow. */
static value *log_sum_exp_of(builder *b, value *x, unsigned axes) {
    value *top = build_reduce(b, REDUCE_MAX, x, axes);
    top = build_fill_where(b, build_is(b, build_magnitude(b, top), INFINITY), 0, top);
    value *terms = build_unary(b, UNARY_EXP, build_binary(b, BINARY_SUB, x, top));
    return build_binary(b, BINARY_ADD, log_sum_of(b, terms, axes), top);
}

/* It keeps the rank. Those that need a float type give one for integers too. */
static value *reduce(builder *b, int kind, value *x, unsigned axes) {
    switch (kind) {
    case REDUCE_L1: return build_reduce(b, REDUCE_SUM, build_magnitude(b, x), axes);
    case REDUCE_L2:
        return build_unary(b, UNARY_SQRT, reduce(b, REDUCE_SUM_SQUARE, build_real(b, x), axes));
    case REDUCE_SUM_SQUARE:
        return build_reduce(b, REDUCE_SUM, build_binary(b, BINARY_MUL, x, x), axes);
    case REDUCE_LOG_SUM: return log_sum_of(b, build_real(b, x), axes);
    case REDUCE_LOG_SUM_EXP: return log_sum_exp_of(b, build_real(b, x), axes);
    default: return build_reduce(b, kind, x, axes);
    }
}

static void lower_reduce(builder *b, lowering *op) {
    value *x = op->in[0];
    unsigned axes = lower_axes(b, op->in[1], x->shape.rank).bits;
    if (!axes && !node_int(op->node, "noop_with_empty_axes", 0))
        axes = first_axes(x->shape.rank).bits;
    value *y = build_cast(b, reduce(b, lower_variant(op), x, axes), x->dtype);
    op->out[0] = node_int(op->node, "keepdims", 1) ? y : build_squeeze(b, y, axes);
}

static void lower_lp_normalization(builder *b, lowering *op) {
    value *x = op->in[0];
    int64_t p = node_int(op->node, "p", 2);
    REQUIRE(b, p == 1 || p == 2, "has p = %" PRId64 "; it must be 1 or 2", p);
    unsigned axes = 1u << lower_axis(b, node_int(op->node, "axis", -1), x->shape.rank);
    value *norm = reduce(b, p == 1 ? REDUCE_L1 : REDUCE_L2, x, axes);
    op->out[0] = build_binary(b, BINARY_DIV, x, build_fill_where(b, build_is(b, norm, 0), 1, norm));
}

static void lower_mean_variance_normalization(builder *b, lowering *op) {
    value *x = op->in[0];
    const attribute *named = node_attribute(op->node, "axes", ATTRIBUTE_INTS);
    axis_list list = named ? lower_axis_list(b, named->ints, named->count, x->shape.rank)
                           : lower_axis_list(b, (int64_t[]){0, 2, 3}, 3, x->shape.rank);
    unsigned axes = list.bits ? list.bits : first_axes(x->shape.rank).bits;
    x = build_binary(b, BINARY_SUB, x, build_reduce(b, REDUCE_MEAN, x, axes));
    value *variance = build_reduce(b, REDUCE_MEAN, build_binary(b, BINARY_MUL, x, x), axes);
    value *spread = build_with_number(b, BINARY_ADD, build_unary(b, UNARY_SQRT, variance), 1e-9);
    op->out[0] = build_binary(b, BINARY_DIV, x, spread);
}

const op_def op_reduce_sum = {"ReduceSum", 1, 2, lower_reduce, REDUCE_SUM};
const op_def op_reduce_mean = {"ReduceMean", 1, 2, lower_reduce, REDUCE_MEAN};
const op_def op_reduce_max = {"ReduceMax", 1, 2, lower_reduce, REDUCE_MAX};
const op_def op_reduce_min = {"ReduceMin", 1, 2, lower_reduce, REDUCE_MIN};
const op_def op_reduce_prod = {"ReduceProd", 1, 2, lower_reduce, REDUCE_PRODUCT};
const op_def op_reduce_l1 = {"ReduceL1", 1, 2, lower_reduce, REDUCE_L1};
const op_def op_reduce_l2 = {"ReduceL2", 1, 2, lower_reduce, REDUCE_L2};
const op_def op_reduce_sum_square = {"ReduceSumSquare", 1, 2, lower_reduce, REDUCE_SUM_SQUARE};
const op_def op_reduce_log_sum = {"ReduceLogSum", 1, 2, lower_reduce, REDUCE_LOG_SUM};
const op_def op_reduce_log_sum_exp = {"ReduceLogSumExp", 1, 2, lower_reduce, REDUCE_LOG_SUM_EXP};
const op_def op_lp_normalization = {"LpNormalization", 1, 1, lower_lp_normalization};
const op_def op_mean_variance_normalization = {"MeanVarianceNormalization", 1, 1,
                                               lower_mean_variance_normalization};
