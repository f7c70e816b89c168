/* Tile: copies of a tensor side by side. */
#include "ops/movement.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/walk.h"

static value *repeat_axis(builder *b, value *x, int axis, int64_t times) {
    axis_view v = view_around(&x->shape, axis);
    tn_shape shape = x->shape;
    x = build_reshape(b, x, &SHAPE(v.outer, 1, v.size, v.inner));
    x = build_expand(b, x, &SHAPE(v.outer, times, v.size, v.inner));
    shape.dims[axis] *= times;
    return build_reshape(b, x, &shape);
}

static void lower_tile(builder *b, lowering *op) {
    value *x = op->in[0];
    int64_t repeats[TN_MAX_RANK] = {0};
    lower_exactly(b, op->in[1], "repeats", repeats, x->shape.rank);
    for (int axis = x->shape.rank - 1; axis >= 0; axis--)
        if (repeats[axis] != 1)
            x = repeat_axis(b, x, axis, repeats[axis]);
    op->out[0] = x;
}

const op_def op_tile = {"Tile", 2, 2, lower_tile, .flags = OPERATOR_KEEPS_GRID};
