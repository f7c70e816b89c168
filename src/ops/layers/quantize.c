#include "ops/layers/quantize.h"

#include <string.h>

#include "graph/dtype.h"

channel_indexer quantize_channels(const channel_indexer *survivors, const tn_shape *x,
                                  const tn_shape *each) {
    size_t channels = tn_shape_count(each);
    if (channels > 1 && (survivors->positions || survivors->block))
        return *survivors;
    int axis = 0;
    while (channels > 1 && each->dims[axis] == 1)
        axis++;
    return map_channels(x, axis, channels);
}

static channel_indexer channels_of(const kernel_call *call) {
    const quantize_params *p = call->params;
    return quantize_channels(&p->survivors, &call->in[QUANTIZE_X].shape,
                             &call->in[QUANTIZE_SCALE].shape);
}

/* What rounds one channel. The bounds are counted from its zero point. */
typedef struct rule {
    clamp before, steps;
    float scale;
} rule;

/* Adding 2^23 leaves no bits for a fraction. Unlike rintf(), that vectorizes on every processor. */
static inline float nearest_integer(float x) {
    float shift = fabsf(x) < 0x1p23f ? 0x1p23f : 0;
    return copysignf(fabsf(x) + shift - shift, x);
}

static inline rule make_rule(const quantize_params *p, float scale, float zero_point) {
    float zero = nearest_integer(zero_point);
    return (rule){p->clamp, {p->lowest - zero, p->highest - zero}, scale};
}

static inline rule rule_of(const kernel_call *call, size_t channel) {
    return make_rule(call->params, ((const float *)call->in[QUANTIZE_SCALE].data)[channel],
                     ((const float *)call->in[QUANTIZE_ZERO_POINT].data)[channel]);
}

/* One element, in units of its scale and counted from its zero point. */
typedef struct rounding {
    float exact, steps;
    bool in_range, passes;
} rounding;

static inline rounding round_element(rule by, float x) {
    float exact = clamp_apply(by.before, x) / by.scale, nearest = nearest_integer(exact);
    bool in_range = !(nearest < by.steps.low || nearest > by.steps.high);
    return (rounding){exact, clamp_apply(by.steps, nearest), in_range,
                      in_range && clamp_passes(by.before, x)};
}

static void round_channel(float *y, const float *x, size_t count, rule by) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        y[i] = round_element(by, x[i]).steps * by.scale;
}

/* The elements have consecutive channels, from `first` on. */
static void round_channels(float *y, const float *x, size_t count, const kernel_call *call,
                           size_t first) {
    const quantize_params p = *(const quantize_params *)call->params;
    const float *scale = (const float *)call->in[QUANTIZE_SCALE].data + first;
    const float *zero_point = (const float *)call->in[QUANTIZE_ZERO_POINT].data + first;
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        y[i] = round_element(make_rule(&p, scale[i], zero_point[i]), x[i]).steps * scale[i];
}

/* Every quantized weight goes through this when a plan is made, so it takes a stretch at a time. */
static tn_status quantize_reference(const kernel_call *call) {
    channel_indexer map = channels_of(call);
    const float *x = call->in[QUANTIZE_X].data;
    float *y = call->out[0].data;
    uint8_t *marks = call->output_count > 1 ? call->out[1].data : NULL;
    size_t count = tn_shape_count(&call->out[0].shape);
    for (size_t start = 0, end; start < count; start = end) {
        size_t first = channel_of(&map, start), step = channels_are_consecutive(&map);
        end = map.positions ? start + 1 : channel_stretch_end(&map, start);
        for (size_t i = start; marks && i < end; i++)
            marks[i] = round_element(rule_of(call, first + (i - start) * step), x[i]).passes;
        if (step)
            round_channels(y + start, x + start, end - start, call, first);
        else
            round_channel(y + start, x + start, end - start, rule_of(call, first));
    }
    return TN_OK;
}

static tn_status quantize_grad_reference(const kernel_call *call) {
    channel_indexer map = channels_of(call);
    const float *x = call->in[QUANTIZE_X].data, *dy = call->in[QUANTIZE_DY].data;
    float *dx = call->out[0].data;
    float *dscale = memset(call->out[1].data, 0, tensor_bytes(&call->out[1]));
    float *dzero = memset(call->out[2].data, 0, tensor_bytes(&call->out[2]));
    for (size_t i = 0, count = tn_shape_count(&call->out[0].shape); i < count; i++) {
        size_t c = channel_of(&map, i);
        const rule by = rule_of(call, c);
        rounding r = round_element(by, x[i]);
        dscale[c] += dy[i] * (r.in_range ? r.steps - r.exact : r.steps);
        dzero[c] -= r.in_range ? 0 : dy[i] * by.scale;
        dx[i] = r.passes ? dy[i] : 0;
    }
    return TN_OK;
}

static tn_status keep_marked_reference(const kernel_call *call) {
    const float *dy = call->in[0].data;
    const uint8_t *marks = call->in[1].data;
    float *dx = call->out[0].data;
    for (size_t i = 0, count = tn_shape_count(&call->out[0].shape); i < count; i++)
        dx[i] = marks[i] ? dy[i] : 0;
    return TN_OK;
}

static tn_status span_reference(const kernel_call *call) {
    const span_params *p = call->params;
    channel_indexer map = quantize_channels(&p->survivors, &call->in[0].shape, &p->shape);
    span_channels(&p->grid, &map, call->in[0].data, tn_shape_count(&call->in[0].shape),
                  call->out[0].data, call->out[1].data);
    return TN_OK;
}

static void infer_like_input(builder *b, instruction *self) {
    build_output(b, self, TN_FLOAT32, &self->inputs[0]->shape);
}

static void infer_quantize(builder *b, instruction *self) {
    const quantize_params *p = self->params;
    infer_like_input(b, self);
    if (p->marks)
        build_output(b, self, TN_BOOL, &self->inputs[QUANTIZE_X]->shape);
}

static void infer_quantize_grad(builder *b, instruction *self) {
    for (int i = QUANTIZE_X; i <= QUANTIZE_ZERO_POINT; i++)
        build_output(b, self, TN_FLOAT32, &self->inputs[i]->shape);
}

static void infer_span(builder *b, instruction *self) {
    for (int i = 0; i < 2; i++) {
        build_output(b, self, TN_FLOAT32, &((const span_params *)self->params)->shape);
        self->outputs[i]->learns = false;
    }
}

static void quantize_gradient(builder *b, const gradient_call *call) {
    const instruction *self = call->forward;
    const quantize_params *p = self->params;
    if (p->follows) {
        call->dx[QUANTIZE_X] = call->dy[0];
    } else if (p->marks) {
        call->dx[QUANTIZE_X] = EMIT(b, &prim_keep_marked, NULL, call->dy[0], self->outputs[1]);
    } else {
        value *const *in = self->inputs;
        instruction *gradient = EMIT_ALL(b, &prim_quantize_grad, p, in[QUANTIZE_X],
                                         in[QUANTIZE_SCALE], in[QUANTIZE_ZERO_POINT], call->dy[0]);
        for (int i = QUANTIZE_X; i <= QUANTIZE_ZERO_POINT; i++)
            call->dx[i] = gradient->outputs[i];
    }
}

static void quantize_key(weight_key *key, const void *params) {
    const quantize_params *p = params;
    const float bounds[] = {p->lowest, p->highest, p->clamp.low, p->clamp.high};
    KEY_ADD(key, p->survivors.channels, p->survivors.run, p->survivors.block, p->survivors.length,
            identity_of_bytes(bounds, sizeof bounds));
}

const primitive prim_quantize = {
    .name = "quantize",
    .params_size = sizeof(quantize_params),
    .infer = infer_quantize,
    .reference = quantize_reference,
    .gradient = quantize_gradient,
    .add_to_key = quantize_key,
    .flags = PRIMITIVE_ELEMENTWISE | PRIMITIVE_ROUNDS,
    .overwrites = 1 << QUANTIZE_X,
};

const primitive prim_quantize_grad = {
    .name = "quantize_grad",
    .params_size = sizeof(quantize_params),
    .infer = infer_quantize_grad,
    .reference = quantize_grad_reference,
    .overwrites = 1 << QUANTIZE_DY,
};

const primitive prim_keep_marked = {
    .name = "keep_marked",
    .infer = infer_like_input,
    .reference = keep_marked_reference,
    .overwrites = 1,
};

static void span_key(weight_key *key, const void *params) {
    const span_params *p = params;
    KEY_ADD(key, p->survivors.channels, p->survivors.run, p->survivors.block, p->survivors.length,
            p->grid.lowest, p->grid.highest, p->grid.symmetric);
}

const primitive prim_span = {
    .name = "span",
    .params_size = sizeof(span_params),
    .infer = infer_span,
    .reference = span_reference,
    .add_to_key = span_key,
};

value *build_quantize(builder *b, quantize_params p, value *x, value *scale, value *zero_point) {
    p.marks = x->learns && !p.follows && !scale->learns && !zero_point->learns;
    return EMIT(b, &prim_quantize, &p, x, scale, zero_point);
}

value *build_round_to(builder *b, value *x, value *step) {
    quantize_params p = {
        .lowest = -INFINITY, .highest = INFINITY, .clamp = NO_CLAMP, .follows = true};
    return build_quantize(b, p, x, step, build_constant(b, TN_FLOAT32, &step->shape, NULL));
}
