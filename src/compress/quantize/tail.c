#include "compress/quantize/tail.h"

enum {
    NORM_OPERANDS = 5
};

static bool is_fixed(const graph_map *map, const edge *e) {
    return map_is_float(map, e) && !map->usage[e->index].varies;
}

/* Whether `e`, broadcast against a tensor of `rank`, differs only along `axis`. */
static bool is_per_channel(const graph_map *map, const edge *e, int rank, int axis,
                           size_t channels) {
    const tn_shape *shape = map_shape(map, e);
    if (!is_fixed(map, e) || shape->rank > rank)
        return false;
    int own = axis - (rank - shape->rank);
    size_t count = tn_shape_count(shape);
    return count == 1 || (count == channels && own >= 0 && (size_t)shape->dims[own] == count);
}

static bool is_affine(const graph_map *map, const node *n, const edge *x, int axis,
                      size_t channels) {
    if (node_is_arithmetic(n))
        return (n->inputs[0] == x || !node_is(n, "Div")) &&
               is_per_channel(map, n->inputs[n->inputs[0] == x], map_shape(map, x)->rank, axis,
                              channels);
    if (!node_is(n, "BatchNormalization") || axis != 1 || node_int(n, "training_mode", 0))
        return false;
    for (int i = 1; i < NORM_OPERANDS; i++)
        if (!is_fixed(map, node_input(n, i)))
            return false;
    return true;
}

static bool is_clamp(const graph_map *map, const node *n) {
    return node_is_any(n, "Relu Clip") && !map_from_data(map, node_input(n, 1)) &&
           !map_from_data(map, node_input(n, 2));
}

edge *skip_clamps(const graph_map *map, edge *e) {
    while (is_clamp(map, map_sole_reader(map, e)))
        e = map_sole_reader(map, e)->outputs[0];
    return e;
}

edge *passed_on(const graph_map *map, const edge *e) {
    const node *next = map_sole_reader(map, e);
    return node_keeps_grid(next) || node_is(next, "Clip") ? next->outputs[0] : NULL;
}

static bool meets_quantizer(const graph_map *map, const edge *e) {
    while (!edge_is_quantized(e)) {
        const node *n = map_sole_reader(map, e);
        if (!node_keeps_grid(n) && !is_clamp(map, n) && !map_is_copy(map, n))
            return false;
        e = n->outputs[0];
    }
    return true;
}

static bool can_scale(const weight_layer *l) {
    if (!l->weight->parameter || !l->weights)
        return false;
    const tn_quantizer *q = l->weight->quantizer ? &l->weight->quantizer->settings : NULL;
    return !q || (layer_channel_axis(l) >= 0 && !q->block_size &&
                  (q->channels == 1 || q->axis == l->output_axis));
}

static bool can_shift(const weight_layer *l, const graph_map *map) {
    const edge *bias = node_input(l->node, 2);
    int rank = layer_is_convolution(l) ? 1 : 2;
    return !bias || is_per_channel(map, bias, rank, rank - 1, (size_t)l->outputs);
}

/* Folding drops the quantizers within a tail, so there must be another behind it. */
static void follow_tail(layer_tail *t, const graph_map *map) {
    const weight_layer *l = &t->layer;
    edge *at = l->product;
    int axis = map_shape(map, at)->rank - 1 - l->product_trailing;
    bool scales = false, quantized = false;
    for (const node *n; (n = map_sole_reader(map, at)); at = n->outputs[0]) {
        quantized = quantized || edge_is_quantized(at);
        if (node_is(n, "Transpose"))
            axis = axis_through(n, axis, map_shape(map, at), map_shape(map, n->outputs[0]));
        if (node_is(n, "Transpose") || map_is_copy(map, n))
            continue;
        if (!is_affine(map, n, at, axis, (size_t)l->outputs))
            return;
        scales = scales || !(node_is(n, "Add") || (node_is(n, "Sub") && n->inputs[0] == at));
        if (scales && !can_scale(l))
            return;
        if (!quantized || meets_quantizer(map, n->outputs[0])) {
            t->end = n->outputs[0];
            t->scales = scales;
        }
    }
}

bool map_runtime_layer(weight_layer *out, const graph_map *map, const node *n) {
    return node_is_runtime_layer(n) && map_layer(out, map, n) && out->weight_input == 1 &&
           out->is_matrix && out->output_axis >= 0;
}

bool tail_find(layer_tail *out, const graph_map *map, const node *n) {
    const weight_layer *l = &out->layer;
    if (!map_runtime_layer(&out->layer, map, n) || !map_has_shape(map, l->product))
        return false;
    out->end = l->product;
    out->scales = false;
    if (can_shift(l, map)) {
        follow_tail(out, map);
        out->scales |= l->alpha != 1 && can_scale(l);
    }
    return true;
}

edge *layer_result(const graph_map *map, node *n) {
    layer_tail t;
    return tail_find(&t, map, n) && t.scales ? t.end : node_first_output(n);
}

bool layer_needs_integer_result(const graph_map *map, node *n) {
    if (!node_is_integer_layer(n))
        return false;
    edge *result = layer_result(map, n);
    if (!node_takes_bias(n) && result == n->outputs[0] && map_shape(map, result)->rank == 2 &&
        node_is(map_sole_reader(map, result), "Add"))
        return true;
    while (node_copies_floats(map_sole_reader(map, result)))
        result = map_sole_reader(map, result)->outputs[0];
    return node_is_convolution(n) || skip_clamps(map, result) != result;
}

bool layer_adds_pairs(const graph_map *map, node *n) {
    weight_layer l;
    return node_is_integer_layer(n) &&
           !(map_layer(&l, map, n) && layer_is_depthwise(&l) && l.outputs == l.groups);
}
