/* Transpose: the axes in another order. */
#include "ops/movement.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/walk.h"

static void transpose_infer(builder *b, instruction *self) {
    const value *x = self->inputs[0];
    const int *order = ((const transpose_params *)self->params)->order;
    tn_shape shape = x->shape;
    unsigned seen = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        REQUIRE(b, order[axis] >= 0 && order[axis] < shape.rank && !(seen >> order[axis] & 1),
                "has an order that does not name each of the %d axes once", shape.rank);
        seen |= 1u << order[axis];
    }
    permute_sizes(shape.dims, order, shape.rank);
    build_output(b, self, x->dtype, &shape);
}

walk transpose_walk(const transpose_params *p, const tn_shape *x, const tn_shape *y) {
    int64_t strides[TN_MAX_RANK];
    shape_strides(x, strides);
    permute_sizes(strides, p->order, x->rank);
    walk w = walk_over(y);
    walk_add_broadcast(&w, y);
    walk_add(&w, 0, strides);
    return w;
}

static tn_status transpose_reference(const kernel_call *call) {
    walk_copy(transpose_walk(call->params, &call->in->shape, &call->out->shape), call->out,
              call->in);
    return TN_OK;
}

static void transpose_gradient(builder *b, const gradient_call *call) {
    const int *order = ((const transpose_params *)call->forward->params)->order;
    int inverse[TN_MAX_RANK] = {0};
    for (int axis = 0; axis < call->dy[0]->shape.rank; axis++)
        inverse[order[axis]] = axis;
    call->dx[0] = build_transpose(b, call->dy[0], inverse);
}

const primitive prim_transpose = {.name = "transpose",
                                  .params_size = sizeof(transpose_params),
                                  .infer = transpose_infer,
                                  .reference = transpose_reference,
                                  .gradient = transpose_gradient};

value *build_transpose(builder *b, value *x, const int *order) {
    transpose_params params = {0};
    bool moves = false;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        params.order[axis] = order[axis];
        moves |= order[axis] != axis;
    }
    return moves ? EMIT(b, &prim_transpose, &params, x) : x;
}

value *build_move_axis(builder *b, value *x, int from, int to) {
    int order[TN_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int other = axis - (axis > to); /* Its place among the axes that keep their order. */
        order[axis] = axis == to ? from : other + (other >= from);
    }
    return build_transpose(b, x, order);
}

static void lower_transpose(builder *b, lowering *op) {
    int rank = op->in[0]->shape.rank;
    const attribute *perm = node_attribute(op->node, "perm", ATTRIBUTE_INTS);
    axis_list order = {0};
    for (int axis = 0; axis < rank; axis++)
        order.axes[axis] = rank - 1 - axis;
    if (perm) {
        REQUIRE(b, perm->count == (size_t)rank, "orders %zu axes of a tensor that has %d",
                perm->count, rank);
        order = lower_axis_list(b, perm->ints, perm->count, rank);
    }
    op->out[0] = build_transpose(b, op->in[0], order.axes);
}

const op_def op_transpose = {"Transpose", 1, 1, lower_transpose,
                             .flags = OPERATOR_REARRANGES | OPERATOR_KEEPS_GRID};
