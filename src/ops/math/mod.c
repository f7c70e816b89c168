/* Mod: the remainder, with the sign of the dividend as in C, or of the divisor as in Python. */
#include <math.h>

#include "ops/math/broadcast.h"
#include "ops/operator.h"
#include "ops/reduce.h"

static scalar truncated_remainder(tn_dtype dtype, scalar a, scalar b) {
    if (dtype_is_float(dtype))
        return (scalar){.real = fmod(a.real, b.real)};
    if (b.integer == 0)
        return b;
    scalar whole = scalar_combine(BINARY_MUL, dtype, scalar_combine(BINARY_DIV, dtype, a, b), b);
    return scalar_combine(BINARY_SUB, dtype, a, whole);
}

static scalar apply(const void *params, tn_dtype dtype, scalar a, scalar b) {
    scalar rest = truncated_remainder(dtype, a, b), zero = scalar_of(dtype, 0);
    bool as_in_c = *(const bool *)params;
    if (as_in_c || scalar_compare(COMPARE_EQUAL, dtype, rest, zero) ||
        scalar_compare(COMPARE_LESS, dtype, rest, zero) ==
            scalar_compare(COMPARE_LESS, dtype, b, zero))
        return rest;
    return scalar_combine(BINARY_ADD, dtype, rest, b);
}

__attribute__((flatten)) static tn_status mod_reference(const kernel_call *call) {
    return map_pairs(call, apply);
}

/* y = a - n b for a whole n, so the slopes are 1 and -n = (y - a) / b. */
static void mod_gradient(builder *b, const gradient_call *call) {
    value *const *in = call->forward->inputs;
    if (call->wanted[0])
        call->dx[0] = build_sum_to(b, call->dy[0], &in[0]->shape);
    if (call->wanted[1]) {
        value *removed = build_binary(b, BINARY_SUB, call->forward->outputs[0], in[0]);
        value *slope = build_binary(b, BINARY_DIV, removed, in[1]);
        call->dx[1] =
            build_sum_to(b, build_binary(b, BINARY_MUL, call->dy[0], slope), &in[1]->shape);
    }
}

/* (a, b) -> y. The parameter says whether the sign is as in C. */
static const primitive prim_mod = {.name = "mod",
                                   .params_size = sizeof(bool),
                                   .infer = infer_arithmetic,
                                   .reference = mod_reference,
                                   .gradient = mod_gradient,
                                   .flags = PRIMITIVE_ELEMENTWISE};

static void lower_mod(builder *b, lowering *op) {
    bool as_in_c = node_int(op->node, "fmod", 0);
    op->out[0] = build_broadcast(b, &prim_mod, &as_in_c, op->in[0], op->in[1], NULL);
}

const op_def op_mod = {
    .name = "Mod",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_mod,
    .roles = {[1] = ROLE_SETTING},
    .limits = "an integer divided by 0 leaves 0",
};
