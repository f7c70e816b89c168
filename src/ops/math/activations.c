/* Activation functions. */
#include <math.h>

#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/tensor/operands.h"

static value *activate(builder *b, value *x, unary_kind kind, float alpha, float beta) {
    return EMIT(b, &prim_unary, (&(unary_params){kind, alpha, beta}), x);
}

/* The part of x above 0, or the part below. */
static value *signed_part(builder *b, value *x, bool positive) {
    if (!dtype_is_float(x->dtype))
        return build_with_number(b, positive ? BINARY_MAX : BINARY_MIN, x, 0);
    return build_clamp(b, x, positive ? 0 : -INFINITY, positive ? INFINITY : 0);
}

static void lower_relu(builder *b, lowering *op) {
    op->out[0] = signed_part(b, op->in[0], true);
}

/* Where the bounds cross, everything becomes the upper one. */
static void lower_clip(builder *b, lowering *op) {
    value *y = op->in[0], *low = op->in[1], *high = op->in[2];
    if (y->dtype == TN_FLOAT32 && (!low || low->data) && (!high || high->data)) {
        float top = (float)lower_number(b, high, "upper bound", INFINITY);
        float bottom = (float)lower_number(b, low, "lower bound", -INFINITY);
        op->out[0] = build_clamp(b, y, MIN(top, bottom), top);
        return;
    }
    if (low)
        y = build_binary(b, BINARY_MAX, y, lower_scalar(b, low, "lower bound"));
    if (high)
        y = build_binary(b, BINARY_MIN, y, lower_scalar(b, high, "upper bound"));
    op->out[0] = y;
}

static void lower_leaky_relu(builder *b, lowering *op) {
    op->out[0] = activate(b, op->in[0], UNARY_LEAKY_RELU, node_float(op->node, "alpha", 0.01f), 0);
}

static void lower_prelu(builder *b, lowering *op) {
    value *x = op->in[0], *slope = op->in[1];
    value *leak = build_binary(b, BINARY_MUL, signed_part(b, x, false), slope);
    REQUIRE(b, shape_equal(&leak->shape, &x->shape),
            "has slopes of shape %s for an input of shape %s", shape_text(&slope->shape).text,
            shape_text(&x->shape).text);
    op->out[0] = build_binary(b, BINARY_ADD, signed_part(b, x, true), leak);
}

static void lower_thresholded_relu(builder *b, lowering *op) {
    value *x = op->in[0], *threshold = build_scalar(b, x->dtype, node_float(op->node, "alpha", 1));
    op->out[0] = build_fill_where(b, build_compare(b, COMPARE_LESS_OR_EQUAL, x, threshold), 0, x);
}

static void lower_shrink(builder *b, lowering *op) {
    value *x = build_real(b, op->in[0]);
    double limit = node_float(op->node, "lambd", 0.5f), bias = node_float(op->node, "bias", 0);
    value *is_high = build_compare(b, COMPARE_LESS, build_scalar(b, x->dtype, limit), x);
    value *is_low = build_compare(b, COMPARE_LESS, x, build_scalar(b, x->dtype, -limit));
    value *y = build_where(b, is_high, build_with_number(b, BINARY_SUB, x, bias),
                           build_scalar(b, x->dtype, 0));
    y = build_where(b, is_low, build_with_number(b, BINARY_ADD, x, bias), y);
    op->out[0] = build_cast(b, y, op->in[0]->dtype);
}

static void lower_elu(builder *b, lowering *op) {
    op->out[0] = activate(b, op->in[0], UNARY_ELU, node_float(op->node, "alpha", 1), 1);
}

static void lower_selu(builder *b, lowering *op) {
    op->out[0] = activate(b, op->in[0], UNARY_ELU, node_float(op->node, "alpha", 1.67326319f),
                          node_float(op->node, "gamma", 1.05070102f));
}

/* alpha * Elu(x / alpha) */
static void lower_celu(builder *b, lowering *op) {
    float alpha = node_float(op->node, "alpha", 1);
    SUPPORT(b, alpha > 0, "has the alpha %g; it must be positive", alpha);
    op->out[0] =
        activate(b, build_with_number(b, BINARY_DIV, op->in[0], alpha), UNARY_ELU, 1, alpha);
}

static void lower_hard_sigmoid(builder *b, lowering *op) {
    op->out[0] = activate(b, op->in[0], UNARY_HARD_SIGMOID, node_float(op->node, "alpha", 0.2f),
                          node_float(op->node, "beta", 0.5f));
}

static void lower_swish(builder *b, lowering *op) {
    op->out[0] = activate(b, op->in[0], UNARY_SWISH, node_float(op->node, "alpha", 1), 0);
}

static void lower_mish(builder *b, lowering *op) {
    value *gate = build_unary(b, UNARY_TANH, build_unary(b, UNARY_SOFTPLUS, op->in[0]));
    op->out[0] = build_binary(b, BINARY_MUL, op->in[0], gate);
}

static void lower_gelu(builder *b, lowering *op) {
    static const char *const forms[] = {"none", "tanh", NULL};
    bool approximate = lower_choice(b, op->node, "approximate", forms);
    op->out[0] = build_unary(b, approximate ? UNARY_GELU_TANH : UNARY_GELU, op->in[0]);
}

static void lower_softsign(builder *b, lowering *op) {
    value *divisor = build_with_number(b, BINARY_ADD, build_unary(b, UNARY_ABS, op->in[0]), 1);
    op->out[0] = build_binary(b, BINARY_DIV, op->in[0], divisor);
}

const op_def op_clip = {
    .name = "Clip",
    .fewest_inputs = 1,
    .most_inputs = 3,
    .lower = lower_clip,
    .roles = {[1] = ROLE_SETTING, [2] = ROLE_SETTING},
};
const op_def op_prelu = {"PRelu", 2, 2, lower_prelu, .roles = {[1] = ROLE_SCALE}};
const op_def op_celu = {"Celu", 1, 1, lower_celu, .limits = "positive alpha"};
const op_def op_relu = {"Relu", 1, 1, lower_relu, .flags = OPERATOR_KEEPS_GRID | OPERATOR_SELECTS};
const op_def op_leaky_relu = {"LeakyRelu", 1, 1, lower_leaky_relu,
                              .flags = OPERATOR_INTEGER_KERNEL};
const op_def op_thresholded_relu = {"ThresholdedRelu", 1, 1, lower_thresholded_relu};
const op_def op_shrink = {"Shrink", 1, 1, lower_shrink};
const op_def op_elu = {"Elu", 1, 1, lower_elu};
const op_def op_selu = {"Selu", 1, 1, lower_selu};
const op_def op_sigmoid = {
    "Sigmoid", 1, 1, lower_unary, UNARY_SIGMOID, .flags = OPERATOR_INTEGER_KERNEL};
const op_def op_hard_sigmoid = {"HardSigmoid", 1, 1, lower_hard_sigmoid};
const op_def op_hard_swish = {"HardSwish", 1, 1, lower_unary, UNARY_HARD_SWISH};
const op_def op_swish = {"Swish", 1, 1, lower_swish};
const op_def op_mish = {"Mish", 1, 1, lower_mish};
const op_def op_gelu = {"Gelu", 1, 1, lower_gelu};
const op_def op_tanh = {"Tanh", 1, 1, lower_unary, UNARY_TANH};
const op_def op_softplus = {"Softplus", 1, 1, lower_unary, UNARY_SOFTPLUS};
const op_def op_softsign = {"Softsign", 1, 1, lower_softsign};
