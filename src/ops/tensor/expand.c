/* Expand: broadcasting to a shape. */
#include "ops/movement.h"
#include "ops/rebatch.h"
#include "ops/reduce.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/walk.h"

static void expand_infer(builder *b, instruction *self) {
    const value *x = self->inputs[0];
    const tn_shape *shape = &((const shape_params *)self->params)->shape;
    tn_shape both;
    REQUIRE(b,
            x->shape.rank == shape->rank && shape_broadcast(&x->shape, shape, &both) &&
                shape_equal(&both, shape),
            "cannot broadcast the shape %s to %s", shape_text(&x->shape).text,
            shape_text(shape).text);
    build_output(b, self, x->dtype, shape);
}

static tn_status expand_reference(const kernel_call *call) {
    walk w = walk_over(&call->out->shape);
    walk_add_broadcast(&w, &call->out->shape);
    walk_add_broadcast(&w, &call->in->shape);
    walk_copy(w, call->out, call->in);
    return TN_OK;
}

static void expand_gradient(builder *b, const gradient_call *call) {
    call->dx[0] = build_sum_to(b, call->dy[0], &call->forward->inputs[0]->shape);
}

static void expand_permute(void *params, const int *order, int rank) {
    permute_sizes(((shape_params *)params)->shape.dims, order, rank);
}

const primitive prim_expand = {.name = "expand",
                               .params_size = sizeof(shape_params),
                               .infer = expand_infer,
                               .reference = expand_reference,
                               .gradient = expand_gradient,
                               .permute = expand_permute};

value *build_expand(builder *b, value *x, const tn_shape *shape) {
    x = build_raise_rank(b, x, shape->rank);
    return shape_equal(&x->shape, shape) ? x : EMIT(b, &prim_expand, &(shape_params){*shape}, x);
}

static void lower_expand(builder *b, lowering *op) {
    tn_shape asked = lower_shape(b, op->in[1]), shape;
    REQUIRE(b, shape_broadcast(&op->in[0]->shape, &asked, &shape),
            "cannot broadcast the shape %s to %s", shape_text(&op->in[0]->shape).text,
            shape_text(&asked).text);
    op->out[0] = build_expand(b, op->in[0], &shape);
}

const op_def op_expand = {
    .name = "Expand",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_expand,
    .rebatch = rebatch_sizes,
    .flags = OPERATOR_KEEPS_GRID,
};
