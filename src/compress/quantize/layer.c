#include "compress/quantize/layer.h"

#include "compress/quantize/integer_form.h"
#include "query/grids.h"

enum {
    NORM_OPERANDS = 5
};

static bool is_fixed(const graph_map *map, const edge *e) {
    return map_is_float(map, e) && !map->facts[e->index].varies;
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

static bool meets_quantizer(const graph_map *map, const edge *e) {
    while (!edge_is_quantized(e)) {
        const node *n = map_sole_reader(map, e);
        if (!node_keeps_grid(n) && !is_clamp(map, n) && !map_is_copy(map, n))
            return false;
        e = n->outputs[0];
    }
    return true;
}

static bool can_scale(const layer *l, const graph_map *map) {
    if (!l->weight->parameter || map->facts[l->weight->index].readers != 1)
        return false;
    const tn_quantizer *q = l->weight->quantizer ? &l->weight->quantizer->settings : NULL;
    return !q || (layer_has_channel_axis(l) && (q->channels == 1 || q->axis == l->weight_axis));
}

static bool can_shift(const layer *l, const graph_map *map) {
    const edge *bias = node_input(l->node, 2);
    int rank = node_is(l->node, "Gemm") ? 2 : 1;
    return !bias || is_per_channel(map, bias, rank, rank - 1, l->channels);
}

/* Folding drops the quantizers within a tail, so there must be another behind it. */
static void find_tail(layer *l, const graph_map *map) {
    edge *at = l->node->outputs[0];
    int rank = map_shape(map, at)->rank, axis = node_is(l->node, "MatMul") ? rank - 1 : 1;
    bool scales = false, quantized = false;
    for (const node *n; (n = map_sole_reader(map, at)); at = n->outputs[0]) {
        quantized = quantized || edge_is_quantized(at);
        if (node_is(n, "Transpose")) {
            int to = 0;
            while (transposed_from(n, rank, to) != axis)
                to++;
            axis = to;
            continue;
        }
        if (map_is_copy(map, n))
            continue;
        if (!is_affine(map, n, at, axis, l->channels))
            return;
        scales = scales || !(node_is(n, "Add") || (node_is(n, "Sub") && n->inputs[0] == at));
        if (scales && !can_scale(l, map))
            return;
        if (!quantized || meets_quantizer(map, n->outputs[0])) {
            l->tail_end = n->outputs[0];
            l->tail_scales = scales;
        }
    }
}

bool layer_find(layer *out, const graph_map *map, node *n) {
    edge *weight = node_input(n, 1);
    if (!node_multiplies_matrices(n) || !node_first_output(n) || !map_is_float(map, weight) ||
        map_from_data(map, weight) || !map_from_data(map, n->inputs[0]))
        return false;
    const tn_shape *shape = map_shape(map, weight);
    if (!tn_shape_count(shape) || (node_is(n, "MatMul") && shape->rank != 2))
        return false;
    int axis = !node_is(n, "Conv") && !node_int(n, "transB", 0);
    size_t groups = (size_t)node_int(n, "group", 1);
    *out = (layer){.node = n,
                   .weight = weight,
                   .channels = (size_t)shape->dims[axis] * (node_is(n, "Conv") ? 1 : groups),
                   .weight_axis = axis,
                   .groups = groups,
                   .tail_end = n->outputs[0]};
    if (!can_shift(out, map))
        return true;
    find_tail(out, map);
    out->tail_scales |= node_float(n, "alpha", 1) != 1 && can_scale(out, map);
    return true;
}

edge *layer_result(const graph_map *map, node *n) {
    layer l;
    return layer_find(&l, map, n) && l.tail_scales ? l.tail_end : node_first_output(n);
}

bool layer_needs_integer_result(const graph_map *map, node *n) {
    edge *result = layer_result(map, n);
    if (node_is(n, "MatMul") && result == n->outputs[0] && map_shape(map, result)->rank == 2 &&
        node_is(map_sole_reader(map, result), "Add"))
        return true;
    while (node_copies_floats(map_sole_reader(map, result)))
        result = map_sole_reader(map, result)->outputs[0];
    return node_is(n, "Conv") || (node_is_integer_layer(n) && skip_clamps(map, result) != result);
}

bool layer_adds_pairs(const graph_map *map, node *n) {
    layer l;
    return node_is_integer_layer(n) &&
           !(layer_find(&l, map, n) && layer_is_depthwise(&l, map) && l.channels == l.groups);
}
