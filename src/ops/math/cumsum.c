/* CumSum and CumProd: running totals and products along an axis. */
#include "ops/math/scalar.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/walk.h"

typedef struct cumsum_params {
    int axis;
    binary_kind kind;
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
        scalar total = scalar_of(x->dtype, p->kind == BINARY_MUL);
        for (int64_t i = 0; i < v.size; i++) {
            int64_t at = along_line(v, line, p->reverse ? v.size - 1 - i : i);
            scalar next = p->kind == BINARY_ADD
                              ? scalar_combine(BINARY_ADD, x->dtype, total, scalar_get(x, at))
                              : scalar_combine(BINARY_MUL, x->dtype, total, scalar_get(x, at));
            scalar_set(call->out, at, p->exclusive ? total : next);
            total = next;
        }
    }
    return TN_OK;
}

/* From the far end, so that nothing is divided by an element that may be 0. */
static tn_status discount_reference(const kernel_call *call) {
    const cumsum_params *p = call->params;
    const float *dy = call->in[0].data, *x = call->in[1].data;
    axis_view v = view_around(&call->in->shape, p->axis);
    for (int64_t line = 0; line < v.outer * v.inner; line++) {
        double later = 0;
        for (int64_t i = 0; i < v.size; i++) {
            int64_t at = along_line(v, line, p->reverse ? i : v.size - 1 - i);
            double own = p->exclusive ? later : later + dy[at];
            ((float *)call->out->data)[at] = (float)own;
            later = own * x[at] + (p->exclusive ? dy[at] : 0);
        }
    }
    return TN_OK;
}

/* (dy, x) -> for each element, the sum of the later dy, each times the x that lie between. */
static const primitive prim_discount = {.name = "cumprod_grad",
                                        .params_size = sizeof(cumsum_params),
                                        .infer = cumsum_infer,
                                        .reference = discount_reference};

static void cumsum_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    cumsum_params params = *(const cumsum_params *)forward->params;
    if (params.kind == BINARY_ADD) {
        params.reverse = !params.reverse;
        call->dx[0] = EMIT(b, forward->primitive, &params, call->dy[0]);
        return;
    }
    value *later = EMIT(b, &prim_discount, &params, call->dy[0], forward->inputs[0]);
    params.exclusive = true;
    value *earlier = EMIT(b, forward->primitive, &params, forward->inputs[0]);
    call->dx[0] = build_binary(b, BINARY_MUL, earlier, later);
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
                            .kind = lower_variant(op),
                            .exclusive = node_int(op->node, "exclusive", 0),
                            .reverse = node_int(op->node, "reverse", 0)};
    op->out[0] = EMIT(b, &prim_cumsum, &params, op->in[0]);
}

const op_def op_cum_sum = {"CumSum", 2, 2, lower_cum_sum, BINARY_ADD};
const op_def op_cum_prod = {"CumProd", 2, 2, lower_cum_sum, BINARY_MUL};
