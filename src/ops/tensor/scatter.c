/* ScatterElements and ScatterND: a copy of a tensor with some parts updated. */
#include "ops/math/broadcast.h"
#include "ops/movement.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/operands.h"

typedef struct scatter_params {
    bool combines; /* Otherwise an update replaces what was there. */
    binary_kind kind;
} scatter_params;

static void scatter_infer(builder *b, instruction *self) {
    const value *table = self->inputs[0], *updates = self->inputs[2];
    tn_shape shape = self->inputs[1]->shape;
    SUPPORT(b, shape.rank + table->shape.rank - 1 <= TN_MAX_RANK,
            "needs updates of more than %d axes", TN_MAX_RANK);
    for (int axis = 1; axis < table->shape.rank; axis++)
        shape.dims[shape.rank++] = table->shape.dims[axis];
    REQUIRE(b, shape_equal(&shape, &updates->shape), "has updates of shape %s where %s is needed",
            shape_text(&updates->shape).text, shape_text(&shape).text);
    build_output(b, self, common_dtype(b, table, updates), &table->shape);
}

static tn_status scatter_reference(const kernel_call *call) {
    const scatter_params *p = call->params;
    const tn_tensor *y = call->out, *updates = &call->in[2];
    const int64_t *positions = call->in[1].data;
    int64_t width = view_around(&y->shape, 0).inner;
    int64_t count = (int64_t)tn_shape_count(&call->in[1].shape);
    elements_convert(y->dtype, y->data, y->dtype, call->in[0].data, tn_shape_count(&y->shape));
    for (int64_t i = 0; i < count; i++) {
        int64_t to = positions[i] * width, from = i * width;
        if (!p->combines)
            copy_elements(y->data, to, updates->data, from, width, tn_dtype_size(y->dtype));
        for (int64_t j = 0; p->combines && j < width; j++)
            scalar_set(y, to + j,
                       scalar_combine(p->kind, y->dtype, scalar_get(y, to + j),
                                      scalar_get(updates, from + j)));
    }
    return TN_OK;
}

static void scatter_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    value *dy = call->dy[0], *positions = forward->inputs[1];
    if (call->wanted[2])
        call->dx[2] = build_gather(b, dy, positions, 0);
    if (!call->wanted[0])
        return;
    if (((const scatter_params *)forward->params)->combines) {
        call->dx[0] = dy;
    } else {
        value *zeros = build_constant(b, dy->dtype, &forward->inputs[2]->shape, NULL);
        call->dx[0] = EMIT(b, forward->primitive, forward->params, dy, positions, zeros);
    }
}

/* (table, checked positions, updates) -> y, replacing or adding. */
static const primitive prim_scatter = {.name = "scatter",
                                       .params_size = sizeof(scatter_params),
                                       .infer = scatter_infer,
                                       .reference = scatter_reference,
                                       .gradient = scatter_gradient};

/* The same for products and extremes. */
static const primitive prim_scatter_reduce = {.name = "scatter_reduce",
                                              .params_size = sizeof(scatter_params),
                                              .infer = scatter_infer,
                                              .reference = scatter_reference};

value *build_scatter(builder *b, located at, value *updates) {
    return EMIT(b, &prim_scatter, &(scatter_params){0}, at.table, at.positions, updates);
}

value *build_scatter_add(builder *b, located at, value *updates) {
    return EMIT(b, &prim_scatter, &(scatter_params){true}, at.table, at.positions, updates);
}

static void lower_scatter(builder *b, lowering *op, located at) {
    static const char *const names[] = {"none", "add", "mul", "max", "min", NULL};
    static const scatter_params reductions[] = {{false, BINARY_ADD},
                                                {true, BINARY_ADD},
                                                {true, BINARY_MUL},
                                                {true, BINARY_MAX},
                                                {true, BINARY_MIN}};
    const scatter_params *p = &reductions[lower_choice(b, op->node, "reduction", names)];
    const primitive *what = p->kind == BINARY_ADD ? &prim_scatter : &prim_scatter_reduce;
    value *y = EMIT(b, what, p, at.table, at.positions, op->in[2]);
    op->out[0] = build_reshape(b, y, &op->in[0]->shape);
}

static void lower_scatter_elements(builder *b, lowering *op) {
    lower_scatter(b, op, locate_elements(b, op->in[0], op->in[1], node_int(op->node, "axis", 0)));
}

static void lower_scatter_nd(builder *b, lowering *op) {
    lower_scatter(b, op, locate_tuples(b, op->in[0], op->in[1], 0));
}

static const char limits[] = "no gradient for the reductions mul, max and min; mean only of floats";

const op_def op_scatter_elements = {
    .name = "ScatterElements",
    .fewest_inputs = 3,
    .most_inputs = 3,
    .lower = lower_scatter_elements,
    .limits = limits,
};
const op_def op_scatter_nd = {"ScatterND", 3, 3, lower_scatter_nd, .limits = limits};
