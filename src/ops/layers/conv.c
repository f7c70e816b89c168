/* The convolution primitives. */
#include "ops/layers/conv.h"

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"

static tn_shape result_shape(const conv_params *p, const value *operand, const int64_t *sizes,
                             int64_t channels) {
    if (p->window.rank)
        return window_shape(&p->window, sizes, channels);
    tn_shape shape = operand->shape;
    shape.dims[shape.rank - 1] = channels;
    return shape;
}

tn_shape conv_output_shape(const conv_params *p, const value *x) {
    return result_shape(p, x, p->window.out, p->out_channels);
}

static void infer_conv(builder *b, instruction *self) {
    tn_shape shape = conv_output_shape(self->params, self->inputs[CONV_X]);
    build_output(b, self, TN_FLOAT32, &shape);
}

static void infer_grad_input(builder *b, instruction *self) {
    const conv_params *p = self->params;
    tn_shape shape = result_shape(p, self->inputs[CONV_X], p->window.in, p->in_channels);
    build_output(b, self, TN_FLOAT32, &shape);
}

static void infer_grad_weights(builder *b, instruction *self) {
    build_output(b, self, TN_FLOAT32, &SHAPE((int64_t)conv_stored_weights(self->params)));
}

static void infer_grads(builder *b, instruction *self) {
    infer_grad_input(b, self);
    infer_grad_weights(b, self);
}

uint64_t conv_multiply_adds(const instruction *self) {
    const conv_params *p = self->params;
    return (uint64_t)(p->window.batch * volume(p->window.out)) * conv_stored_weights(p);
}

uint64_t conv_grads_multiply_adds(const instruction *self) {
    return 2 * conv_multiply_adds(self);
}

typedef enum unknown {
    SOLVE_FOR_Y,
    SOLVE_FOR_X,
    SOLVE_FOR_W
} unknown;

/* All the primitives sum over the same triples of an x, a weight and a y: each adds the product
 * of two to the third. The weights are outermost, so that a pattern is only a shorter list. */
static void contract(const conv_params *p, unknown target, float *x, float *w, float *y,
                     const float *scale) {
    const window *win = &p->window;
    int64_t in_pixels = volume(win->in), out_pixels = volume(win->out);
    for (size_t k = 0; k < conv_stored_weights(p); k++) {
        weight_place at = conv_stored_place(p, k);
        int64_t tap = conv_tap_index(p, &at);
        float weight = target == SOLVE_FOR_W ? 0 : w[k] * (scale ? scale[at.out] : 1);
        double sum = 0;
        for (int64_t pixel = 0; pixel < out_pixels; pixel++) {
            int64_t source = window_source(win, pixel, tap);
            for (int64_t n = 0; source >= 0 && n < win->batch; n++) {
                float *input = &x[(n * in_pixels + source) * p->in_channels + at.in];
                float *output = &y[(n * out_pixels + pixel) * p->out_channels + at.out];
                if (target == SOLVE_FOR_Y)
                    *output += weight * *input;
                else if (target == SOLVE_FOR_X)
                    *input += weight * *output;
                else
                    sum += (double)*input * *output;
            }
        }
        if (target == SOLVE_FOR_W)
            w[k] = (float)sum;
    }
}

static float *start_from_residual(const kernel_call *call) {
    const float *residual = call->in[CONV_RESIDUAL].data;
    float *out = call->out[0].data;
    for (size_t i = 0, count = tn_shape_count(&call->out[0].shape); i < count; i++)
        out[i] = residual ? residual[i] : 0;
    return out;
}

static tn_status conv_reference(const kernel_call *call) {
    const conv_params *p = call->params;
    const float *bias = call->in[CONV_BIAS].data;
    float *y = start_from_residual(call);
    contract(p, SOLVE_FOR_Y, call->in[CONV_X].data, call->in[CONV_W].data, y,
             call->in[CONV_SCALE].data);
    for (size_t i = 0, count = tn_shape_count(&call->out[0].shape); i < count; i++)
        y[i] = clamp_apply(p->clamp, y[i] + (bias ? bias[i % (size_t)p->out_channels] : 0));
    return TN_OK;
}

static tn_status grad_input_reference(const kernel_call *call) {
    contract(call->params, SOLVE_FOR_X, start_from_residual(call), call->in[CONV_W].data,
             call->in[CONV_X].data, call->in[CONV_SCALE].data);
    return TN_OK;
}

static tn_status grad_weights_reference(const kernel_call *call) {
    contract(call->params, SOLVE_FOR_W, call->in[0].data, call->out[0].data, call->in[1].data,
             NULL);
    return TN_OK;
}

static tn_status grads_reference(const kernel_call *call) {
    float *dy = call->in[CONV_X].data;
    contract(call->params, SOLVE_FOR_W, call->in[CONV_GRADS_X].data, call->out[1].data, dy, NULL);
    contract(call->params, SOLVE_FOR_X, start_from_residual(call), call->in[CONV_W].data, dy, NULL);
    return TN_OK;
}

static value *weight_gradient(builder *b, const conv_params *p, value *x, value *dy,
                              const value *w) {
    return build_reshape(b, EMIT(b, &prim_conv_grad_weights, p, x, dy), &w->shape);
}

/* A scale is fused only where neither it nor the weights learn. */
static void conv_gradient(builder *b, const gradient_call *call) {
    value *const *in = call->forward->inputs, *dy = call->dy[0];
    conv_params p = *(const conv_params *)call->forward->params;
    if (clamp_is_set(p.clamp))
        dy = EMIT(b, &prim_unary_grad, (&(unary_params){UNARY_CLAMP, p.clamp.low, p.clamp.high}),
                  dy, call->forward->outputs[0]);
    p.clamp = NO_CLAMP;
    if (call->wanted[CONV_BIAS])
        call->dx[CONV_BIAS] = build_sum_to(b, dy, &in[CONV_BIAS]->shape);
    if (call->wanted[CONV_W])
        call->dx[CONV_W] = weight_gradient(b, &p, in[CONV_X], dy, in[CONV_W]);
    if (call->wanted[CONV_X])
        call->dx[CONV_X] =
            EMIT(b, &prim_conv_grad_input, &p, dy, in[CONV_W], NULL, NULL, in[CONV_SCALE]);
    call->dx[CONV_RESIDUAL] = dy;
}

/* For ConvTranspose, which is this primitive in a forward pass. */
static void grad_input_gradient(builder *b, const gradient_call *call) {
    value *const *in = call->forward->inputs, *dy = call->dy[0];
    const conv_params *p = call->forward->params;
    if (call->wanted[CONV_W])
        call->dx[CONV_W] = weight_gradient(b, p, dy, in[CONV_X], in[CONV_W]);
    if (call->wanted[CONV_X])
        call->dx[CONV_X] = EMIT(b, &prim_conv, p, dy, in[CONV_W]);
    call->dx[CONV_RESIDUAL] = dy;
}

const primitive prim_conv = {
    .name = "conv",
    .params_size = sizeof(conv_params),
    .infer = infer_conv,
    .reference = conv_reference,
    .multiply_adds = conv_multiply_adds,
    .gradient = conv_gradient,
    .overwrites = 1 << CONV_RESIDUAL,
};

const primitive prim_conv_grad_input = {
    .name = "conv_grad_input",
    .params_size = sizeof(conv_params),
    .infer = infer_grad_input,
    .reference = grad_input_reference,
    .multiply_adds = conv_multiply_adds,
    .gradient = grad_input_gradient,
    .overwrites = 1 << CONV_RESIDUAL,
};

const primitive prim_conv_grad_weights = {
    .name = "conv_grad_weights",
    .params_size = sizeof(conv_params),
    .infer = infer_grad_weights,
    .reference = grad_weights_reference,
    .multiply_adds = conv_multiply_adds,
};

const primitive prim_conv_grads = {
    .name = "conv_grads",
    .params_size = sizeof(conv_params),
    .infer = infer_grads,
    .reference = grads_reference,
    .multiply_adds = conv_grads_multiply_adds,
    .overwrites = 1 << CONV_RESIDUAL | 1 << CONV_GRADS_X,
};

void conv_add_weights_to_key(weight_key *key, const instruction *what, bool constant) {
    const conv_params *p = what->params;
    KEY_ADD(key, p->in_channels, p->out_channels, p->groups, p->strides.out, p->strides.in,
            p->pattern.identity, constant ? value_identity(what->inputs[CONV_W]) : 0,
            constant ? value_identity(what->inputs[CONV_SCALE]) : 0);
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        KEY_ADD(key, p->window.kernel[axis], p->strides.tap[axis]);
}

value *conv_weights_in_place(value *w, bool in_first, conv_params *p) {
    int rank = w->shape.rank, source_axis[TN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (const instruction *moved; (moved = produced_by(w, &prim_transpose)); w = moved->inputs[0])
        for (int axis = 0; axis < rank; axis++)
            source_axis[axis] = ((const transpose_params *)moved->params)->order[source_axis[axis]];
    int64_t strides[TN_MAX_RANK];
    shape_strides(&w->shape, strides);
    p->strides = (weight_strides){.out = strides[source_axis[in_first]],
                                  .in = strides[source_axis[!in_first]],
                                  .tap = {1, 1, 1}};
    for (int axis = 2; axis < rank; axis++)
        p->strides.tap[WINDOW_AXES - rank + axis] = strides[source_axis[axis]];
    return w;
}
