/* Turns QuantizeLinear and DequantizeLinear into float tensors with quantizers. Whatever does not
 * fit that mould stays in the graph, and runs as an operator. */
#include <float.h>

#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"
#include "ir/builder.h"
#include "onnx/metadata.h"
#include "onnx/notes.h"
#include "onnx/reader.h"
#include "query/constant_folding.h"
#include "query/editor.h"
#include "query/grids.h"

enum {
    LONGEST_PATH = 16
};

/* By its address, this also tells the copies made here from the file's own. */
static const char COPY[] = "Identity";

typedef struct pair_reader {
    editor edit;
    name_map notes;
    size_t edge_count; /* At the start; the arrays by edge index cover these. */
    const size_t *uses;
    tn_dtype *dtypes;
    edge **floats; /* For a tensor of integers, the one of floats that now stands for it. */
} pair_reader;

static bool is_converter(const node *n, const char *op_types) {
    return node_is_any(n, op_types) && !n->unsupported_reason && node_input(n, 0) &&
           node_input(n, 1) && node_first_output(n);
}

static void become_copy(node *n, edge *source) {
    node_become_identity(n, source);
    n->op_type = COPY;
}

static bool is_copy(const node *n, const tn_dtype *dtypes) {
    (void)dtypes;
    return n->op_type == COPY;
}

static edge *input_of(const edge *e, const char *op_type) {
    return e && node_is(e->producer, op_type) ? node_input(e->producer, 0) : NULL;
}

/* In a simulation, a float bias goes through Div, Round and Cast. Plans round it anyway. */
static void unround_bias(node *n) {
    edge *bias = input_of(input_of(input_of(n->inputs[0], "Cast"), "Round"), "Div");
    if (bias && node_int(n->inputs[0]->producer, "to", 0) == TN_INT32)
        become_copy(n, bias);
}

/* Exporters spell scales, zero points and integers with Constant, Cast, Identity and more. */
static tn_status fold_operands(graph *g) {
    bool *wanted = mem_alloc(g->edges.count, sizeof *wanted);
    if (!wanted)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE_REVERSED (n, g) {
        bool converts = is_converter(n, "QuantizeLinear DequantizeLinear");
        if (!converts && !(node_first_output(n) && wanted[n->outputs[0]->index]))
            continue;
        wanted[n->outputs[0]->index] = !converts;
        for (int i = node_is(n, "QuantizeLinear"); i < n->input_count; i++)
            if (n->inputs[i])
                wanted[n->inputs[i]->index] = true;
    }
    tn_status status = graph_fold(g, wanted, WORK_PER_WEIGHT);
    mem_free(wanted);
    return status;
}

/* Whether a stored tensor has a scale for each of its blocks. */
static bool fits_blocks(const edge *x, const edge *scale, int64_t axis, int64_t block) {
    if (!x->data || axis >= x->shape.rank || block < 0)
        return false;
    tn_shape blocks = shape_of_blocks(&x->shape, (int)axis, (size_t)block);
    return shape_equal(&scale->shape, &blocks);
}

/* The tensor that a converter's blocks lie in: for a pair, the one that goes into it. */
static const edge *blocked_tensor(const node *n) {
    const edge *x = n->inputs[0];
    while (node_is_any(x->producer, "Cast Clip QuantizeLinear") && node_input(x->producer, 0))
        x = x->producer->inputs[0];
    return x;
}

/* The scales, zero points and axis of a converter between `floats` and `integers`, and the range of
 * the type. The symmetry is left to settle(). */
static bool read_encodings(pair_reader *r, tn_quantizer *q, const node *n, const edge *integers) {
    const edge *scale = n->inputs[1], *zero_point = node_input(n, 2);
    integer_type type = integer_type_of(r->dtypes[integers->index]);
    int64_t block = node_int(n, "block_size", 0);
    if (!type.bits || !scale->data || edge_file_dtype(scale) != TN_FLOAT32 ||
        (scale->shape.rank > 1 && !block) || node_int(n, "precision", TN_FLOAT32) != TN_FLOAT32 ||
        r->dtypes[n->outputs[0]->index] == TN_FLOAT16 ||
        r->dtypes[n->inputs[0]->index] == TN_FLOAT16)
        return false;
    size_t channels = tn_shape_count(&scale->shape);
    if (!channels ||
        (zero_point && (!zero_point->data || tn_shape_count(&zero_point->shape) != channels)))
        return false;
    const tn_shape *shape = block ? &scale->shape : &n->inputs[0]->shape;
    block = channels > 1 ? block : 0;
    int64_t axis = node_int(n, "axis", 1);
    axis = channels == 1 ? 0 : axis < 0 && shape->rank > 0 ? axis + shape->rank : axis;
    int32_t *zero_points = edit_alloc(&r->edit, channels, sizeof *zero_points);
    if (!zero_points || axis < 0 || axis >= TN_MAX_RANK || type.most > INT32_MAX ||
        (block && !fits_blocks(blocked_tensor(n), scale, axis, block)))
        return false;
    if (zero_point)
        elements_convert(TN_INT32, zero_points, zero_point->dtype, zero_point->data, channels);
    *q = (tn_quantizer){.enabled = true,
                        .bits = type.bits,
                        .lowest = (int32_t)type.least,
                        .highest = (int32_t)type.most,
                        .channels = channels,
                        .axis = (int)axis,
                        .scale = scale->data,
                        .zero_point = zero_points,
                        .block_size = (size_t)block};
    return true;
}

static bool same_encodings(const tn_quantizer *a, const tn_quantizer *b) {
    for (size_t c = 0; a->channels == b->channels && c < a->channels; c++)
        if (a->scale[c] != b->scale[c] || a->zero_point[c] != b->zero_point[c])
            return false;
    return a->channels == b->channels && a->axis == b->axis && a->block_size == b->block_size;
}

/* Takes what the file's note says, if the tensor bears that out: another tool may have changed it.
 * `used` has the integers that the tensor holds, or for `computed` ones all that it can. */
static bool take_note(tn_quantizer *q, const note *n, const edge *e, grid used, bool computed) {
    tn_quantizer noted = *q;
    grid g = quantizer_grid(&n->settings);
    noted.bits = n->settings.bits;
    noted.symmetry = n->settings.symmetry;
    noted.lowest = g.lowest;
    noted.highest = g.highest;
    bool agrees = computed ? used.lowest == g.lowest && used.highest == g.highest
                           : used.lowest >= g.lowest && used.highest <= g.highest;
    if (!agrees || quantizer_check(e, &noted) != TN_OK)
        return false;
    *q = noted;
    return true;
}

/* Signed integers with a zero point are the same grid as unsigned ones with a larger one. */
static bool infer_symmetry(pair_reader *r, tn_quantizer *q, const edge *e) {
    bool centred = q->lowest < 0;
    for (size_t c = 0; c < q->channels; c++)
        centred &= q->zero_point[c] == 0;
    int32_t shift = q->lowest < 0 && !centred && q->bits < 32 ? 1 << (q->bits - 1) : 0;
    int32_t *zero_points = edit_alloc(&r->edit, q->channels, sizeof *zero_points);
    if (!zero_points)
        return false;
    for (size_t c = 0; c < q->channels; c++)
        zero_points[c] = (int32_t)MIN((int64_t)q->zero_point[c] + shift, INT32_MAX);
    q->zero_point = zero_points;
    q->symmetry = centred ? TN_SYMMETRIC : TN_ASYMMETRIC;
    q->lowest += shift;
    q->highest += shift;
    return q->lowest < q->highest && quantizer_check(e, q) == TN_OK;
}

/* Makes `q` a valid quantizer for a tensor like `e`, or says that there is none. */
static bool settle(pair_reader *r, tn_quantizer *q, const note **n, const edge *e, grid used,
                   bool computed) {
    if (*n && take_note(q, *n, e, used, computed))
        return true;
    *n = NULL;
    return infer_symmetry(r, q, e);
}

static void attach(pair_reader *r, edge *e, const tn_quantizer *q, const note *n) {
    if (!edit_ok(&r->edit, quantizer_attach(r->edit.graph, e, q)) || !n)
        return;
    /* The model gives a learned one its parameters. */
    if (n->settings.range == TN_RANGE_TRACKED ||
        (n->settings.range == TN_RANGE_LEARNED && !q->block_size))
        e->quantizer->settings.range = n->settings.range;
    grid g = quantizer_grid(q);
    for (size_t c = 0; n->settings.range == TN_RANGE_LEARNED &&
                       n->zero_point_count == q->channels && c < q->channels;
         c++)
        if (learned_zero_point(&g, n->zero_points[c], 1) == (float)q->zero_point[c])
            e->quantizer->real_zero_point[c] = n->zero_points[c];
}

static void restore_name(pair_reader *r, edge *weight, const char *stored) {
    graph *g = r->edit.graph;
    size_t length = strlen(stored), suffix = sizeof QUANTIZED_SUFFIX - 1;
    if (length <= suffix || strcmp(stored + length - suffix, QUANTIZED_SUFFIX) != 0 ||
        graph_has_output(g, weight))
        return;
    const char *name = region_format(&r->edit.scratch, "%.*s", (int)(length - suffix), stored);
    edit_ok(&r->edit, name ? graph_rename_edge(g, weight, name) : TN_ERROR_MEMORY);
}

/* Gives the lowest and the highest of the integers. */
static grid dequantize(float *values, const edge *codes, const tn_quantizer *q) {
    const channel_indexer map = quantizer_channels(q, &codes->shape);
    const int8_t *bytes = codes->dtype == TN_INT8 ? codes->data : NULL; /* As most weights are. */
    channel_walk walk = {0, map.run};
    int64_t lowest = INT32_MAX, highest = INT32_MIN;
    for (size_t i = 0, count = tn_shape_count(&codes->shape); i < count; i++) {
        size_t c = channel_walk_next(&walk, &map, i);
        int64_t code = bytes ? bytes[i] : element_get_integer(codes->dtype, codes->data, i);
        values[i] = (float)(code - q->zero_point[c]) * q->scale[c];
        lowest = MIN(lowest, code);
        highest = MAX(highest, code);
    }
    return (grid){(int32_t)lowest, (int32_t)highest};
}

/* ONNX Runtime's quantizer gives half of its blocks a negative scale, and one of zeros none. The
 * same values lie on the mirrored grid, and zeros on any. */
static void make_scales_positive(pair_reader *r, tn_quantizer *q) {
    size_t c = 0;
    while (c < q->channels && q->scale[c] >= FLT_MIN)
        c++;
    if (c == q->channels)
        return;
    float *scales = edit_alloc(&r->edit, q->channels, sizeof *scales);
    int32_t *zero_points = edit_alloc(&r->edit, q->channels, sizeof *zero_points);
    if (!scales || !zero_points)
        return;
    for (c = 0; c < q->channels; c++) {
        bool is_mirrored = q->scale[c] <= -FLT_MIN;
        scales[c] = fabsf(q->scale[c]) < FLT_MIN ? 1 : fabsf(q->scale[c]);
        int64_t zero_point = q->zero_point[c];
        zero_points[c] = (int32_t)(is_mirrored ? q->lowest + q->highest - zero_point : zero_point);
    }
    q->scale = scales;
    q->zero_point = zero_points;
}

/* An int32 tensor is a bias, which needs no quantizer: plans round it to its layer's scale. */
static void read_weight(pair_reader *r, node *n, tn_quantizer *q) {
    const edge *codes = n->inputs[0];
    edge *weight = n->outputs[0];
    if (q->channels > 1 && !q->block_size &&
        (q->axis >= codes->shape.rank || codes->shape.dims[q->axis] != (int64_t)q->channels))
        return;
    float *values = mem_alloc_pages(tn_shape_count(&codes->shape) * sizeof *values);
    if (!values) {
        edit_ok(&r->edit, TN_ERROR_MEMORY);
        return;
    }
    grid used = dequantize(values, codes, q);
    graph_remove_node(r->edit.graph, n);
    weight->data = values;
    weight->dtype = TN_FLOAT32;
    weight->shape = codes->shape;
    const note *noted = name_map_get(&r->notes, weight->name);
    if (q->bits <= 16)
        make_scales_positive(r, q);
    if (q->bits <= 16 && settle(r, q, &noted, weight, used, false))
        attach(r, weight, q, noted);
    restore_name(r, weight, codes->name);
}

static bool narrow_by(int32_t *bound, const node *clip, int input, int32_t lowest,
                      int32_t highest) {
    const edge *e = node_input(clip, input);
    if (!e || !e->data || tn_shape_count(&e->shape) != 1)
        return !e;
    int64_t limit = element_get_integer(e->dtype, e->data, 0);
    if (input == 1 ? limit > highest : limit < lowest)
        return false;
    *bound = (int32_t)(input == 1 ? MAX(limit, lowest) : MIN(limit, highest));
    return true;
}

/* Whether `codes` come from a QuantizeLinear with the encodings `wanted`, through Clips and through
 * Casts that lose nothing. Gives that node, and in `q` the integers that remain. */
static node *find_quantize(pair_reader *r, tn_quantizer *q, const edge *codes,
                           const tn_quantizer *wanted, int steps_left) {
    node *n = codes->producer;
    if (is_converter(n, "QuantizeLinear"))
        return r->dtypes[n->inputs[0]->index] == TN_FLOAT32 && read_encodings(r, q, n, codes) &&
                       same_encodings(q, wanted)
                   ? n
                   : NULL;
    if (!steps_left || !node_is_any(n, "Cast Clip Identity") || !node_input(n, 0))
        return NULL;
    node *found = find_quantize(r, q, n->inputs[0], wanted, steps_left - 1);
    integer_type type = integer_type_of(r->dtypes[codes->index]);
    if (!found || q->lowest < type.least || q->highest > type.most)
        return NULL;
    return !node_is(n, "Clip") || (narrow_by(&q->lowest, n, 1, q->lowest, q->highest) &&
                                   narrow_by(&q->highest, n, 2, q->lowest, q->highest))
               ? found
               : NULL;
}

/* Whether `x` already lies on the grid of `q`, so that a pair changes nothing. */
static bool is_repeat(const edge *x, const tn_quantizer *q) {
    const edge *source = grid_source(x);
    const tn_quantizer *above = source ? &source->quantizer->settings : NULL;
    if (!above || above->channels != q->channels || above->block_size || q->block_size ||
        (q->channels > 1 && axis_below(source, above->axis, x) != q->axis))
        return false;
    for (size_t c = 0; c < q->channels; c++) {
        int32_t shift = q->zero_point[c] - above->zero_point[c];
        if (above->scale[c] != q->scale[c] || above->lowest + shift < q->lowest ||
            above->highest + shift > q->highest)
            return false;
    }
    return true;
}

static bool pads_with(const node *pad, int32_t number) {
    tn_tensor filling;
    if (strcmp(node_text(pad, "mode", "constant"), "constant") != 0)
        return true;
    if (!node_input(pad, 2))
        return number == 0;
    return edge_constant(pad->inputs[2], &filling) && tn_shape_count(&filling.shape) == 1 &&
           element_get_integer(filling.dtype, filling.data, 0) == number;
}

/* Whether the node would give the same from the floats, as it only moves or selects elements. */
static bool moves_integers(const node *n, const tn_quantizer *q) {
    if (!n || n->unsupported_reason || !node_input(n, 0) ||
        (n->output_count != 1 && !node_is(n, "Split")))
        return false;
    if (node_is(n, "Resize"))
        return node_keeps_grid(n);
    return node_is(n, "Pad") ? pads_with(n, q->zero_point[0])
                             : node_is_any(n, "DepthToSpace Expand Flatten Gather MaxPool Reshape "
                                              "Slice SpaceToDepth Split Squeeze Tile Transpose "
                                              "Unsqueeze");
}

/* Adds a node like `n` that works on the floats `x`. */
static void redo(pair_reader *r, const node *n, edge *x) {
    editor *e = &r->edit;
    edge **outputs = edit_alloc(e, (size_t)n->output_count, sizeof *outputs);
    for (int i = 0; outputs && i < n->output_count; i++) {
        e->stem = n->outputs[i] ? n->outputs[i]->name : n->name;
        outputs[i] = edit_edge(e, "float");
    }
    node *twin;
    if (!outputs || e->status != TN_OK ||
        !edit_ok(e, graph_add_node(&twin, e->graph, e->before, n->op_type, n->name, n->inputs,
                                   n->input_count, outputs, n->output_count)))
        return;
    twin->inputs[0] = x;
    twin->attributes = n->attributes;
    if (node_is(n, "Pad") && node_input(n, 2))
        twin->inputs[2] = NULL;
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i])
            r->floats[n->outputs[i]->index] = outputs[i];
}

static bool read_pair(pair_reader *r, node *n, const tn_quantizer *encodings) {
    const edge *path[LONGEST_PATH];
    int steps = 0;
    edge *codes = n->inputs[0];
    for (; steps < LONGEST_PATH && encodings->channels == 1 &&
           moves_integers(codes->producer, encodings);
         codes = codes->producer->inputs[0])
        path[steps++] = codes;
    tn_quantizer q;
    const node *quantize = find_quantize(r, &q, codes, encodings, LONGEST_PATH);
    const note *noted = name_map_get(&r->notes, n->outputs[0]->name);
    if (!quantize || !settle(r, &q, &noted, quantize->inputs[0], (grid){q.lowest, q.highest}, true))
        return false;
    edge **floats = &r->floats[codes->index], *x = quantize->inputs[0];
    if (q.block_size && r->uses[x->index] != 1) /* The quantizer could not move to the weight. */
        return false;
    if (!*floats && !noted && is_repeat(x, &q)) {
        *floats = x;
    } else if (!*floats) {
        r->edit.stem = x->name;
        *floats = EDIT(&r->edit, edit_edge(&r->edit, "rounded"), "Identity", x);
        if (!*floats)
            return false;
        (*floats)->producer->op_type = COPY;
        (*floats)->producer->name = quantize->name;
        attach(r, *floats, &q, noted);
    }
    for (x = *floats; x && steps--; x = r->floats[path[steps]->index])
        if (!r->floats[path[steps]->index])
            redo(r, path[steps]->producer, x);
    if (x)
        become_copy(n, x);
    return true;
}

static void read_dequantize(pair_reader *r, node *n) {
    tn_quantizer q;
    const note *none = NULL;
    if (!read_encodings(r, &q, n, n->inputs[0]))
        return;
    r->edit.before = n;
    if (n->inputs[0]->data)
        read_weight(r, n, &q);
    /* The node stays, as for an input of integers, but the layers after it learn of the grid. */
    else if (!read_pair(r, n, &q) && q.bits <= 16 &&
             settle(r, &q, &none, n->outputs[0], (grid){0}, true))
        attach(r, n->outputs[0], &q, NULL);
}

static tn_status read_with(pair_reader *r, const size_t *uses) {
    graph *g = r->edit.graph;
    r->uses = uses;
    TRY(notes_read(&r->notes, &r->edit.scratch, g));
    for (node *n = g->first; n && graph_metadata(g, QUANTIZERS_KEY); n = n->next)
        if (is_converter(n, "DequantizeLinear"))
            unround_bias(n);
    TRY(fold_operands(g));
    r->floats = edit_alloc(&r->edit, r->edge_count, sizeof *r->floats);
    r->dtypes = graph_file_dtypes(g);
    if (!r->floats || !r->dtypes)
        return TN_ERROR_MEMORY;
    for (node *n = g->first; n && r->edit.status == TN_OK; n = n->next)
        if (is_converter(n, "DequantizeLinear"))
            read_dequantize(r, n);
    TRY(r->edit.status);
    TRY(graph_sweep(g, uses, r->edge_count));
    TRY(graph_drop_copies(g, is_copy));
    for (size_t i = 0; i < g->edges.count; i++)
        if (g->edges.items[i]->quantizer)
            g->edges.items[i]->quantizer->settings.tensor = g->edges.items[i]->name;
    return graph_metadata(g, QUANTIZERS_KEY) ? TN_OK : restore_clamps(g);
}

tn_status read_pairs(graph *g) {
    const node *n = g->first;
    while (n && !node_is(n, "DequantizeLinear"))
        n = n->next;
    if (!n && !graph_metadata(g, QUANTIZERS_KEY))
        return TN_OK;
    pair_reader r = {{.graph = g}, .edge_count = g->edges.count};
    size_t *uses = graph_count_uses(g);
    edit_ok(&r.edit, uses ? read_with(&r, uses) : TN_ERROR_MEMORY);
    mem_free(uses);
    mem_free(r.dtypes);
    name_map_release(&r.notes);
    return editor_finish(&r.edit);
}
