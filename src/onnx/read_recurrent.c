#include "onnx/read_recurrent.h"

#include "base/memory.h"
#include "query/editor.h"
#include "query/recurrent_layers.h"

/* The operator has an LSTM's inputs, and then the scales and zero points of W and of R. */
enum {
    LSTM_INPUTS = RECURRENT_PEEPHOLES + 1,
    ALL_INPUTS = LSTM_INPUTS + 4
};

typedef struct integer_weight {
    edge *stored;
    tn_tensor codes;               /* [directions, inputs, outputs] */
    tn_tensor scales, zero_points; /* [directions] or [directions, outputs] */
} integer_weight;

static bool parse_weight(integer_weight *w, const node *n, int input) {
    edge *const *encodings = n->inputs + LSTM_INPUTS + 2 * (input - RECURRENT_W);
    if (!edge_constant(n->inputs[input], &w->codes) || !edge_constant(encodings[0], &w->scales) ||
        !edge_constant(encodings[1], &w->zero_points))
        return false;
    w->stored = n->inputs[input];
    const int64_t *dims = w->codes.shape.dims;
    const tn_shape *each = &w->scales.shape;
    return w->codes.shape.rank == 3 && tn_shape_count(&w->codes.shape) &&
           (w->codes.dtype == TN_INT8 || w->codes.dtype == TN_UINT8) &&
           w->scales.dtype == TN_FLOAT32 && w->zero_points.dtype == w->codes.dtype &&
           shape_equal(each, &w->zero_points.shape) &&
           (shape_equal(each, &SHAPE(dims[0])) || shape_equal(each, &SHAPE(dims[0], dims[2])));
}

static edge *transposed_codes(editor *e, const tn_tensor *codes) {
    const int64_t *dims = codes->shape.dims, inputs = dims[1], outputs = dims[2];
    const uint8_t *from = codes->data;
    uint8_t *to = mem_alloc(tn_shape_count(&codes->shape), 1);
    if (!edit_ok(e, to ? TN_OK : TN_ERROR_MEMORY) || !to) {
        mem_free(to);
        return NULL;
    }
    for (int64_t d = 0; d < dims[0]; d++)
        for (int64_t i = 0; i < inputs; i++)
            for (int64_t o = 0; o < outputs; o++)
                to[(d * outputs + o) * inputs + i] = *from++;
    edge *result = edit_constant(
        e, "integers", &(tn_tensor){codes->dtype, .shape = SHAPE(dims[0], outputs, inputs), to});
    mem_free(to);
    return result;
}

/* Scales that differ by both direction and output are those of blocks, each a whole row. */
static edge *dequantized(editor *e, integer_weight w) {
    const int64_t *dims = w.codes.shape.dims;
    const bool by_output = w.scales.shape.rank == 2, by_row = by_output && dims[0] > 1;
    if (by_output)
        w.scales.shape = w.zero_points.shape = by_row ? SHAPE(dims[0], dims[2], 1) : SHAPE(dims[2]);
    e->stem = w.stored->name;
    edge *codes = transposed_codes(e, &w.codes), *scales = edit_constant(e, "scale", &w.scales);
    edge *zero_points = edit_constant(e, "zero_point", &w.zero_points);
    edge *floats = EDIT(e, edit_edge(e, "float"), "DequantizeLinear", codes, scales, zero_points);
    edit_swap_names(e, codes, w.stored); /* The weight is later named after its integers. */
    if (by_row)
        edit_attribute(e, floats, "block_size", dims[1]);
    return edit_attribute(e, floats, "axis",
                          by_row      ? RECURRENT_INPUT_AXIS
                          : by_output ? RECURRENT_OUTPUT_AXIS
                                      : RECURRENT_DIRECTION_AXIS);
}

static bool is_integer_lstm(const node *n) {
    return strcmp(n->op_type, "DynamicQuantizeLSTM") == 0 &&
           strcmp(n->domain, "com.microsoft") == 0 && n->input_count == ALL_INPUTS &&
           !n->unsupported_reason;
}

static void read_lstm(editor *e, node *n) {
    integer_weight w, r;
    if (!parse_weight(&w, n, RECURRENT_W) || !parse_weight(&r, n, RECURRENT_R))
        return;
    e->before = n;
    n->inputs[RECURRENT_W] = dequantized(e, w);
    n->inputs[RECURRENT_R] = dequantized(e, r);
    n->op_type = "LSTM";
    n->domain = "";
    n->input_count = LSTM_INPUTS;
}

tn_status read_integer_lstms(graph *g) {
    node *n = g->first;
    while (n && !is_integer_lstm(n))
        n = n->next;
    if (!n)
        return TN_OK;
    editor e = {g};
    size_t edge_count = g->edges.count, *uses = graph_count_uses(g);
    for (edit_ok(&e, uses ? TN_OK : TN_ERROR_MEMORY); n && e.status == TN_OK; n = n->next)
        if (is_integer_lstm(n))
            read_lstm(&e, n);
    if (e.status == TN_OK)
        edit_ok(&e, graph_sweep(g, uses, edge_count));
    mem_free(uses);
    return editor_finish(&e);
}
