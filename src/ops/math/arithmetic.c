/* Operators of arithmetic. */
#include <limits.h>
#include <math.h>

#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/operator.h"

/* Of any number of inputs, from left to right. The variant is the binary_kind. */
static void lower_binary(builder *b, lowering *op) {
    op->out[0] = op->in[0];
    for (int i = 1; i < op->input_count; i++)
        op->out[0] = build_binary(b, lower_variant(op), op->out[0], op->in[i]);
}

static void lower_mean(builder *b, lowering *op) {
    lower_binary(b, op);
    op->out[0] = build_with_number(b, BINARY_DIV, op->out[0], op->input_count);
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

const op_def op_add = {
    .name = "Add",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_binary,
    .variant = BINARY_ADD,
    .roles = {ROLE_BIAS, ROLE_BIAS},
    .flags = OPERATOR_INTEGER_KERNEL,
};
const op_def op_sub = {"Sub", 2, 2, lower_binary, BINARY_SUB, .roles = {ROLE_BIAS, ROLE_BIAS}};
const op_def op_mul = {
    .name = "Mul",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_binary,
    .variant = BINARY_MUL,
    .roles = {ROLE_SCALE, ROLE_SCALE},
    .flags = OPERATOR_INTEGER_KERNEL,
};
const op_def op_div = {
    .name = "Div",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_binary,
    .variant = BINARY_DIV,
    .roles = {ROLE_SCALE, ROLE_SCALE},
    .limits = "an integer divided by 0 gives 0",
};
const op_def op_pow = {"Pow", 2, 2, lower_pow, .roles = {[1] = ROLE_SETTING}};
const op_def op_min = {"Min", 1, INT_MAX, lower_binary, BINARY_MIN};
const op_def op_max = {"Max", 1, INT_MAX, lower_binary, BINARY_MAX};
const op_def op_sum = {"Sum", 1, INT_MAX, lower_binary, BINARY_ADD};
const op_def op_mean = {"Mean", 1, INT_MAX, lower_mean, BINARY_ADD};
const op_def op_neg = {"Neg", 1, 1, lower_neg};
const op_def op_abs = {"Abs", 1, 1, lower_abs};
const op_def op_sqrt = {"Sqrt", 1, 1, lower_unary, UNARY_SQRT};
const op_def op_reciprocal = {"Reciprocal", 1, 1, lower_unary, UNARY_RECIPROCAL};
const op_def op_exp = {"Exp", 1, 1, lower_unary, UNARY_EXP};
const op_def op_log = {"Log", 1, 1, lower_unary, UNARY_LOG};
const op_def op_erf = {"Erf", 1, 1, lower_unary, UNARY_ERF};
