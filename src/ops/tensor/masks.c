/* Trilu, EyeLike and OneHot, which choose elements by their position. */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"

/* For each element of the last two axes, how far above the main diagonal it lies. */
static value *build_diagonals(builder *b, const tn_shape *shape) {
    REQUIRE(b, shape->rank >= 2, "has an input with %d axes; it needs at least 2", shape->rank);
    value *columns = build_positions(b, shape->dims[shape->rank - 1], 1, 2);
    return build_binary(b, BINARY_SUB, columns,
                        build_positions(b, shape->dims[shape->rank - 2], 0, 2));
}

static void lower_eye_like(builder *b, lowering *op) {
    const value *x = op->in[0];
    value *ones = build_is(b, build_diagonals(b, &x->shape), (double)node_int(op->node, "k", 0));
    op->out[0] = build_cast(b, ones, lower_dtype(b, op->node, "dtype", x->dtype));
}

static void lower_trilu(builder *b, lowering *op) {
    value *x = op->in[0], *diagonal = build_diagonals(b, &x->shape);
    value *k = op->in[1] ? lower_scalar(b, op->in[1], "diagonal") : build_scalar(b, TN_INT64, 0);
    value *dropped = node_int(op->node, "upper", 1) ? build_compare(b, COMPARE_LESS, diagonal, k)
                                                    : build_compare(b, COMPARE_LESS, k, diagonal);
    op->out[0] = build_fill_where(b, dropped, 0, x);
}

static void lower_one_hot(builder *b, lowering *op) {
    tn_shape shape = op->in[0]->shape;
    SUPPORT(b, shape.rank < TN_MAX_RANK, "gives a tensor of more than %d axes", TN_MAX_RANK);
    int axis = lower_axis(b, node_int(op->node, "axis", -1), ++shape.rank);
    for (int i = shape.rank - 1; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = 1;
    int64_t depth = 0;
    lower_exactly(b, op->in[1], "depth", &depth, 1);
    value *positions = build_positions(b, depth, axis, shape.rank);

    value *index = build_reshape(b, build_cast(b, op->in[0], TN_INT64), &shape);
    value *negative = build_compare(b, COMPARE_LESS, index, build_scalar(b, TN_INT64, 0));
    index = build_where(b, negative, build_with_number(b, BINARY_ADD, index, (double)depth), index);
    value *values = build_reshape(b, op->in[2], &SHAPE(2));
    op->out[0] = build_where(b, build_compare(b, COMPARE_EQUAL, index, positions),
                             build_narrow(b, values, 0, 1, 1), build_narrow(b, values, 0, 0, 1));
}

const op_def op_eye_like = {"EyeLike", 1, 1, lower_eye_like, .roles = {ROLE_SETTING}};
const op_def op_trilu = {"Trilu", 1, 2, lower_trilu};
const op_def op_one_hot = {
    .name = "OneHot",
    .fewest_inputs = 3,
    .most_inputs = 3,
    .lower = lower_one_hot,
    .roles = {ROLE_SETTING, ROLE_SETTING, ROLE_SETTING},
};
