/* Quantizers as QuantizeLinear and DequantizeLinear. docs/formats.md shows the forms. */
#include <float.h>

#include "base/memory.h"
#include "graph/integer_types.h"
#include "onnx/export.h"
#include "onnx/write_weights.h"
#include "query/recurrent_layers.h"

/* What is to be written for an edge. */
typedef struct site {
    quantizer *quantizer; /* Its own, or the one whose grid it repeats; else NULL. */
    const edge *source;
    int axis;
    bool unfusable; /* An integer kernel would take its encodings and get them wrong. */
    bool fusable;   /* It is the weight of an integer layer. */
    bool foldable;  /* It is the weight of a layer whose input is floats. */
    bool recurrent; /* It is W or R, which a runtime packs only if they are constants. */
    bool noted;
} site;

/* A bias that becomes int32. */
typedef struct bias_site {
    node *adder;
    int input;
    const quantizer *of_input, *of_weight;
} bias_site;

typedef struct pair_writer {
    editor edit;
    const tn_save_options *options;
    size_t edge_count; /* At the start; the arrays by edge index cover these. */
    size_t *uses;
    site *sites;
    edge **dequantized; /* What readers get in place of an edge. */
    bias_site *biases;
    size_t bias_count;
} pair_writer;

/* Where a channel's weights are tiny beside its bias, the bias would not fit. Their scale grows
 * until it does, which moves the output by a negligible part of that bias. */
static void guard_bias(editor *e, const edge *bias, float input_scale, quantizer *weight) {
    float *values = initializer_values(e, bias);
    for (size_t i = 0; values && i < tn_shape_count(&bias->shape); i++) {
        double finest = fmax(fabsf(values[i]) / LARGEST_BIAS, FINEST_BIAS_SCALE);
        float *scale = &weight->scale[i % weight->settings.channels];
        if (finest / input_scale > *scale)
            *scale = (float)fmin(finest / input_scale, FLT_MAX);
    }
    mem_free(values);
}

static bool zero_points_differ(const tn_quantizer *q) {
    for (size_t c = 1; c < q->channels; c++)
        if (q->zero_point[c] != q->zero_point[0])
            return true;
    return false;
}

/* ONNX Runtime fuses any layer between pairs of 8 bits. It then takes the weights' scales for those
 * of output channels, and its convolution refuses zero points that differ. */
static void survey_layer(pair_writer *w, const node *n) {
    const edge *input = grid_source(node_input(n, 0)), *weight = grid_source(node_input(n, 1));
    if (!input || !weight || weight->quantizer->settings.block_size)
        return;
    const tn_quantizer *q = &weight->quantizer->settings;
    integer_layer layer;
    bool fits = integer_layer_of(&layer, n) &&
                !(node_is_kind(n, PRODUCT_CONVOLUTION) && zero_points_differ(q));
    w->sites[weight->index].fusable = true;
    w->sites[weight->index].unfusable |= !fits && q->channels > 1;
    w->sites[input->index].unfusable |= input->quantizer->settings.channels > 1;
}

static void survey_product(pair_writer *w, const node *n) {
    for (int side = 0; side < 2; side++)
        if (edge_is_initializer(n->inputs[side]) && !grid_source(n->inputs[!side]))
            w->sites[n->inputs[side]->index].foldable = true;
}

static void survey_edge(pair_writer *w, const edge *e) {
    /* Only a simulation still has its idle Casts, and runtimes drop them. */
    bool is_idle = !e->quantizer && node_is(e->producer, "Cast");
    const edge *source = is_idle ? NULL : grid_source(e);
    if (!source || !w->uses[e->index] || e->stored_dtype == TN_FLOAT16)
        return;
    const tn_quantizer *q = &source->quantizer->settings;
    if (q->block_size && source != e)
        return;
    site *s = &w->sites[e->index];
    s->axis = q->channels > 1 ? axis_below(source, q->axis, e) : 0;
    s->source = source;
    s->quantizer = s->axis >= 0 ? source->quantizer : NULL;
    s->unfusable |= q->channels > 1 && !edge_is_initializer(source);
    /* Without a note, it would be read as a mere repeat. */
    s->noted = w->options->simulation && grid_source_above(e);
}

static void survey(pair_writer *w) {
    const graph *g = w->edit.graph;
    for (size_t i = 0; i < w->edge_count; i++)
        survey_edge(w, g->edges.items[i]);
    FOR_EACH_NODE (n, g) {
        if (node_is_product(n))
            survey_product(w, n);
        for (int i = RECURRENT_W; i <= RECURRENT_R; i++)
            if (is_recurrent_weight(n, i))
                w->sites[n->inputs[i]->index].recurrent = true;
        if (node_is_runtime_layer(n))
            survey_layer(w, n);
        integer_layer layer;
        int input = integer_bias_input(&layer, n);
        if (input < 0)
            continue;
        w->biases[w->bias_count++] =
            (bias_site){n, input, layer.input->quantizer, layer.weight->quantizer};
        guard_bias(&w->edit, n->inputs[input], layer.input->quantizer->scale[0],
                   layer.weight->quantizer);
    }
}

/* The inputs that a QuantizeLinear and its DequantizeLinear share. */
typedef struct operands {
    edge *scale, *zero_point;
    int axis;
    size_t block_size;
} operands;

static tn_shape list_or_scalar(size_t channels) {
    return channels > 1 ? SHAPE((int64_t)channels) : (tn_shape){0};
}

static edge *scale_of(editor *e, const float *scale, size_t channels) {
    return edit_constant(
        e, "scale", &(tn_tensor){TN_FLOAT32, .shape = list_or_scalar(channels), (void *)scale});
}

static operands operands_of(editor *e, const site *s, tn_dtype storage, bool with_zero_point) {
    const tn_quantizer *q = &s->quantizer->settings;
    tn_shape shape = shape_of_encodings(q, &s->source->shape);
    tn_tensor scales = {TN_FLOAT32, .shape = shape, (void *)q->scale};
    operands with = {edit_constant(e, "scale", &scales), .axis = q->channels > 1 ? s->axis : -1,
                     .block_size = q->block_size};
    if (with_zero_point)
        with.zero_point = edit_integers(e, "zero_point", storage, &shape, q->zero_point);
    return with;
}

static edge *convert(editor *e, edge *output, const char *op_type, edge *x, operands with) {
    output = EDIT(e, output, op_type, x, with.scale, with.zero_point);
    if (with.block_size)
        edit_attribute(e, output, "block_size", (int64_t)with.block_size);
    return with.axis < 0 ? output : edit_attribute(e, output, "axis", with.axis);
}

/* No runtime has an integer kernel for 16 bits, so such a type keeps a layer in floats. */
static tn_dtype storage_of(const pair_writer *w, const site *s) {
    tn_dtype plain = plain_storage(&s->quantizer->settings);
    if (!w->sites[s->source->index].unfusable)
        return plain;
    return integer_type_of(plain).least ? TN_INT16 : TN_UINT16;
}

static bool fills(const tn_quantizer *q, tn_dtype storage) {
    integer_type type = integer_type_of(storage);
    return q->lowest == type.least && q->highest == type.most;
}

static void leave_note(const site *s, edge *dequantized, tn_dtype storage) {
    const tn_quantizer *q = &s->quantizer->settings;
    bool is_evident =
        fills(q, storage) && q->symmetry <= TN_SYMMETRIC && q->range == TN_RANGE_FIXED;
    if (dequantized && (s->noted || !is_evident))
        dequantized->quantizer = s->quantizer;
}

/* Runtimes have no Clip for integers of 16 bits. */
static edge *narrowed(editor *e, edge *codes, const tn_quantizer *q, tn_dtype storage) {
    tn_dtype working = tn_dtype_size(storage) == 1 ? storage : TN_INT32;
    if (working != storage)
        codes = edit_cast(e, codes, working);
    edge *low = edit_scalar(e, working, q->lowest), *high = edit_scalar(e, working, q->highest);
    codes = EDIT(e, NULL, "Clip", codes, low, high);
    return working == storage ? codes : edit_cast(e, codes, storage);
}

static void write_pair(pair_writer *w, edge *x) {
    editor *e = &w->edit;
    const site *s = x && x->index < w->edge_count ? &w->sites[x->index] : NULL;
    if (!s || !s->quantizer)
        return;
    e->stem = x->name;
    bool is_own = s->source == x, keeps_name = x->producer && graph_has_output(e->graph, x);
    edge *raw = keeps_name ? edit_edge(e, "float") : x;
    edge *result = keeps_name ? x : edit_edge(e, "dequantized");
    if (!raw || !result)
        return;
    if (keeps_name)
        node_replace_output(x, raw);
    tn_dtype storage = storage_of(w, s);
    operands with = operands_of(e, s, storage, true);
    edge *codes = convert(e, edit_edge(e, "quantized"), "QuantizeLinear", raw, with);
    if (is_own && !fills(&s->quantizer->settings, storage))
        codes = narrowed(e, codes, &s->quantizer->settings, storage);
    w->dequantized[x->index] = convert(e, result, "DequantizeLinear", codes, with);
    if (is_own)
        leave_note(s, result, storage);
}

static void write_folded_weight(pair_writer *w, edge *x, edge *codes) {
    editor *e = &w->edit;
    const quantizer *own = w->sites[x->index].quantizer;
    const tn_quantizer *q = &own->settings;
    tn_shape shape = x->shape, each = q->block_size ? shape_of_encodings(q, &shape)
                                                    : shape_along(shape.rank, q->axis, q->channels);
    weight_parts parts = {codes, write_scales(e, q, &each)};
    parts.zero_points = write_zero_points(e, q, &each, w->options->packed);
    write_note(e, write_product(e, x, parts, q, &shape), own);
}

static void write_weight(pair_writer *w, edge *x) {
    editor *e = &w->edit;
    const site *s = &w->sites[x->index];
    const tn_quantizer *q = &s->quantizer->settings;
    bool packed = w->options->packed;
    e->stem = x->name;
    edge *codes = write_codes(e, x, q, packed);
    if (q->block_size || s->recurrent || (s->foldable && !s->fusable && !packed)) {
        write_folded_weight(w, x, codes);
        return;
    }
    /* Integer kernels take bytes, and runtimes fold the Cast. */
    tn_dtype stored = narrow_storage(q, packed);
    tn_dtype storage = s->fusable || s->unfusable ? storage_of(w, s) : stored;
    if (storage != stored)
        codes = edit_cast(e, codes, storage);
    bool with_zero_point = q->symmetry == TN_ASYMMETRIC || s->fusable || !packed;
    convert(e, x, "DequantizeLinear", codes, operands_of(e, s, storage, with_zero_point));
    leave_note(s, x, storage);
}

/* What the layer adds now: through the bias's own quantizer, if it has one. */
static edge *rounded_bias(pair_writer *w, const edge *bias, const float *scale, size_t channels) {
    float *values = initializer_values(&w->edit, bias);
    size_t count = tn_shape_count(&bias->shape);
    const quantizer *own = w->sites[bias->index].quantizer;
    channel_indexer map =
        own ? quantizer_channels(&own->settings, &bias->shape) : (channel_indexer){0};
    for (size_t i = 0; values && channels && i < count; i++) {
        float x = values[i];
        if (own) {
            grid g = quantizer_grid(&own->settings);
            encoding step = quantizer_encoding(&own->settings, channel_of(&map, i));
            x = decode(step, encode(&g, step, x));
        }
        const grid all = {-INT32_MAX, INT32_MAX - 127}; /* The most that a float holds. */
        int32_t code = encode(&all, (encoding){scale[i % channels]}, x);
        memcpy(&values[i], &code, sizeof code);
    }
    edge *codes = edit_integers(&w->edit, "quantized", TN_INT32, &bias->shape, (void *)values);
    mem_free(values);
    return codes;
}

static void write_bias(pair_writer *w, const bias_site *b) {
    editor *e = &w->edit;
    edge *bias = b->adder->inputs[b->input];
    size_t channels = b->of_weight->settings.channels;
    float *scale = edit_alloc(e, channels, sizeof *scale);
    if (!scale)
        return;
    for (size_t c = 0; c < channels; c++)
        scale[c] = b->of_weight->scale[c] * b->of_input->scale[0];
    e->stem = bias->name;
    operands with = {.axis = channels > 1 ? 0 : -1};
    while (with.axis >= 0 && bias->shape.dims[with.axis] == 1)
        with.axis++;
    if (w->options->packed && channels > 8) {
        edge *of_weight = scale_of(e, b->of_weight->scale, channels);
        with.scale = EDIT(e, NULL, "Mul", of_weight, scale_of(e, b->of_input->scale, 1));
    } else {
        with.scale = scale_of(e, scale, channels);
    }
    edge *codes, *result;
    if (w->options->simulation) { /* QuantizeLinear does not give int32. */
        tn_tensor step = {TN_FLOAT32, .shape = shape_along(bias->shape.rank, with.axis, channels),
                          scale};
        edge *floats = w->dequantized[bias->index] ? w->dequantized[bias->index] : bias;
        edge *steps = EDIT(e, NULL, "Div", floats, edit_constant(e, "step", &step));
        codes = edit_cast(e, EDIT(e, NULL, "Round", steps), TN_INT32);
        result = edit_edge(e, "rounded");
    } else {
        codes = rounded_bias(w, bias, scale, channels);
        result = --w->uses[bias->index] ? edit_edge(e, "rounded") : bias;
        if (result == bias)
            w->sites[bias->index].quantizer = NULL;
    }
    b->adder->inputs[b->input] = convert(e, result, "DequantizeLinear", codes, with);
}

static void write_all(pair_writer *w) {
    graph *g = w->edit.graph;
    survey(w);
    for (size_t i = 0; i < w->edge_count; i++)
        if (edge_is_quantized(g->edges.items[i]))
            g->edges.items[i]->quantizer = NULL;
    node *first = w->edit.before = g->first;
    for (size_t i = 0; i < w->edge_count; i++) {
        edge *e = g->edges.items[i];
        if (edge_is_initializer(e) ? w->options->simulation : !e->producer)
            write_pair(w, e);
    }
    for (size_t i = 0; i < w->bias_count; i++)
        write_bias(w, &w->biases[i]);
    for (size_t i = 0; i < w->edge_count && !w->options->simulation; i++)
        if (edge_is_initializer(g->edges.items[i]) && w->sites[i].quantizer)
            write_weight(w, g->edges.items[i]);
    for (node *n = first; n && w->edit.status == TN_OK; n = w->edit.before) {
        w->edit.before = n->next;
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i] && n->inputs[i]->index < w->edge_count &&
                w->dequantized[n->inputs[i]->index])
                n->inputs[i] = w->dequantized[n->inputs[i]->index];
        for (int i = 0; i < n->output_count; i++)
            write_pair(w, n->outputs[i]);
    }
}

tn_status export_pairs(graph *g, const tn_save_options *options) {
    pair_writer w = {{.graph = g}, options, g->edges.count, graph_count_uses(g)};
    w.sites = edit_alloc(&w.edit, w.edge_count, sizeof *w.sites);
    w.dequantized = edit_alloc(&w.edit, w.edge_count, sizeof *w.dequantized);
    w.biases = edit_alloc(&w.edit, w.edge_count, sizeof *w.biases);
    if (edit_ok(&w.edit, w.uses ? TN_OK : TN_ERROR_MEMORY))
        write_all(&w);
    mem_free(w.uses);
    return editor_finish(&w.edit);
}
