#include "ops/layers/integer.h"

#include "base/memory.h"

static void infer_encode(builder *b, instruction *self) {
    build_output(b, self, TN_UINT8, &self->inputs[0]->shape);
}

static void infer_decode(builder *b, instruction *self) {
    build_output(b, self, TN_FLOAT32, &self->inputs[0]->shape);
}

static tn_status encode_reference(const kernel_call *call) {
    const byte_encoding *e = call->params;
    const float *x = call->in[0].data;
    uint8_t *y = call->out[0].data;
    for (size_t i = 0, count = tn_shape_count(&call->out[0].shape); i < count; i++) {
        float steps = fminf(fmaxf(x[i] / e->scale, e->steps.low), e->steps.high);
        y[i] = (uint8_t)((int32_t)rintf(steps) + e->zero);
    }
    return TN_OK;
}

static tn_status decode_reference(const kernel_call *call) {
    const byte_encoding *e = call->params;
    const uint8_t *x = call->in[0].data;
    float *y = call->out[0].data;
    for (size_t i = 0, count = tn_shape_count(&call->out[0].shape); i < count; i++)
        y[i] = (float)(x[i] - e->zero) * e->scale;
    return TN_OK;
}

static void infer_conv(builder *b, instruction *self) {
    const integer_conv_params *p = self->params;
    tn_shape shape = conv_output_shape(&p->conv, self->inputs[CONV_X]);
    build_output(b, self, p->requantizes ? TN_UINT8 : TN_FLOAT32, &shape);
}

/* The weights are outermost, so that a pattern is only a shorter list. */
static void convolve(int32_t *sums, const kernel_call *call) {
    const integer_conv_params *p = call->params;
    const conv_params *conv = &p->conv;
    const window *win = &conv->window;
    const uint8_t *x = call->in[CONV_X].data;
    const float *w = call->in[CONV_W].data, *step = call->in[CONV_STEP].data;
    for (size_t k = 0; k < conv_stored_weights(conv); k++) {
        weight_place at = conv_stored_place(conv, k);
        int32_t weight = integer_weight(w[k], step[at.out]);
        for (int64_t pixel = 0; weight && pixel < win->batch * volume(win->out); pixel++) {
            int64_t source = window_source(win, pixel, conv_tap_index(conv, &at));
            if (source >= 0)
                sums[pixel * conv->out_channels + at.out] +=
                    weight * (x[source * conv->in_channels + at.in] - p->x_zero);
        }
    }
}

/* A statement for each product, so that no compiler fuses it with the sum. */
static uint8_t requantize(const requantization *r, float v, const uint8_t *residual) {
    if (residual) {
        float own = (r->rounds_twice ? rintf(v) : v) * r->gain;
        float other = (float)(*residual - r->residual_zero) * r->residual_gain;
        v = clamp_apply(r->clamp, own + other);
    }
    return (uint8_t)((int32_t)rintf(v) + r->zero);
}

static tn_status conv_reference(const kernel_call *call) {
    const integer_conv_params *p = call->params;
    const float *scale = call->in[CONV_SCALE].data, *bias = call->in[CONV_BIAS].data;
    const uint8_t *residual = call->in[CONV_RESIDUAL].data;
    size_t count = tn_shape_count(&call->out[0].shape), channels = (size_t)p->conv.out_channels;
    int32_t *sums = mem_alloc(count, sizeof *sums);
    if (!sums)
        return TN_ERROR_MEMORY;
    convolve(sums, call);
    for (size_t i = 0; i < count; i++) {
        float scaled = (float)sums[i] * scale[i % channels];
        float v = clamp_apply(p->conv.clamp, scaled + bias[i % channels]);
        if (p->requantizes)
            ((uint8_t *)call->out[0].data)[i] =
                requantize(&p->then, v, residual ? residual + i : NULL);
        else
            ((float *)call->out[0].data)[i] = v;
    }
    mem_free(sums);
    return TN_OK;
}

weight_key integer_conv_key(const instruction *what) {
    const integer_conv_params *p = what->params;
    weight_key key = {0};
    conv_add_weights_to_key(&key, what, true);
    KEY_ADD(&key, p->x_zero, p->requantizes, value_identity(what->inputs[CONV_BIAS]),
            value_identity(what->inputs[CONV_STEP]));
    return key;
}

const primitive prim_encode = {
    .name = "encode",
    .params_size = sizeof(byte_encoding),
    .infer = infer_encode,
    .reference = encode_reference,
};

const primitive prim_decode = {
    .name = "decode",
    .params_size = sizeof(byte_encoding),
    .infer = infer_decode,
    .reference = decode_reference,
};

const primitive prim_integer_conv = {
    .name = "integer_conv",
    .params_size = sizeof(integer_conv_params),
    .infer = infer_conv,
    .reference = conv_reference,
    .multiply_adds = conv_multiply_adds,
    .overwrites = 1 << CONV_RESIDUAL,
};
