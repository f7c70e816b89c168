#include "onnx/export.h"

#include "graph/dtype.h"
#include "graph/subgraph.h"
#include "onnx/metadata.h"
#include "onnx/names.h"
#include "onnx/notes.h"

static void widen_attributes(editor *e, node *n) {
    const subgraph *s = n->subgraph;
    for (int i = 0; s && i < s->argument_count + s->result_count; i++)
        s->ports[i].stored_dtype = TN_UNDEFINED;
    if (node_is(n, "Cast") && node_int(n, "to", 0) == TN_FLOAT16)
        edit_ok(e, node_set_int(e->graph, n, "to", TN_FLOAT32));
    const attribute *a = node_attribute(n, "value", ATTRIBUTE_TENSOR);
    if (!a || a->tensor.dtype != TN_FLOAT16)
        return;
    attribute wide = *a;
    size_t count = tn_shape_count(&a->tensor.shape);
    wide.tensor.dtype = TN_FLOAT32;
    wide.tensor.data = edit_alloc(e, count, sizeof(float));
    if (!wide.tensor.data)
        return;
    elements_convert(TN_FLOAT32, wide.tensor.data, TN_FLOAT16, a->tensor.data, count);
    edit_ok(e, node_set_attribute(e->graph, n, &wide));
}

/* The port keeps its name and type, and a new float32 edge takes its place in the graph. */
static void widen_port(editor *e, edge *port) {
    if (port->stored_dtype != TN_FLOAT16 || edge_is_initializer(port))
        return;
    e->stem = port->name;
    edge *inner = edit_edge(e, "float32");
    if (!inner)
        return;
    inner->quantizer = port->quantizer;
    port->quantizer = NULL;
    FOR_EACH_NODE (n, e->graph)
        for (int i = 0; i < n->input_count; i++)
            n->inputs[i] = n->inputs[i] == port ? inner : n->inputs[i];
    bool is_input = !port->producer;
    if (!is_input)
        node_replace_output(port, inner);
    e->before = is_input ? e->graph->first : NULL;
    edge *cast = is_input ? EDIT(e, inner, "Cast", port) : EDIT(e, port, "Cast", inner);
    edit_attribute(e, cast, "to", is_input ? TN_FLOAT32 : TN_FLOAT16);
}

/* Quantizers round float32, which is what plans compute in, so float16 stays only at the ports. */
static tn_status widen_halves(graph *g) {
    editor e = {.graph = g};
    FOR_EACH_NODE (n, g)
        widen_attributes(&e, n);
    for (size_t i = 0; i < g->edges.count; i++) {
        edge *weight = g->edges.items[i];
        if (edge_is_initializer(weight) && weight->stored_dtype == TN_FLOAT16 &&
            !graph_has_output(g, weight))
            weight->stored_dtype = TN_UNDEFINED;
    }
    for (size_t i = 0; i < g->outputs.count; i++)
        if (g->outputs.items[i]->producer)
            widen_port(&e, g->outputs.items[i]);
    for (size_t i = 0; i < g->inputs.count; i++)
        widen_port(&e, g->inputs.items[i]);
    return editor_finish(&e);
}

static tn_status write_quantizers(graph *g, const graph *original, bool quantized,
                                  const tn_save_options *options) {
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *source = original->edges.items[i];
        edge *e = g->edges.items[i];
        e->parameter = source->parameter;
        if (!edge_is_quantized(source))
            continue;
        tn_quantizer now = *quantizer_of(source);
        now.range = edge_is_dynamic(source) ? TN_RANGE_DYNAMIC : TN_RANGE_FIXED;
        TRY(quantizer_attach(g, e, &now));
        if (options->simulation) {
            e->quantizer->settings.range = source->quantizer->settings.range;
            e->quantizer->zero = source->quantizer->zero;
        }
    }
    if (quantized) {
        TRY(widen_halves(g));
        if (!options->simulation)
            TRY(export_arrange(g));
        TRY(export_layers(g, options));
        TRY(export_pairs(g, options));
    }
    return TN_OK;
}

static bool has_quantizers(const graph *g) {
    for (size_t i = 0; i < g->edges.count; i++)
        if (edge_is_quantized(g->edges.items[i]))
            return true;
    return false;
}

tn_status onnx_export_unpacked(graph **out, const graph *g, const tn_save_options *options) {
    *out = NULL;
    if (!has_quantizers(g) && !options->packed)
        return TN_OK;
    TRY(graph_clone(out, g));
    return write_quantizers(*out, g, has_quantizers(g), options);
}

tn_status onnx_export(graph **out, const graph *g, const tn_save_options *options) {
    TRY(onnx_export_unpacked(out, g, options));
    if (options->packed) {
        TRY(export_pack(*out));
        export_drop_defaults(*out);
        TRY(names_shorten(*out, g));
        TRY(graph_set_metadata(*out, PACKED_KEY, PACKED_VERSION));
    }
    return has_quantizers(g) ? notes_write(*out) : TN_OK;
}
