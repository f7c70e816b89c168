/* Softmax and LogSoftmax. */
#include <math.h>

#include "ops/math/scalar.h"
#include "ops/movement.h"
#include "ops/operator.h"
#include "ops/reduce.h"

static tn_status softmax_reference(const kernel_call *call) {
    const softmax_params *p = call->params;
    const tn_tensor *x = call->in;
    int64_t width = shape_last(&x->shape), count = (int64_t)tn_shape_count(&x->shape);
    for (int64_t row = 0; row < count; row += width) {
        double top = -INFINITY, sum = 0;
        for (int64_t i = row; i < row + width; i++)
            top = fmax(top, scalar_get(x, i).real);
        for (int64_t i = row; i < row + width; i++)
            sum += exp(scalar_get(x, i).real - top);
        double log_sum = log(sum);
        for (int64_t i = row; i < row + width; i++) {
            double log_y = scalar_get(x, i).real - top - log_sum;
            double y = p->logarithm ? log_y : exp(log_y);
            scalar_set(call->out, i, (scalar){.real = p->zeros_for_nan && isnan(y) ? 0 : y});
        }
    }
    return TN_OK;
}

/* dx = y (dy - sum(dy y)), and for the logarithm dx = dy - exp(y) sum(dy). */
static tn_status softmax_grad_reference(const kernel_call *call) {
    bool logarithm = ((const softmax_params *)call->params)->logarithm;
    const float *dy = call->in[0].data, *y = call->in[1].data;
    float *dx = call->out->data;
    const tn_shape *shape = &call->out->shape;
    int64_t width = shape_last(shape), count = (int64_t)tn_shape_count(shape);
    for (int64_t row = 0; row < count; row += width) {
        double sum = 0;
        for (int64_t i = row; i < row + width; i++)
            sum += logarithm ? dy[i] : (double)dy[i] * y[i];
        for (int64_t i = row; i < row + width; i++)
            dx[i] = (float)(logarithm ? dy[i] - expf(y[i]) * sum : y[i] * (dy[i] - sum));
    }
    return TN_OK;
}

static void softmax_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    call->dx[0] = EMIT(b, &prim_softmax_grad, forward->params, call->dy[0], forward->outputs[0]);
}

const primitive prim_softmax = {.name = "softmax",
                                .params_size = sizeof(softmax_params),
                                .infer = infer_float_map,
                                .reference = softmax_reference,
                                .gradient = softmax_gradient,
                                .overwrites = 1};

const primitive prim_softmax_grad = {.name = "softmax_grad",
                                     .params_size = sizeof(softmax_params),
                                     .infer = infer_float_map,
                                     .reference = softmax_grad_reference,
                                     .overwrites = 1};

/* The variant says whether it is the logarithm. */
static void lower_softmax(builder *b, lowering *op) {
    int last = op->in[0]->shape.rank - 1;
    int axis = lower_axis(b, node_int(op->node, "axis", -1), last + 1);
    value *x = build_move_axis(b, op->in[0], axis, last);
    value *y = EMIT(b, &prim_softmax, &(softmax_params){.logarithm = lower_variant(op)}, x);
    op->out[0] = build_move_axis(b, y, last, axis);
}

const op_def op_softmax = {"Softmax", 1, 1, lower_softmax, .variant = false};
const op_def op_log_softmax = {"LogSoftmax", 1, 1, lower_softmax, .variant = true};
