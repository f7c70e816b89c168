/* Rearranges a quantized graph into the patterns that runtimes fuse. A runtime uses an integer
 * kernel for a convolution only if its bias is its own input and a QuantizeLinear comes right after
 * it. Exporters put all sorts of things in between. */
#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"
#include "onnx/export.h"
#include "query/grids.h"

typedef struct arranger {
    editor edit;
    size_t *uses;
    size_t edge_count; /* That `uses` covers. */
} arranger;

static bool is_idle(const node *n, const tn_dtype *dtypes) {
    return node_is_any(n, "Cast Identity") && dtypes[n->inputs[0]->index] == TN_FLOAT32 &&
           dtypes[n->outputs[0]->index] == TN_FLOAT32;
}

static bool used_once(const arranger *a, const edge *e) {
    return e->index < a->edge_count && a->uses[e->index] == 1;
}

static void merge_bias(arranger *a, node *add) {
    integer_layer layer;
    int side = integer_bias_input(&layer, add);
    if (side < 0 || layer.node == add || !node_takes_bias(layer.node))
        return;
    edge *bias = add->inputs[side], *e = add->inputs[!side];
    while (used_once(a, e) && e->producer != layer.node)
        e = e->producer->inputs[0];
    if (!used_once(a, e) || !used_once(a, bias) ||
        !edit_ok(&a->edit, node_set_input(a->edit.graph, e->producer, 2, bias)))
        return;
    bias->shape = SHAPE((int64_t)tn_shape_count(&bias->shape));
    if (bias->quantizer)
        bias->quantizer->settings.axis = 0;
    node_become_identity(add, add->inputs[!side]);
}

/* Runtimes pad in float between two pairs, but an integer convolution can do it by itself. */
static void merge_padding(arranger *a, node *conv) {
    static const int in_order[TN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    integer_layer layer;
    if (!node_is_kind(conv, PRODUCT_CONVOLUTION) || !integer_layer_of(&layer, conv))
        return;
    const edge *padded = conv->inputs[0];
    if (!padded->quantizer && used_once(a, padded))
        edit_ok(&a->edit, conv_absorb_pad(a->edit.graph, conv, padded->producer, in_order,
                                          view_of(conv->inputs[1]).shape.rank));
}

/* Whether the grid ends at a bound of a Clip, or before it. */
static bool is_idle_bound(const node *clip, int input, const tn_quantizer *q) {
    tn_tensor bound;
    if (!node_input(clip, input))
        return true;
    if (!edge_constant(clip->inputs[input], &bound) || tn_shape_count(&bound.shape) != 1)
        return false;
    grid g = quantizer_grid(q);
    float limit = (float)element_get_real(bound.dtype, bound.data, 0);
    return encode(&g, quantizer_encoding(q, 0), limit) == (input == 1 ? g.lowest : g.highest);
}

/* Whether ONNX Runtime will drop a clamp, which it does if that cuts nothing from the range of the
 * type after it. A Clip that does not change any result is widened until that is so. */
static bool make_droppable(editor *e, node *n, const tn_quantizer *q) {
    integer_type type = integer_type_of(plain_storage(q));
    encoding step = quantizer_encoding(q, 0);
    if (node_is(n, "Relu"))
        return step.zero_point == type.least;
    if (!node_is(n, "Clip") || !is_idle_bound(n, 1, q) || !is_idle_bound(n, 2, q))
        return false;
    e->stem = n->outputs[0]->name;
    for (int input = 1; input <= 2; input++) {
        tn_tensor bound;
        float end = decode(step, (int32_t)(input == 1 ? type.least : type.most));
        if (!edge_constant(node_input(n, input), &bound))
            continue;
        double limit = element_get_real(bound.dtype, bound.data, 0);
        if (input == 1 ? limit > end : limit < end)
            n->inputs[input] = edit_constant(e, "bound", &(tn_tensor){TN_FLOAT32, .data = &end});
    }
    return true;
}

/* The edge that alone feeds `e`, through a node that may as well come after the rounding: it
 * rearranges, selects or clamps, and rounding keeps the order of numbers. */
static edge *step_up(const arranger *a, const edge *e) {
    const node *n = e->producer;
    if (!(node_keeps_grid(n) || node_is(n, "Clip")) || n->output_count != 1 || !node_input(n, 0))
        return NULL;
    return used_once(a, n->inputs[0]) && !n->inputs[0]->quantizer ? n->inputs[0] : NULL;
}

/* So that a weight behind a Reshape or Transpose is stored as integers. */
static void lift_to_weight(edge *e, edge *weight) {
    tn_quantizer *q = &e->quantizer->settings;
    int axis = 0;
    while (q->channels > 1 && axis < weight->shape.rank && axis_below(weight, axis, e) != q->axis)
        axis++;
    if (q->channels > 1 &&
        (axis == weight->shape.rank || weight->shape.dims[axis] != (int64_t)q->channels))
        return;
    q->axis = axis;
    weight->quantizer = e->quantizer;
}

static void lift_quantizer(arranger *a, edge *e) {
    edge *top = e;
    while (step_up(a, top))
        top = step_up(a, top);
    const tn_quantizer *q = &e->quantizer->settings;
    bool droppable = q->channels == 1 && make_droppable(&a->edit, e->producer, q);
    integer_layer layer;
    if (top == e || (droppable && top == e->producer->inputs[0] && top->producer))
        return;
    if (edge_is_initializer(top))
        lift_to_weight(e, top);
    else if (q->channels == 1 && integer_layer_of(&layer, top->producer))
        top->quantizer = e->quantizer;
    if (top->quantizer && grid_source_above(e) == top)
        e->quantizer = NULL;
}

static tn_status for_each_node(graph *g, void (*visit)(arranger *a, node *n)) {
    TRY(graph_drop_copies(g, is_idle));
    arranger a = {{.graph = g}, graph_count_uses(g), g->edges.count};
    edit_ok(&a.edit, a.uses ? TN_OK : TN_ERROR_MEMORY);
    for (node *n = g->first; n && a.edit.status == TN_OK; n = n->next)
        visit(&a, n);
    mem_free(a.uses);
    return editor_finish(&a.edit);
}

static void lift_output_quantizer(arranger *a, node *n) {
    if (edge_is_quantized(node_first_output(n)) && !edge_is_dynamic(n->outputs[0]))
        lift_quantizer(a, n->outputs[0]);
}

tn_status export_arrange(graph *g) {
    TRY(for_each_node(g, merge_bias));
    TRY(for_each_node(g, merge_padding));
    return for_each_node(g, lift_output_quantizer);
}
