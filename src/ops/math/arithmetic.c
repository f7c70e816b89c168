/* Operators of arithmetic. */
#include <limits.h>
#include <math.h>

#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/operator.h"

static void lower_add(builder *b, lowering *op) {
    op->out[0] = build_binary(b, BINARY_ADD, op->in[0], op->in[1]);
}

static void lower_sub(builder *b, lowering *op) {
    op->out[0] = build_binary(b, BINARY_SUB, op->in[0], op->in[1]);
}

static void lower_mul(builder *b, lowering *op) {
    op->out[0] = build_binary(b, BINARY_MUL, op->in[0], op->in[1]);
}

static void lower_div(builder *b, lowering *op) {
    op->out[0] = build_binary(b, BINARY_DIV, op->in[0], op->in[1]);
}

static value *combine_all(builder *b, const lowering *op, binary_kind kind) {
    value *y = op->in[0];
    for (int i = 1; i < op->input_count; i++)
        y = build_binary(b, kind, y, op->in[i]);
    return y;
}

static void lower_min(builder *b, lowering *op) {
    op->out[0] = combine_all(b, op, BINARY_MIN);
}

static void lower_max(builder *b, lowering *op) {
    op->out[0] = combine_all(b, op, BINARY_MAX);
}

static void lower_sum(builder *b, lowering *op) {
    op->out[0] = combine_all(b, op, BINARY_ADD);
}

static void lower_mean(builder *b, lowering *op) {
    op->out[0] = build_with_number(b, BINARY_DIV, combine_all(b, op, BINARY_ADD), op->input_count);
}

/* The powers that networks use, without pow(); NULL for any other. */
static value *simple_power(builder *b, value *x, double exponent) {
    if (exponent == 1)
        return x;
    if (exponent == 0.5 && dtype_is_float(x->dtype))
        return build_unary(b, UNARY_SQRT, x);
    if (exponent == 2 || exponent == 3)
        return build_binary(b, BINARY_MUL, simple_power(b, x, exponent - 1), x);
    return NULL;
}

static void lower_pow(builder *b, lowering *op) {
    value *x = op->in[0], *exponent = op->in[1];
    double fixed = exponent->data && value_count(exponent) == 1
                       ? element_get_real(exponent->dtype, exponent->data, 0)
                       : NAN;
    op->out[0] = simple_power(b, build_raise_rank(b, x, exponent->shape.rank), fixed);
    if (op->out[0])
        return;
    tn_dtype dtype = dtype_is_float(x->dtype)          ? x->dtype
                     : dtype_is_float(exponent->dtype) ? TN_FLOAT64
                                                       : TN_INT64;
    exponent = build_cast(b, exponent, dtype);
    op->out[0] =
        build_cast(b, build_binary(b, BINARY_POW, build_cast(b, x, dtype), exponent), x->dtype);
}

static void lower_neg(builder *b, lowering *op) {
    op->out[0] = build_negation(b, op->in[0]);
}

static void lower_abs(builder *b, lowering *op) {
    op->out[0] = build_magnitude(b, op->in[0]);
}

static void lower_sqrt(builder *b, lowering *op) {
    op->out[0] = build_unary(b, UNARY_SQRT, op->in[0]);
}

static void lower_reciprocal(builder *b, lowering *op) {
    op->out[0] = build_unary(b, UNARY_RECIPROCAL, op->in[0]);
}

static void lower_exp(builder *b, lowering *op) {
    op->out[0] = build_unary(b, UNARY_EXP, op->in[0]);
}

static void lower_log(builder *b, lowering *op) {
    op->out[0] = build_unary(b, UNARY_LOG, op->in[0]);
}

static void lower_erf(builder *b, lowering *op) {
    op->out[0] = build_unary(b, UNARY_ERF, op->in[0]);
}

const op_def op_add = {
    "Add", 2, 2, lower_add, .roles = {ROLE_BIAS, ROLE_BIAS}, .flags = OPERATOR_INTEGER_KERNEL};
const op_def op_sub = {"Sub", 2, 2, lower_sub, .roles = {ROLE_BIAS, ROLE_BIAS}};
const op_def op_mul = {
    "Mul", 2, 2, lower_mul, .roles = {ROLE_SCALE, ROLE_SCALE}, .flags = OPERATOR_INTEGER_KERNEL};
const op_def op_div = {
    .name = "Div",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_div,
    .roles = {ROLE_SCALE, ROLE_SCALE},
    .limits = "an integer divided by 0 gives 0",
};
const op_def op_pow = {"Pow", 2, 2, lower_pow, .roles = {[1] = ROLE_SETTING}};
const op_def op_min = {"Min", 1, INT_MAX, lower_min};
const op_def op_max = {"Max", 1, INT_MAX, lower_max};
const op_def op_sum = {"Sum", 1, INT_MAX, lower_sum};
const op_def op_mean = {"Mean", 1, INT_MAX, lower_mean};
const op_def op_neg = {"Neg", 1, 1, lower_neg};
const op_def op_abs = {"Abs", 1, 1, lower_abs};
const op_def op_sqrt = {"Sqrt", 1, 1, lower_sqrt};
const op_def op_reciprocal = {"Reciprocal", 1, 1, lower_reciprocal};
const op_def op_exp = {"Exp", 1, 1, lower_exp};
const op_def op_log = {"Log", 1, 1, lower_log};
const op_def op_erf = {"Erf", 1, 1, lower_erf};
