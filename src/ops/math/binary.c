/* Arithmetic on two broadcast operands. */
#include <math.h>

#include "ops/math/broadcast.h"
#include "ops/reduce.h"

static scalar apply(const void *params, tn_dtype dtype, scalar a, scalar b) {
    return scalar_combine(((const binary_params *)params)->kind, dtype, a, b);
}

__attribute__((flatten)) static tn_status binary_reference(const kernel_call *call) {
    return map_pairs(call, apply);
}

/* Where the base is 0, a zero exponent and the logarithm would otherwise give 0 * inf. A root's
 * infinite slope there counts as 0, like that of UNARY_SQRT. */
static value *power_slope(builder *b, const instruction *forward, int side) {
    value *base = forward->inputs[0], *exponent = forward->inputs[1];
    if (side == 1) {
        value *log = build_unary(b, UNARY_LOG, build_fill_where(b, build_is(b, base, 0), 1, base));
        return build_binary(b, BINARY_MUL, forward->outputs[0], log);
    }
    value *lowered = build_with_number(b, BINARY_SUB, exponent, 1);
    value *power = build_binary(b, BINARY_POW, base, lowered);
    power = build_fill_where(b, build_is(b, build_magnitude(b, power), INFINITY), 0, power);
    return build_binary(b, BINARY_MUL, power, exponent);
}

/* The operand that was chosen gets dy, and a tie is shared. */
static value *chosen_share(builder *b, value *dy, value *own, value *other, value *y) {
    value *tie = build_compare(b, COMPARE_EQUAL, own, other);
    value *share = build_where(b, tie, build_with_number(b, BINARY_MUL, dy, 0.5), dy);
    return build_fill_where(b, build_compare(b, COMPARE_NOT_EQUAL, own, y), 0, share);
}

/* Factors that are the same all along the broadcast axes are applied after the sum. */
static value *side_gradient(builder *b, const instruction *forward, value *dy, int side) {
    value *own = forward->inputs[side], *other = forward->inputs[!side], *y = forward->outputs[0];
    switch (((const binary_params *)forward->params)->kind) {
    case BINARY_ADD: break;
    case BINARY_SUB:
        if (side == 1)
            return build_unary(b, UNARY_NEG, build_sum_to(b, dy, &own->shape));
        break;
    case BINARY_MUL_NONZERO:
    case BINARY_MUL: dy = build_binary(b, BINARY_MUL_NONZERO, dy, other); break;
    case BINARY_DIV_NONZERO:
    case BINARY_DIV:
        if (side == 1) {
            value *sum = build_sum_to(b, build_binary(b, BINARY_MUL_NONZERO, dy, y), &own->shape);
            return build_unary(b, UNARY_NEG, build_binary(b, BINARY_DIV_NONZERO, sum, own));
        }
        dy = build_binary(b, BINARY_DIV_NONZERO, dy, other);
        break;
    case BINARY_POW:
        dy = build_binary(b, BINARY_MUL_NONZERO, dy, power_slope(b, forward, side));
        break;
    case BINARY_MIN:
    case BINARY_MAX: dy = chosen_share(b, dy, own, other, y); break;
    }
    return build_sum_to(b, dy, &own->shape);
}

static void binary_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    bool square = ((const binary_params *)forward->params)->kind == BINARY_MUL &&
                  forward->inputs[0] == forward->inputs[1];
    /* The right side goes first, since it is more often the small one. The left is then the last to
     * read dy, and may be written over it. */
    for (int side = 1; side >= 0; side--)
        if (call->wanted[side])
            call->dx[side] = square && side == 0 && call->wanted[1]
                                 ? call->dx[1]
                                 : side_gradient(b, forward, call->dy[0], side);
}

const primitive prim_binary = {.name = "binary",
                               .params_size = sizeof(binary_params),
                               .infer = infer_arithmetic,
                               .reference = binary_reference,
                               .gradient = binary_gradient,
                               .flags = PRIMITIVE_ELEMENTWISE,
                               .overwrites = 1 << 0 | 1 << 1};

value *build_binary(builder *b, binary_kind kind, value *left, value *right) {
    return build_broadcast(b, &prim_binary, &(binary_params){kind}, left, right, NULL);
}

value *build_with_number(builder *b, binary_kind kind, value *x, double number) {
    return build_binary(b, kind, x, build_scalar(b, x->dtype, number));
}
