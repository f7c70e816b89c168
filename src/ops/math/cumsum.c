/* CumSum: running totals along an axis. */
#include "ops/math/scalar.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/walk.h"

typedef struct cumsum_params {
    int axis;
    bool exclusive, reverse;
} cumsum_params;

static void cumsum_infer(builder *b, instruction *self) {
    build_output(b, self, self->inputs[0]->dtype, &self->inputs[0]->shape);
}

__attribute__((flatten)) static tn_status cumsum_reference(const kernel_call *call) {
    const cumsum_params *p = call->params;
    const tn_tensor *x = call->in;
    axis_view v = view_around(&x->shape, p->axis);
    for (int64_t line = 0; line < v.outer * v.inner; line++) {
        scalar total = scalar_of(x->dtype, 0);
        for (int64_t i = 0; i < v.size; i++) {
            int64_t at = along_line(v, line, p->reverse ? v.size - 1 - i : i);
            scalar next = scalar_combine(BINARY_ADD, x->dtype, total, scalar_get(x, at));
            scalar_set(call->out, at, p->exclusive ? total : next);
            total = next;
        }
    }
    return TN_OK;
}

static void cumsum_gradient(builder *b, const gradient_call *call) {
    cumsum_params params = *(const cumsum_params *)call->forward->params;
    params.reverse = !params.reverse;
    call->dx[0] = EMIT(b, call->forward->primitive, &params, call->dy[0]);
}

/* (x) -> y */
static const primitive prim_cumsum = {.name = "cumsum",
                                      .params_size = sizeof(cumsum_params),
                                      .infer = cumsum_infer,
                                      .reference = cumsum_reference,
                                      .gradient = cumsum_gradient,
                                      .permute = permute_leading_axis};

static void lower_cum_sum(builder *b, lowering *op) {
    int64_t axis = 0;
    lower_exactly(b, op->in[1], "axis", &axis, 1);
    cumsum_params params = {.axis = lower_axis(b, axis, op->in[0]->shape.rank),
                            .exclusive = node_int(op->node, "exclusive", 0),
                            .reverse = node_int(op->node, "reverse", 0)};
    op->out[0] = EMIT(b, &prim_cumsum, &params, op->in[0]);
}

const op_def op_cum_sum = {"CumSum", 2, 2, lower_cum_sum, .limits = "static axis"};
