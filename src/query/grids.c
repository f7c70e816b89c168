#include "query/grids.h"

/* Other second outputs are indices and masks. */
const edge *kept_from(const edge *e) {
    const node *n = e->producer;
    return node_keeps_grid(n) && (e == n->outputs[0] || node_is(n, "Split")) ? n->inputs[0] : NULL;
}

bool node_is_lookup(const node *n) {
    const edge *table = node_is(n, "Gather") ? node_input(n, 0) : NULL;
    if (!table || !edge_is_quantized(table) || !edge_is_initializer(table) ||
        table->shape.rank != 2 || !node_input(n, 1) || !node_first_output(n))
        return false;
    int64_t axis = node_int(n, "axis", 0);
    const tn_quantizer *q = &table->quantizer->settings;
    return (axis == 0 || axis == -2) && (!q->block_size || q->axis == 1);
}

static bool is_uneven_lookup(const node *n) {
    return node_is_lookup(n) && n->inputs[0]->quantizer->settings.channels > 1;
}

const edge *grid_source(const edge *e) {
    while (e && !edge_is_quantized(e)) {
        if (is_uneven_lookup(e->producer))
            return NULL;
        e = kept_from(e);
    }
    return edge_is_dynamic(e) ? NULL : e;
}

const edge *grid_source_above(const edge *e) {
    return is_uneven_lookup(e->producer) ? NULL : grid_source(kept_from(e));
}

int axis_below(const edge *source, int axis, const edge *e) {
    const node *path[MOST_REARRANGEMENTS];
    int steps = 0;
    for (; e != source; e = kept_from(e)) {
        if (!e || steps == MOST_REARRANGEMENTS)
            return -1;
        path[steps++] = e->producer;
    }
    while (steps && axis >= 0) {
        const node *n = path[--steps];
        tn_shape from = view_of(n->inputs[0]).shape, to = view_of(n->outputs[0]).shape;
        axis = node_is(n, "Relu") ? axis : axis_through(n, axis, &from, &to);
    }
    return axis;
}

bool integer_layer_of(integer_layer *out, const node *n) {
    if (!node_is_runtime_layer(n))
        return false;
    *out = (integer_layer){n, grid_source(n->inputs[0]), grid_source(n->inputs[1])};
    weight_layer l;
    if (!out->input || !out->weight || out->input->quantizer->settings.channels > 1 ||
        !layer_with_weight(&l, n, 1) || l.alpha != 1 || l.beta != 1)
        return false;
    const tn_quantizer *q = &out->weight->quantizer->settings;
    int axis = layer_channel_axis(&l);
    return q->channels == 1 ||
           (!q->block_size && axis >= 0 && axis_below(out->weight, q->axis, l.weight) == axis);
}

bool matrix_layer_of(matrix_layer *out, const node *n) {
    if (!node_is_any(n, "Gemm MatMul") || !node_is_product(n))
        return false;
    edge *e = n->inputs[1];
    int axis = node_is(n, "Gemm") && node_int(n, "transB", 0);
    for (; e && !edge_is_initializer(e) && axis >= 0; e = node_input(e->producer, 0)) {
        if (edge_is_quantized(e) || !e->producer)
            return false;
        if (node_is(e->producer, "Transpose"))
            axis = transposed_from(e->producer, 2, axis);
        else if (!node_copies_floats(e->producer))
            return false;
    }
    *out = (matrix_layer){e, axis};
    return axis >= 0 && edge_is_quantized(e) && e->shape.rank == 2 &&
           e->quantizer->settings.bits <= 8;
}

bool node_is_narrow_layer(const node *n) {
    matrix_layer l;
    if (!matrix_layer_of(&l, n) || grid_source(n->inputs[0]) || node_float(n, "alpha", 1) != 1 ||
        (node_input(n, 2) && node_float(n, "beta", 1) != 1))
        return false;
    const tn_quantizer *q = &l.weight->quantizer->settings;
    size_t block = q->block_size;
    if (!block)
        return scales_outputs(&l) && !edge_is_dynamic(n->inputs[0]);
    return q->axis == l.input_axis && block >= 16 && (block & (block - 1)) == 0;
}

/* Whether the Add's input `side` can become an integer layer's bias. Behind a Transpose, that takes
 * an operator that has an input for it. */
static bool adds_bias(integer_layer *out, const node *add, int side) {
    weight_layer l;
    if (!layer_with_result(&l, add->outputs[0], NULL) || l.addend != add->inputs[side] ||
        l.weight_input != 1 || layer_channel_axis(&l) < 0 ||
        l.addend->shape.rank > l.view.shape.rank || l.addend->shape.rank <= l.result_trailing)
        return false;
    const edge *e = add->inputs[1 - side];
    while (e && e != l.product && !edge_is_quantized(e) &&
           (node_takes_bias(l.node) || node_copies_floats(e->producer)))
        e = kept_from(e);
    return e == l.product && !edge_is_quantized(e) && integer_layer_of(out, l.node);
}

static bool is_float_initializer(const edge *e) {
    return edge_is_initializer(e) && e->dtype == TN_FLOAT32;
}

int integer_bias_input(integer_layer *out, const node *n) {
    if (node_is(n, "Add") && node_input(n, 0) && node_input(n, 1) && node_first_output(n))
        for (int side = 0; side < 2; side++)
            if (is_float_initializer(n->inputs[side]) && adds_bias(out, n, side))
                return side;
    const edge *bias = node_input(n, 2);
    if (!is_float_initializer(bias) || !integer_layer_of(out, n))
        return -1;
    size_t count = tn_shape_count(&bias->shape),
           channels = out->weight->quantizer->settings.channels;
    bool is_row = count && (int64_t)count == shape_last(&bias->shape);
    return is_row && (channels == 1 || channels == count) ? 2 : -1;
}
