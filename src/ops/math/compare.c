/* Comparisons, and the operators on their results. */
#include <math.h>

#include "ops/math/broadcast.h"
#include "ops/operator.h"

static void compare_infer(builder *b, instruction *self) {
    common_dtype(b, self->inputs[0], self->inputs[1]);
    infer_broadcast(b, self, TN_BOOL);
}

static scalar apply(const void *params, tn_dtype dtype, scalar a, scalar b) {
    return (scalar){.integer = scalar_compare(*(const compare_kind *)params, dtype, a, b)};
}

__attribute__((flatten)) static tn_status compare_reference(const kernel_call *call) {
    return map_pairs(call, apply);
}

const primitive prim_compare = {.name = "compare",
                                .params_size = sizeof(compare_kind),
                                .infer = compare_infer,
                                .reference = compare_reference,
                                .flags = PRIMITIVE_ELEMENTWISE};

value *build_compare(builder *b, compare_kind kind, value *left, value *right) {
    return build_broadcast(b, &prim_compare, &kind, left, right, NULL);
}

value *build_is(builder *b, value *x, double number) {
    return build_compare(b, COMPARE_EQUAL, x, build_scalar(b, x->dtype, number));
}

static void lower_compare(builder *b, lowering *op) {
    op->out[0] = build_compare(b, lower_variant(op), op->in[0], op->in[1]);
}

/* a > b is b < a. */
static void lower_swapped(builder *b, lowering *op) {
    op->out[0] = build_compare(b, lower_variant(op), op->in[1], op->in[0]);
}

static value *truth(builder *b, value *x) {
    REQUIRE(b, x->dtype == TN_BOOL, "has an input of type %s, not a bool one",
            tn_dtype_name(x->dtype));
    return x;
}

static void lower_not(builder *b, lowering *op) {
    op->out[0] = build_is(b, truth(b, op->in[0]), false);
}

static void lower_logic(builder *b, lowering *op) {
    op->out[0] = build_binary(b, lower_variant(op), truth(b, op->in[0]), op->in[1]);
}

static void lower_xor(builder *b, lowering *op) {
    op->out[0] = build_compare(b, COMPARE_NOT_EQUAL, truth(b, op->in[0]), op->in[1]);
}

static void lower_is_nan(builder *b, lowering *op) {
    op->out[0] = build_compare(b, COMPARE_NOT_EQUAL, op->in[0], op->in[0]);
}

static void lower_is_inf(builder *b, lowering *op) {
    value *x = op->in[0];
    REQUIRE(b, dtype_is_float(x->dtype), "has an input of type %s, not a float one",
            tn_dtype_name(x->dtype));
    /* Nothing equals NaN. */
    value *high = build_is(b, x, node_int(op->node, "detect_positive", 1) ? INFINITY : NAN);
    value *low = build_is(b, x, node_int(op->node, "detect_negative", 1) ? -INFINITY : NAN);
    op->out[0] = build_binary(b, BINARY_MAX, high, low);
}

#define THRESHOLDS .roles = {ROLE_SETTING, ROLE_SETTING}

const op_def op_equal = {"Equal", 2, 2, lower_compare, COMPARE_EQUAL, THRESHOLDS};
const op_def op_less = {"Less", 2, 2, lower_compare, COMPARE_LESS, THRESHOLDS};
const op_def op_less_or_equal = {
    "LessOrEqual", 2, 2, lower_compare, .variant = COMPARE_LESS_OR_EQUAL, THRESHOLDS};
const op_def op_greater = {"Greater", 2, 2, lower_swapped, COMPARE_LESS, THRESHOLDS};
const op_def op_greater_or_equal = {
    "GreaterOrEqual", 2, 2, lower_swapped, .variant = COMPARE_LESS_OR_EQUAL, THRESHOLDS};
const op_def op_not = {"Not", 1, 1, lower_not};
const op_def op_and = {"And", 2, 2, lower_logic, BINARY_MIN};
const op_def op_or = {"Or", 2, 2, lower_logic, BINARY_MAX};
const op_def op_xor = {"Xor", 2, 2, lower_xor};
const op_def op_is_nan = {"IsNaN", 1, 1, lower_is_nan, .roles = {ROLE_SETTING}};
const op_def op_is_inf = {"IsInf", 1, 1, lower_is_inf, .roles = {ROLE_SETTING}};
