/* Reshape: the same elements under another shape. */
#include "ops/movement.h"
#include "ops/rebatch.h"
#include "ops/tensor/operands.h"

static void reshape_infer(builder *b, instruction *self) {
    const value *x = self->inputs[0];
    const tn_shape *shape = &((const shape_params *)self->params)->shape;
    REQUIRE(b, shape_is_valid(shape) && tn_shape_count(shape) == value_count(x),
            "cannot give a tensor of shape %s the shape %s", shape_text(&x->shape).text,
            shape_text(shape).text);
    build_output(b, self, x->dtype, shape);
}

static void reshape_gradient(builder *b, const gradient_call *call) {
    call->dx[0] = build_reshape(b, call->dy[0], &call->forward->inputs[0]->shape);
}

const primitive prim_reshape = {.name = "reshape",
                                .params_size = sizeof(shape_params),
                                .infer = reshape_infer,
                                .gradient = reshape_gradient,
                                .flags = PRIMITIVE_VIEW};

value *build_reshape(builder *b, value *x, const tn_shape *shape) {
    return shape_equal(&x->shape, shape) ? x : EMIT(b, &prim_reshape, &(shape_params){*shape}, x);
}

value *build_flatten(builder *b, value *x) {
    return build_reshape(b, x, &SHAPE((int64_t)value_count(x)));
}

value *build_raise_rank(builder *b, value *x, int rank) {
    int added = rank - x->shape.rank;
    if (added <= 0)
        return x;
    tn_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = axis < added ? 1 : x->shape.dims[axis - added];
    return build_reshape(b, x, &shape);
}

value *build_squeeze(builder *b, value *x, unsigned axes) {
    tn_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1))
            shape.dims[shape.rank++] = x->shape.dims[axis];
    return build_reshape(b, x, &shape);
}

/* A size of 0 is the input's, unless `allowzero` is set, and one size of -1 is what remains. */
static void lower_reshape(builder *b, lowering *op) {
    const tn_shape *from = &op->in[0]->shape, asked = lower_shape(b, op->in[1]);
    bool zero_copies = !node_int(op->node, "allowzero", 0);
    tn_shape shape = asked;
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && zero_copies) {
            REQUIRE(b, axis < from->rank, "copies the size of axis %d of a tensor with %d axes",
                    axis, from->rank);
            shape.dims[axis] = from->dims[axis];
        } else if (shape.dims[axis] == -1 && open < 0) {
            open = axis;
            shape.dims[axis] = 1;
        }
    }
    if (open >= 0) {
        size_t known = shape_is_valid(&shape) ? tn_shape_count(&shape) : 0;
        REQUIRE(b, known && tn_shape_count(from) % known == 0,
                "cannot give a tensor of shape %s the shape %s", shape_text(from).text,
                shape_text(&asked).text);
        shape.dims[open] = (int64_t)(tn_shape_count(from) / known);
    }
    op->out[0] = build_reshape(b, op->in[0], &shape);
}

const op_def op_reshape = {
    .name = "Reshape",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_reshape,
    .rebatch = rebatch_reshape,
    .flags = OPERATOR_RESHAPES,
};
