/* Writes the weights that only matrix layers and lookups read, in the forms for which ONNX Runtime
 * has kernels: MatMulInteger after a dynamic range, a [K, N] DequantizeLinear for MatMulNBits, and
 * a Gather of integers. docs/formats.md shows them.
 *
 * The integers are stored once, in the weight's own layout. A Transpose or a Cast, which runtimes
 * fold, gives each reader what it needs. Where the file has no tensor of the weight's floats, the
 * integers take its name and its note. */
#include "base/memory.h"
#include "graph/integer_types.h"
#include "onnx/export.h"
#include "onnx/sizes.h"
#include "onnx/write_tables.h"

typedef struct weight_site {
    size_t lookups, dynamic_layers, narrow_layers;
    bool is_transposed; /* For some layer. */
    bool is_taken;      /* This pass writes it. */
    weight_parts parts;
    stored_table table;
} weight_site;

typedef struct layer_writer {
    editor edit;
    const tn_save_options *options;
    size_t edge_count;    /* At the start; the arrays by edge index cover these. */
    size_t *uses;         /* By edge index. */
    weight_site *weights; /* By edge index. */
    node **quantizers;    /* By edge index: the DynamicQuantizeLinear that reads it. */
    edge **dequantized;   /* By edge index: its integers as floats again. */
} layer_writer;

static void tie_tables(editor *e) {
    FOR_EACH_NODE (lookup, e->graph) {
        matrix_layer layer;
        for (const node *n = e->graph->first; n && node_is_lookup(lookup); n = n->next)
            if (matrix_layer_of(&layer, n))
                tie_to_table(e, &layer, lookup->inputs[0]);
    }
}

/* Counts the node among the readers of its weight, and takes it off `uses`. */
static void claim_reader(layer_writer *w, const node *n, size_t *uses) {
    matrix_layer layer;
    if (node_is_lookup(n)) {
        w->weights[n->inputs[0]->index].lookups++;
        uses[n->inputs[0]->index]--;
    } else if ((node_is_dynamic_layer(n) || node_is_narrow_layer(n)) &&
               matrix_layer_of(&layer, n)) {
        weight_site *s = &w->weights[layer.weight->index];
        ++*(node_is_dynamic_layer(n) ? &s->dynamic_layers : &s->narrow_layers);
        s->is_transposed |= layer.input_axis == 1;
        uses[n->inputs[1]->index]--;
    } else if (node_is_runtime_layer(n) && grid_source(n->inputs[0]) && grid_source(n->inputs[1])) {
        /* An integer layer takes a table's rows with their grid, which only pairs can give it. */
        uses[grid_source(n->inputs[0])->index] += edge_is_initializer(grid_source(n->inputs[0]));
    }
}

/* MatMulNBits takes only integers that nothing else reads. */
static bool suits_readers(const weight_site *s) {
    if (!s->narrow_layers)
        return s->lookups || s->dynamic_layers;
    return s->narrow_layers == 1 && !s->dynamic_layers && (s->is_transposed || !s->lookups);
}

static bool choose_weights(layer_writer *w) {
    const graph *g = w->edit.graph;
    size_t *uses = graph_count_uses(g);
    if (!edit_ok(&w->edit, uses ? TN_OK : TN_ERROR_MEMORY) || !uses)
        return false;
    FOR_EACH_NODE_REVERSED (n, g) {
        claim_reader(w, n, uses);
        if ((node_is(n, "Transpose") || node_copies_floats(n)) && node_input(n, 0) &&
            node_first_output(n) && !uses[n->outputs[0]->index])
            uses[n->inputs[0]->index]--;
    }
    bool any = false;
    for (size_t i = 0; i < w->edge_count; i++)
        any |= w->weights[i].is_taken = !uses[i] && suits_readers(&w->weights[i]);
    mem_free(uses);
    return any;
}

static bool keeps_floats(const weight_site *s) {
    return s->narrow_layers && !s->is_transposed;
}

/* Writes the weight's tensors when its first reader comes. */
static const weight_site *store_weight(layer_writer *w, edge *weight) {
    editor *e = &w->edit;
    weight_site *s = &w->weights[weight->index];
    const tn_quantizer *q = &weight->quantizer->settings;
    bool packed = w->options->packed && gains_by_packing(weight);
    if (s->parts.codes)
        return s;
    e->stem = weight->name;
    if (s->dynamic_layers || s->narrow_layers) {
        tn_shape each = shape_of_encodings(q, &weight->shape);
        s->parts.codes = write_codes(e, weight, q, packed);
        s->parts.scales = write_scales(e, q, &each);
        s->parts.zero_points = write_zero_points(e, q, &each, packed || s->dynamic_layers);
        if (s->lookups)
            s->table = write_shared_table(e, weight, s->parts, packed);
    } else {
        s->table = write_table(e, weight, packed);
        s->parts = s->table.parts;
    }
    if (!keeps_floats(s)) {
        edit_swap_names(e, weight, s->parts.codes);
        write_note(e, s->parts.codes, weight->quantizer);
    }
    return s;
}

/* ONNX Runtime has no Transpose for 2 bits. */
static edge *transposed(editor *e, edge *x) {
    if (x && sub_byte_bits(x->stored_dtype) == 2)
        x = edit_cast(e, x, x->dtype == TN_INT8 ? FILE_INT4 : FILE_UINT4);
    return x ? EDIT(e, NULL, "Transpose", x) : NULL;
}

/* The one node that reads the result of `n` as it is, or NULL. */
static node *plain_reader(const layer_writer *w, const node *n) {
    const edge *e = node_first_output(n);
    if (!e || e->index >= w->edge_count || w->uses[e->index] != 1 || edge_is_quantized(e))
        return NULL;
    for (node *next = n->next; next; next = next->next)
        for (int i = 0; i < next->input_count; i++)
            if (next->inputs[i] == e)
                return node_first_output(next) ? next : NULL;
    return NULL;
}

/* ONNX Runtime prefers other fusions for some nodes after a layer, or for a quantizer, and then
 * dequantizes the weight in every run. A Max of one input, which is a copy, keeps them apart. */
static void keep_apart(layer_writer *w, const node *layer) {
    const node *next = plain_reader(w, layer);
    if (node_is(layer, "MatMul") && node_is(next, "Add"))
        next = plain_reader(w, layer = next);
    bool would_fuse =
        node_is_any(next, node_is(layer, "MatMul") ? "Clip Relu" : "Clip Relu Sum Transpose");
    const node *last = layer;
    for (; node_is_any(next, BEFORE_QUANTIZER); next = plain_reader(w, next))
        last = next;
    if (!would_fuse && (!edge_is_quantized(last->outputs[0]) || edge_is_dynamic(last->outputs[0])))
        return;
    editor *e = &w->edit;
    edge *result = layer->outputs[0];
    e->stem = result->name;
    e->before = layer->next;
    edge *raw = edit_edge(e, "float");
    if (!raw)
        return;
    node_replace_output(result, raw);
    EDIT(e, result, "Max", raw);
}

static void write_narrow_layer(layer_writer *w, node *n, const matrix_layer *layer) {
    editor *e = &w->edit;
    edge *weight = layer->weight;
    const tn_quantizer *q = &weight->quantizer->settings;
    const weight_site *s = store_weight(w, weight);
    weight_parts parts = s->parts;
    e->stem = parts.codes ? parts.codes->name : NULL;
    parts.scales = widen_scales(e, parts.scales);
    if (s->is_transposed)
        parts.codes = transposed(e, parts.codes);
    if (s->is_transposed && q->block_size) {
        parts.scales = transposed(e, parts.scales);
        parts.zero_points = transposed(e, parts.zero_points);
    }
    edge *operands[] = {parts.codes, parts.scales, parts.zero_points};
    edge *floats = edit_node(e, keeps_floats(s) ? weight : edit_edge(e, "dequantized"),
                             "DequantizeLinear", operands, parts.zero_points ? 3 : 2);
    if (q->block_size)
        edit_attribute(e, edit_attribute(e, floats, "axis", 0), "block_size",
                       (int64_t)q->block_size);
    if (keeps_floats(s))
        write_note(e, floats, weight->quantizer);
    n->inputs[1] = floats;
    node_remove_attribute(n, "transB");
    keep_apart(w, n);
}

static node *add_dynamic_quantizer(editor *e, edge *x) {
    e->stem = x->name;
    edge *outputs[3];
    outputs[0] = edit_edge(e, "quantized");
    outputs[1] = edit_edge(e, "scale");
    outputs[2] = edit_edge(e, "zero_point");
    node *n;
    if (e->status != TN_OK ||
        !edit_ok(e, graph_add_node(&n, e->graph, e->before, "DynamicQuantizeLinear", NULL, &x, 1,
                                   outputs, 3)))
        return NULL;
    n->name = "";
    return n;
}

/* All the layers that read a tensor share one. */
static node *dynamic_quantizer_of(layer_writer *w, edge *x) {
    if (x->index >= w->edge_count)
        return add_dynamic_quantizer(&w->edit, x);
    if (!w->quantizers[x->index])
        w->quantizers[x->index] = add_dynamic_quantizer(&w->edit, x);
    return w->quantizers[x->index];
}

static edge *times(editor *e, edge *output, edge *x, float factor) {
    return EDIT(e, output, "Mul", x,
                edit_constant(e, "factor", &(tn_tensor){TN_FLOAT32, .data = &factor}));
}

/* What a Gemm does after its product. */
static void finish_gemm(editor *e, const node *n, edge *product) {
    edge *result = n->outputs[0], *addend = node_input(n, 2);
    float alpha = node_float(n, "alpha", 1), beta = node_float(n, "beta", 1);
    e->stem = result->name;
    if (alpha != 1)
        product = times(e, addend ? NULL : result, product, alpha);
    if (addend)
        EDIT(e, result, "Add", product, beta == 1 ? addend : times(e, NULL, addend, beta));
    if (e->status == TN_OK) /* Else it would be named after its output, as the layer may be. */
        result->producer->name = product->name;
}

static void write_dynamic_layer(layer_writer *w, node *n, const matrix_layer *layer) {
    editor *e = &w->edit;
    edge *x = n->inputs[0], *product = n->outputs[0];
    e->stem = product->name;
    if (node_int(n, "transA", 0))
        x = transposed(e, x);
    if (node_input(n, 2) || node_float(n, "alpha", 1) != 1)
        product = edit_edge(e, "product");
    const node *input = x ? dynamic_quantizer_of(w, x) : NULL;
    weight_parts parts = store_weight(w, layer->weight)->parts;
    if (!input || !product || e->status != TN_OK)
        return;
    e->stem = product->name;
    if (parts.codes->stored_dtype)
        parts.codes = edit_cast(e, parts.codes, plain_storage(&layer->weight->quantizer->settings));
    if (layer->input_axis == 1)
        parts.codes = transposed(e, parts.codes);
    edge *operands[] = {input->outputs[0], parts.codes, input->outputs[2], parts.zero_points};
    edge *sums = edit_node(e, NULL, "MatMulInteger", operands, parts.zero_points ? 4 : 3);
    if (sums)
        sums->producer->name = n->name;
    edge *floats = edit_cast(e, sums, TN_FLOAT32);
    edge *steps = EDIT(e, NULL, "Mul", input->outputs[1], widen_scales(e, parts.scales));
    EDIT(e, product, "Mul", floats, steps);
    if (product != n->outputs[0])
        finish_gemm(e, n, product);
    graph_remove_node(e->graph, n);
}

/* For a layer whose weight stays floats behind a DequantizeLinear. */
static void write_dynamic_pair(layer_writer *w, node *n) {
    editor *e = &w->edit;
    edge *x = n->inputs[0], **rounded = &w->dequantized[x->index];
    const node *input = dynamic_quantizer_of(w, x);
    if (input && !*rounded) {
        e->stem = x->name;
        *rounded = edit_node(e, edit_edge(e, "dequantized"), "DequantizeLinear", input->outputs, 3);
        write_note(e, *rounded, x->quantizer);
    }
    n->inputs[0] = *rounded;
}

static void write_reader(layer_writer *w, node *n) {
    matrix_layer layer;
    w->edit.before = n;
    if (node_is_lookup(n) && w->weights[n->inputs[0]->index].is_taken) {
        const weight_site *s = store_weight(w, n->inputs[0]);
        if (w->edit.status == TN_OK)
            write_lookup(&w->edit, n, &s->table);
        graph_remove_node(w->edit.graph, n);
    } else if (matrix_layer_of(&layer, n) && w->weights[layer.weight->index].is_taken) {
        (w->weights[layer.weight->index].narrow_layers ? write_narrow_layer
                                                       : write_dynamic_layer)(w, n, &layer);
    } else if (node_is_dynamic_layer(n)) {
        write_dynamic_pair(w, n);
    }
}

tn_status export_layers(graph *g, const tn_save_options *options) {
    layer_writer w = {{.graph = g}, options, g->edges.count, graph_count_uses(g)};
    edit_ok(&w.edit, w.uses ? TN_OK : TN_ERROR_MEMORY);
    w.weights = edit_alloc(&w.edit, w.edge_count, sizeof *w.weights);
    w.quantizers = edit_alloc(&w.edit, w.edge_count, sizeof *w.quantizers);
    w.dequantized = edit_alloc(&w.edit, w.edge_count, sizeof *w.dequantized);
    bool takes_weights = false;
    if (w.edit.status == TN_OK && !options->simulation) {
        tie_tables(&w.edit);
        takes_weights = choose_weights(&w);
    }
    for (node *n = g->first; n && w.edit.status == TN_OK; n = n->next)
        write_reader(&w, n);
    if (takes_weights && w.edit.status == TN_OK)
        edit_ok(&w.edit, graph_remove_dead_nodes(g));
    mem_free(w.uses);
    return editor_finish(&w.edit);
}
