/* Restores the activations that a quantized file only implies. Other tools drop a Relu or Relu6 and
 * let a grid that starts at zero do its work. Whatever then moved, widened or removed that
 * quantizer would take the activation away too. */
#include <math.h>

#include "constrain/quantizer.h"
#include "onnx/reader.h"
#include "query/editor.h"
#include "query/grids.h"

static const float RELU6_TOP = 6;

static bool may_give_negatives(const node *n, const bool *never_negative) {
    if (node_is_any(n, "Abs Clip Exp HardSigmoid Relu Sigmoid Softmax Softplus Sqrt"))
        return false;
    bool combines = node_is_any(n, "Add Concat Mul Sum");
    if (!combines && !node_keeps_grid(n) &&
        !node_is_any(n, "AveragePool GlobalAveragePool ReduceMean Resize"))
        return true;
    for (int i = 0; i < (combines ? n->input_count : 1); i++)
        if (!node_input(n, i) || !never_negative[n->inputs[i]->index])
            return true;
    return false;
}

static bool starts_at_zero(const edge *x) {
    const tn_quantizer *q =
        edge_is_quantized(x) && !edge_is_dynamic(x) ? &x->quantizer->settings : NULL;
    return q && q->channels == 1 && q->zero_point[0] == quantizer_grid(q).lowest;
}

static void put_clamp(editor *e, edge *y) {
    const tn_quantizer *q = &y->quantizer->settings;
    float top = decode(quantizer_encoding(q, 0), quantizer_grid(q).highest);
    e->stem = y->name;
    e->before = y->producer->next;
    edge *x = edit_edge(e, "unclamped");
    if (!x)
        return;
    node_replace_output(y, x);
    if (fabsf(top - RELU6_TOP) > q->scale[0] / 2) {
        EDIT(e, y, "Relu", x);
        return;
    }
    edge *low = edit_constant(e, "bound", &(tn_tensor){TN_FLOAT32, .data = &(float){0}});
    edge *high = edit_constant(e, "bound", &(tn_tensor){TN_FLOAT32, .data = &(float){RELU6_TOP}});
    EDIT(e, y, "Clip", x, low, high);
}

tn_status restore_clamps(graph *g) {
    editor e = {.graph = g};
    size_t edge_count = g->edges.count;
    bool *never_negative = edit_alloc(&e, edge_count, sizeof *never_negative);
    for (size_t i = 0; never_negative && i < edge_count; i++)
        never_negative[i] = starts_at_zero(g->edges.items[i]);
    for (node *n = g->first, *next; n && never_negative && e.status == TN_OK; n = next) {
        next = n->next;
        bool is_signed = may_give_negatives(n, never_negative);
        for (int i = 0; i < n->output_count; i++) {
            edge *y = n->outputs[i];
            if (y && !is_signed)
                never_negative[y->index] = true;
            else if (y && never_negative[y->index] && !y->stored_dtype &&
                     !node_is(n, "DequantizeLinear"))
                put_clamp(&e, y);
        }
    }
    return editor_finish(&e);
}
