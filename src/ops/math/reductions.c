/* The Reduce operators, and LpNormalization. */
#include <inttypes.h>
#include <math.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/tensor/operands.h"

/* Each keeps the rank. Those that need a float type may give one for integers. */
typedef value *reduction(builder *b, value *x, unsigned axes);

static value *sum_of(builder *b, value *x, unsigned axes) {
    return build_reduce(b, REDUCE_SUM, x, axes);
}

static value *mean_of(builder *b, value *x, unsigned axes) {
    return build_reduce(b, REDUCE_MEAN, x, axes);
}

static value *max_of(builder *b, value *x, unsigned axes) {
    return build_reduce(b, REDUCE_MAX, x, axes);
}

static value *min_of(builder *b, value *x, unsigned axes) {
    return build_reduce(b, REDUCE_MIN, x, axes);
}

static value *prod_of(builder *b, value *x, unsigned axes) {
    return build_reduce(b, REDUCE_PRODUCT, x, axes);
}

static value *l1_of(builder *b, value *x, unsigned axes) {
    return sum_of(b, build_magnitude(b, x), axes);
}

static value *sum_square_of(builder *b, value *x, unsigned axes) {
    return sum_of(b, build_binary(b, BINARY_MUL, x, x), axes);
}

static value *l2_of(builder *b, value *x, unsigned axes) {
    return build_unary(b, UNARY_SQRT, sum_square_of(b, build_real(b, x), axes));
}

static value *log_sum_of(builder *b, value *x, unsigned axes) {
    return build_unary(b, UNARY_LOG, sum_of(b, build_real(b, x), axes));
}

/* The largest term, where it is finite, is taken out so that exp() cannot overflow. */
static value *log_sum_exp_of(builder *b, value *x, unsigned axes) {
    x = build_real(b, x);
    value *top = max_of(b, x, axes);
    top = build_fill_where(b, build_is(b, build_magnitude(b, top), INFINITY), 0, top);
    value *terms = build_unary(b, UNARY_EXP, build_binary(b, BINARY_SUB, x, top));
    return build_binary(b, BINARY_ADD, log_sum_of(b, terms, axes), top);
}

static void lower_reduction(builder *b, lowering *op, reduction *reduce) {
    value *x = op->in[0];
    unsigned axes = lower_axes(b, op->in[1], x->shape.rank).bits;
    if (!axes && !node_int(op->node, "noop_with_empty_axes", 0))
        axes = first_axes(x->shape.rank).bits;
    value *y = build_cast(b, reduce(b, x, axes), x->dtype);
    op->out[0] = node_int(op->node, "keepdims", 1) ? y : build_squeeze(b, y, axes);
}

static void lower_sum(builder *b, lowering *op) {
    lower_reduction(b, op, sum_of);
}

static void lower_mean(builder *b, lowering *op) {
    lower_reduction(b, op, mean_of);
}

static void lower_max(builder *b, lowering *op) {
    lower_reduction(b, op, max_of);
}

static void lower_min(builder *b, lowering *op) {
    lower_reduction(b, op, min_of);
}

static void lower_prod(builder *b, lowering *op) {
    lower_reduction(b, op, prod_of);
}

static void lower_l1(builder *b, lowering *op) {
    lower_reduction(b, op, l1_of);
}

static void lower_l2(builder *b, lowering *op) {
    lower_reduction(b, op, l2_of);
}

static void lower_sum_square(builder *b, lowering *op) {
    lower_reduction(b, op, sum_square_of);
}

static void lower_log_sum(builder *b, lowering *op) {
    lower_reduction(b, op, log_sum_of);
}

static void lower_log_sum_exp(builder *b, lowering *op) {
    lower_reduction(b, op, log_sum_exp_of);
}

static void lower_lp_normalization(builder *b, lowering *op) {
    value *x = op->in[0];
    int64_t p = node_int(op->node, "p", 2);
    REQUIRE(b, p == 1 || p == 2, "has p = %" PRId64 "; it must be 1 or 2", p);
    unsigned axes = 1u << lower_axis(b, node_int(op->node, "axis", -1), x->shape.rank);
    value *norm = (p == 1 ? l1_of : l2_of)(b, x, axes);
    op->out[0] = build_binary(b, BINARY_DIV, x, build_fill_where(b, build_is(b, norm, 0), 1, norm));
}

static const char limits[] = "static axes";

const op_def op_reduce_sum = {"ReduceSum", 1, 2, lower_sum, .limits = limits};
const op_def op_reduce_mean = {"ReduceMean", 1, 2, lower_mean, .limits = limits};
const op_def op_reduce_max = {"ReduceMax", 1, 2, lower_max, .limits = limits};
const op_def op_reduce_min = {"ReduceMin", 1, 2, lower_min, .limits = limits};
const op_def op_reduce_prod = {"ReduceProd", 1, 2, lower_prod, .limits = limits};
const op_def op_reduce_l1 = {"ReduceL1", 1, 2, lower_l1, .limits = limits};
const op_def op_reduce_l2 = {"ReduceL2", 1, 2, lower_l2, .limits = limits};
const op_def op_reduce_sum_square = {"ReduceSumSquare", 1, 2, lower_sum_square, .limits = limits};
const op_def op_reduce_log_sum = {"ReduceLogSum", 1, 2, lower_log_sum, .limits = limits};
const op_def op_reduce_log_sum_exp = {"ReduceLogSumExp", 1, 2, lower_log_sum_exp, .limits = limits};
const op_def op_lp_normalization = {"LpNormalization", 1, 1, lower_lp_normalization};
