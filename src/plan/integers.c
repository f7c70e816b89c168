/* Runs quantized layers on bytes. A quantizer's floats are only a way to write its integers, so a
 * layer that wants bytes asks for them, and the floats go once nothing else reads them. */
#include "ops/elementwise.h"
#include "ops/layers/pool.h"
#include "ops/layers/quantize.h"
#include "ops/layers/survivors.h"
#include "ops/movement.h"
#include "plan/compilation.h"

/* What is known of a float value. */
typedef struct note {
    bool absorbed; /* An integer layer has taken the place of its producer. */
    bool on_grid;
    byte_encoding encoding;
    value *bytes;             /* Made when first asked for. */
    const instruction *layer; /* The integer layer that writes them, if there is one. */
} note;

typedef struct converter {
    builder *b;
    const compilation *c;
    use_counts uses;
    note *notes; /* For the values that there were at the start. */
} converter;

static const instruction *weight_quantizer(value *w) {
    const instruction *spread = produced_by(viewed_value(w), &prim_spread_survivors);
    return produced_by(viewed_value(spread ? spread->inputs[0] : w), &prim_quantize);
}

void pass_find_integer_weights(builder *b, compilation *c) {
    c->weight_quantizer_count = b->program->value_count;
    c->weight_quantizers = build_alloc(b, c->weight_quantizer_count, sizeof *c->weight_quantizers);
    FOR_EACH_INSTRUCTION (i, b->program)
        if (i->primitive == &prim_conv)
            c->weight_quantizers[i->inputs[CONV_W]->id] = weight_quantizer(i->inputs[CONV_W]);
}

/* Of one channel. False unless its grid is constant and fits a byte. */
static bool read_encoding(byte_encoding *out, const instruction *quantizer, size_t channel) {
    const quantize_params *p = quantizer->params;
    const float *scale = quantizer->inputs[QUANTIZE_SCALE]->data;
    const float *zero_point = quantizer->inputs[QUANTIZE_ZERO_POINT]->data;
    if (!scale || !zero_point)
        return false;
    float zero = rintf(zero_point[channel]);
    if (!(p->highest - p->lowest <= UINT8_MAX && zero >= p->lowest && zero <= p->highest &&
          isnormal(scale[channel]) && scale[channel] > 0))
        return false;
    *out = (byte_encoding){
        scale[channel], (int32_t)(zero - p->lowest), {p->lowest - zero, p->highest - zero}};
    return true;
}

/* Rounding keeps order, so a clamp before it is a narrower grid. */
static byte_encoding narrowed(byte_encoding e, clamp before) {
    e.steps = (clamp){clamp_apply(e.steps, rintf(before.low / e.scale)),
                      clamp_apply(e.steps, rintf(before.high / e.scale))};
    return e;
}

static note *note_of(const converter *v, const value *x) {
    return x->id < v->uses.size && v->notes[x->id].on_grid ? &v->notes[x->id] : NULL;
}

static bool same_grid(const byte_encoding *a, const byte_encoding *b) {
    return a->scale == b->scale && a->zero == b->zero;
}

static value *bytes_of(const converter *v, value *x);

/* The bytes of a quantizer's result, without the floats between. */
static value *encode_input(const converter *v, const instruction *quantizer,
                           const byte_encoding *e) {
    value *x = quantizer->inputs[QUANTIZE_X];
    const note *before = note_of(v, x);
    if (before && same_grid(&before->encoding, e) && before->encoding.steps.low >= e->steps.low &&
        before->encoding.steps.high <= e->steps.high)
        return bytes_of(v, x);
    return EMIT(v->b, &prim_encode, e, x);
}

/* For a value on a grid. They are made right after it, to serve all of its readers. */
static value *bytes_of(const converter *v, value *x) {
    note *n = note_of(v, x);
    if (n->bytes)
        return n->bytes;
    builder *b = v->b;
    const instruction *from = x->producer;
    instruction *before = b->before;
    const node *origin = b->origin;
    b->before = from->next;
    b->origin = from->origin;
    if (from->primitive == &prim_quantize)
        n->bytes = encode_input(v, from, &n->encoding);
    else if (from->primitive == &prim_reshape)
        n->bytes = build_reshape(b, bytes_of(v, from->inputs[0]), &x->shape);
    else
        n->bytes = EMIT(b, &prim_encode, &n->encoding, x);
    b->before = before;
    b->origin = origin;
    return n->bytes;
}

/* An integer layer in the making, whose v is a real number until it is given a grid. */
typedef struct layer {
    integer_conv_params params;
    value *x, *w, *residual; /* As the float layer has them. */
    float *scale, *bias, *step;
    const node *origin;
} layer;

static layer start_layer(const converter *v, const instruction *from, const conv_params *conv) {
    size_t channels = (size_t)conv->out_channels;
    float *terms = build_alloc(v->b, 3 * channels, sizeof *terms);
    value *x = from->inputs[0];
    return (layer){.params = {.conv = *conv, .x_zero = note_of(v, x)->encoding.zero},
                   .x = x,
                   .scale = terms,
                   .bias = terms + channels,
                   .step = terms + 2 * channels,
                   .origin = from->origin};
}

/* Whether the weights' encoding is one for all or one for each output channel. */
static bool follows_outputs(const instruction *quantizer, const conv_params *conv) {
    const quantize_params *p = quantizer->params;
    channel_indexer map = quantize_channels(&p->survivors, &quantizer->inputs[QUANTIZE_X]->shape,
                                            &quantizer->inputs[QUANTIZE_SCALE]->shape);
    return map.channels == 1 || (!map.block && (int64_t)map.channels == conv->out_channels &&
                                 (int64_t)map.run == conv->strides.out);
}

static bool is_constant_or_absent(const value *x) {
    return !x || x->data;
}

static tn_status look_for_nan(prepared *out, void *payload) {
    const value *w = payload;
    TRY(prepared_allocate(out, sizeof(bool)));
    bool found = false;
    for (size_t i = 0, count = value_count(w); i < count; i++)
        found |= isnan(((const float *)w->data)[i]);
    *(bool *)out->data = found;
    return TN_OK;
}

/* The answer is kept, or each new shape would read all the weights. */
static bool has_nan(builder *b, value *w) {
    const void *answer;
    weight_key key = {1, {value_identity(w)}};
    build_try(b, weights_get(&answer, b->program->weights, &key, look_for_nan, w));
    return *(const bool *)answer;
}

static bool read_conv(layer *out, const converter *v, const instruction *self) {
    const conv_params *conv = self->params;
    value *const *in = self->inputs;
    const instruction *quantizer = in[CONV_W]->id < v->c->weight_quantizer_count
                                       ? v->c->weight_quantizers[in[CONV_W]->id]
                                       : NULL;
    if (!quantizer || !note_of(v, in[CONV_X]) || !in[CONV_W]->data || !value_count(in[CONV_X]) ||
        !value_count(self->outputs[0]) || !is_constant_or_absent(in[CONV_BIAS]) ||
        !is_constant_or_absent(in[CONV_SCALE]) || !follows_outputs(quantizer, conv) ||
        has_nan(v->b, in[CONV_W]))
        return false;
    *out = start_layer(v, self, conv);
    out->w = in[CONV_W];
    out->residual = in[CONV_RESIDUAL];
    size_t encodings = value_count(quantizer->inputs[QUANTIZE_SCALE]);
    int64_t products = conv_weight_count(conv) / conv->out_channels;
    for (size_t c = 0; c < (size_t)conv->out_channels; c++) {
        byte_encoding e;
        if (!read_encoding(&e, quantizer, c % encodings) ||
            (double)products * UINT8_MAX * MAX(-e.steps.low, e.steps.high) > INT32_MAX)
            return false;
        out->step[c] = e.scale;
        out->scale[c] = e.scale * note_of(v, out->x)->encoding.scale *
                        (in[CONV_SCALE] ? ((const float *)in[CONV_SCALE]->data)[c] : 1);
        out->bias[c] = in[CONV_BIAS] ? ((const float *)in[CONV_BIAS]->data)[c] : 0;
    }
    return true;
}

/* Where it always divides by the same number, it is a depthwise layer of ones. */
static bool read_average_pool(layer *out, const converter *v, const instruction *self) {
    const pool_params *p = self->params;
    const note *x = note_of(v, self->inputs[0]);
    if (!x || !x->bytes || !value_count(self->inputs[0]) || !value_count(self->outputs[0]))
        return false;
    int64_t divisor = average_pool_divisor(p, 0), channels = shape_last(&self->inputs[0]->shape);
    for (int64_t pixel = 1; pixel < volume(p->window.out); pixel++)
        if (average_pool_divisor(p, pixel) != divisor)
            return false;
    const int64_t *size = p->window.kernel;
    conv_params conv = {p->window, channels, channels, channels, .clamp = NO_CLAMP};
    conv.strides =
        (weight_strides){volume(size), volume(size), {size[HEIGHT] * size[WIDTH], size[WIDTH], 1}};
    if (!v->c->target->takes_integers(v->c->target,
                                      &(integer_conv_params){conv, .requantizes = true}, false))
        return false;
    *out = start_layer(v, self, &conv);
    out->w =
        build_expand(v->b, build_scalar(v->b, TN_FLOAT32, 1), &SHAPE(conv_weight_count(&conv)));
    for (int64_t c = 0; c < channels; c++) {
        out->step[c] = 1;
        out->scale[c] = x->encoding.scale / (float)divisor;
    }
    return true;
}

static void divide_terms(layer *l, float unit) {
    for (int64_t c = 0; c < l->params.conv.out_channels; c++) {
        l->scale[c] /= unit;
        l->bias[c] /= unit;
    }
}

/* Has the layer add a residual that is on a grid, and write bytes. Its v counts in `unit`. */
static bool add_residual(const converter *v, layer *l, value *residual, float unit,
                         const byte_encoding *result) {
    const note *other = note_of(v, residual);
    if (!other)
        return false;
    l->residual = residual;
    l->params.then = (requantization){.rounds_twice = l->params.requantizes,
                                      .gain = unit / result->scale,
                                      .residual_gain = other->encoding.scale / result->scale,
                                      .residual_zero = other->encoding.zero,
                                      .clamp = result->steps,
                                      .zero = result->zero};
    l->params.requantizes = true;
    return isfinite(UINT8_MAX * (l->params.then.gain + l->params.then.residual_gain));
}

/* For the float layer's result, going straight into a quantizer. */
static bool give_grid(const converter *v, layer *l, byte_encoding result) {
    result = narrowed(result, l->params.conv.clamp);
    divide_terms(l, result.scale);
    l->params.conv.clamp = l->residual ? NO_CLAMP : result.steps;
    if (l->residual)
        return add_residual(v, l, l->residual, result.scale, &result);
    l->params.requantizes = true;
    l->params.then.zero = result.zero;
    return true;
}

/* NULL if that would not be exact or not be quick. */
static instruction *emit_layer(const converter *v, const layer *l) {
    builder *b = v->b;
    const tn_shape each = SHAPE(l->params.conv.out_channels);
    for (int64_t c = 0; c < each.dims[0]; c++)
        if (!isfinite(l->scale[c]) || !isfinite(l->bias[c]))
            return NULL;
    if (!v->c->target->takes_integers(v->c->target, &l->params, l->residual != NULL))
        return NULL;
    b->origin = l->origin;
    return EMIT_ALL(b, &prim_integer_conv, &l->params, bytes_of(v, l->x), l->w,
                    build_constant(b, TN_FLOAT32, &each, l->bias),
                    l->residual ? bytes_of(v, l->residual) : NULL,
                    build_constant(b, TN_FLOAT32, &each, l->scale),
                    build_constant(b, TN_FLOAT32, &each, l->step));
}

/* A sum, one of whose terms came from an integer layer through a quantizer. */
static instruction *emit_sum(const converter *v, const instruction *sum, const byte_encoding *e) {
    const binary_params *params = sum->params;
    if (!params || params->kind != BINARY_ADD ||
        !shape_equal(&sum->inputs[0]->shape, &sum->inputs[1]->shape))
        return NULL;
    int later = sum->inputs[1]->id > sum->inputs[0]->id;
    for (int attempt = 0; attempt < 2; attempt++) {
        value *term = sum->inputs[later ^ attempt], *other = sum->inputs[later ^ attempt ^ 1];
        const note *n = used_once(&v->uses, term) ? note_of(v, term) : NULL;
        const instruction *first = n ? n->layer : NULL;
        if (!first || first->inputs[CONV_RESIDUAL] || !note_of(v, other))
            continue;
        layer l = {.params = *(const integer_conv_params *)first->params};
        if (!add_residual(v, &l, other, n->encoding.scale, e) ||
            !v->c->target->takes_integers(v->c->target, &l.params, true))
            continue;
        value *const *in = first->inputs;
        v->b->origin = first->origin;
        return EMIT_ALL(v->b, &prim_integer_conv, &l.params, in[CONV_X], in[CONV_W], in[CONV_BIAS],
                        bytes_of(v, other), in[CONV_SCALE], in[CONV_STEP]);
    }
    return NULL;
}

/* An integer layer that gives `x` in the encoding, or NULL. */
static instruction *emit_source(const converter *v, const value *x, byte_encoding e) {
    const instruction *from = sole_source(&v->uses, x, &prim_unary);
    const unary_params *unary = from ? from->params : NULL;
    if (unary && unary->kind == UNARY_CLAMP && unary->alpha <= unary->beta)
        return emit_source(v, from->inputs[0], narrowed(e, (clamp){unary->alpha, unary->beta}));
    if ((from = sole_source(&v->uses, x, &prim_binary)))
        return emit_sum(v, from, &e);
    layer l;
    bool found =
        ((from = sole_source(&v->uses, x, &prim_conv)) && read_conv(&l, v, from)) ||
        ((from = sole_source(&v->uses, x, &prim_average_pool)) && read_average_pool(&l, v, from));
    instruction *result = found && give_grid(v, &l, e) ? emit_layer(v, &l) : NULL;
    if (result)
        v->notes[x->id].absorbed = true;
    return result;
}

static void replace_with_bytes(const converter *v, instruction *self, value *bytes) {
    note *n = note_of(v, self->outputs[0]);
    n->bytes = bytes;
    v->b->origin = self->origin;
    program_replace(v->b->program, self, EMIT_ALL(v->b, &prim_decode, &n->encoding, bytes));
}

static void convert_quantizer(const converter *v, instruction *self) {
    note *n = &v->notes[self->outputs[0]->id];
    if (value_count(self->inputs[QUANTIZE_SCALE]) != 1 || self->output_count > 1 ||
        !read_encoding(&n->encoding, self, 0))
        return;
    n->on_grid = true;
    n->encoding = narrowed(n->encoding, ((const quantize_params *)self->params)->clamp);
    n->layer = emit_source(v, self->inputs[QUANTIZE_X], n->encoding);
    if (n->layer)
        replace_with_bytes(v, self, n->layer->outputs[0]);
}

/* A window that lay wholly in the padding would give minus infinity. */
static bool always_meets_input(const window *w) {
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (w->pad_begin[axis] >= w->kernel[axis] || w->in[axis] < w->dilation[axis] ||
            (w->out[axis] - 1) * w->stride[axis] - w->pad_begin[axis] >= w->in[axis])
            return false;
    return true;
}

/* Joins the bytes of parts on one grid, if they all have bytes already, and in whole words. */
static void join_bytes(const converter *v, instruction *self) {
    value **parts = build_alloc(v->b, (size_t)self->input_count, sizeof *parts);
    for (int i = 0; i < self->input_count; i++) {
        parts[i] = note_of(v, self->inputs[i])->bytes;
        if (!parts[i] || shape_last(&parts[i]->shape) % (int64_t)sizeof(float))
            return;
    }
    int axis = ((const axis_params *)self->params)->axis;
    replace_with_bytes(v, self, build_concat(v->b, axis, parts, self->input_count));
}

/* What only moves or picks elements, or pads with zeros, leaves them on their grid. */
static void follow_grid(const converter *v, instruction *self) {
    const primitive *kind = self->primitive;
    bool pools = kind == &prim_max_pool && self->output_count == 1 &&
                 always_meets_input(&((const pool_params *)self->params)->window);
    if (!pools && kind != &prim_reshape && kind != &prim_transpose && kind != &prim_slice &&
        kind != &prim_unslice && kind != &prim_concat)
        return;
    const note *first = note_of(v, self->inputs[0]);
    if (!first)
        return;
    byte_encoding e = first->encoding;
    for (int i = 0; i < self->input_count; i++) {
        const note *n = note_of(v, self->inputs[i]);
        if (!n || !same_grid(&n->encoding, &e))
            return;
        e.steps = (clamp){fminf(fminf(e.steps.low, n->encoding.steps.low), 0),
                          fmaxf(fmaxf(e.steps.high, n->encoding.steps.high), 0)};
    }
    v->notes[self->outputs[0]->id] = (note){.on_grid = true, .encoding = e};
    if (pools && first->bytes)
        replace_with_bytes(v, self, EMIT(v->b, &prim_max_pool, self->params, first->bytes));
    else if (kind == &prim_concat)
        join_bytes(v, self);
}

/* A layer with no quantizer after it still multiplies in integers. */
static void convert_to_float_result(const converter *v, instruction *self) {
    builder *b = v->b;
    layer l;
    if (!read_conv(&l, v, self))
        return;
    value *residual = l.residual;
    clamp after = residual ? l.params.conv.clamp : NO_CLAMP;
    if (residual)
        l.params.conv.clamp = NO_CLAMP;
    l.residual = NULL;
    instruction *last = emit_layer(v, &l);
    if (last && residual)
        last = build_binary(b, BINARY_ADD, last->outputs[0], residual)->producer;
    if (last && clamp_is_set(after))
        last = build_clamp(b, last->outputs[0], after.low, after.high)->producer;
    if (last)
        program_replace(b->program, self, last);
}

void pass_use_integers(builder *b, compilation *c) {
    converter v = {.b = b, .c = c, .uses = count_uses(b, c)};
    v.notes = build_alloc(b, v.uses.size, sizeof *v.notes);
    FOR_EACH_INSTRUCTION (i, b->program) {
        builder_insert_before(b, i);
        if (i->primitive == &prim_quantize)
            convert_quantizer(&v, i);
        else if (i->output_count)
            follow_grid(&v, i);
    }
    FOR_EACH_INSTRUCTION (i, b->program)
        if (i->primitive == &prim_conv && !v.notes[i->outputs[0]->id].absorbed) {
            builder_insert_before(b, i);
            convert_to_float_result(&v, i);
        }
    b->origin = NULL;
}
