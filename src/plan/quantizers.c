#include "plan/quantizers.h"

#include <float.h>

#include "ops/elementwise.h"
#include "ops/layers/quantize.h"
#include "ops/movement.h"
#include "query/grids.h"

static void check_fit(builder *b, const edge *e, const value *x) {
    const tn_quantizer *q = &e->quantizer->settings;
    const tn_shape *shape = e->parameter ? &e->shape : &x->shape;
    REQUIRE(b, x->dtype == TN_FLOAT32, "has a quantizer on \"%s\", which is %s", e->name,
            tn_dtype_name(x->dtype));
    REQUIRE(b,
            q->channels == 1 || q->block_size ||
                (q->axis < shape->rank && shape->dims[q->axis] == (int64_t)q->channels),
            "has a quantizer with %zu channels on axis %d of \"%s\", whose shape is %s",
            q->channels, q->axis, e->name, shape_text(shape).text);
}

value *lower_quantizer(builder *b, lowered_quantizer *out, const edge *e, value *x, value *width,
                       value *zero) {
    const quantizer *own = e->quantizer;
    const tn_quantizer *q = &own->settings;
    check_fit(b, e, x);
    grid g = quantizer_grid(q);
    quantize_params p = {.lowest = (float)g.lowest,
                         .highest = (float)g.highest,
                         .clamp = NO_CLAMP,
                         .follows = q->range == TN_RANGE_TRACKED};
    tn_shape each = shape_along(x->shape.rank, q->axis, q->channels);
    const tn_shape shape = x->shape;
    *out = (lowered_quantizer){.input = x};
    if (q->block_size || (e->parameter && e->parameter->positions)) {
        p.survivors = quantizer_channels(q, &e->shape);
        p.survivors.positions = e->parameter ? e->parameter->positions : NULL;
        REQUIRE(b, p.survivors.channels == q->channels,
                "has a quantizer with %zu blocks on \"%s\", whose shape is %s", q->channels,
                e->name, shape_text(&e->shape).text);
        each = SHAPE((int64_t)q->channels);
        x = build_flatten(b, x);
    }
    value *scale, *zero_point;
    if (p.follows) {
        instruction *span = EMIT_ALL(b, &prim_span, (&(span_params){p.survivors, g, each}), x);
        scale = span->outputs[0];
        zero_point = span->outputs[1];
    } else {
        scale = build_constant(b, TN_FLOAT32, &each, own->scale);
        zero_point = build_constant(b, TN_FLOAT32, &each, own->real_zero_point);
    }
    /* As learned_scale() and learned_zero_point(). */
    if (width) {
        scale = build_with_number(b, BINARY_MUL, build_magnitude(b, width), ldexp(1, -q->bits));
        scale = build_reshape(b, build_clamp(b, scale, FLT_MIN, FLT_MAX), &each);
    }
    if (zero) {
        zero_point = build_with_number(b, BINARY_MUL, zero, ldexp(1, q->bits));
        zero_point = build_reshape(b, build_clamp(b, zero_point, p.lowest, p.highest), &each);
    }
    out->scale = scale;
    return build_reshape(b, build_quantize(b, p, x, scale, zero_point), &shape);
}

value *lower_dynamic_quantizer(builder *b, const edge *e, value *x, const tn_shape *parts) {
    check_fit(b, e, x);
    value *apart = parts->dims[1] > 1 ? build_reshape(b, x, parts) : x;
    span_params span = {.grid = {0, UINT8_MAX},
                        .shape = shape_along(apart->shape.rank, 1, (size_t)parts->dims[1])};
    value *const *range = EMIT_ALL(b, &prim_span, &span, apart)->outputs;
    quantize_params p = {.highest = UINT8_MAX, .clamp = NO_CLAMP, .follows = true};
    return build_reshape(b, build_quantize(b, p, apart, range[0], range[1]), &x->shape);
}

void round_integer_bias(builder *b, lowering *op, const lowered_quantizer *quantizers) {
    integer_layer layer;
    int input = integer_bias_input(&layer, op->node);
    if (input < 0)
        return;
    value *bias = op->in[input];
    value *step =
        build_binary(b, BINARY_MUL, build_flatten(b, quantizers[layer.weight->index].scale),
                     build_flatten(b, quantizers[layer.input->index].scale));
    step = build_clamp(b, step, FINEST_BIAS_SCALE, FLT_MAX);
    op->in[input] = build_reshape(b, build_round_to(b, build_flatten(b, bias), step), &bias->shape);
}
