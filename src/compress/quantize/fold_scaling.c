/* Folds the standardizing of a model's columns and targets back into its dense layers. Every
 * parameter keeps its name and shape, so that the network it came from can take them again. */
#include <thinnet/quantize.h>

#include "compress/quantize/simplify.h"
#include "query/editor.h"

enum {
    MOST_PASSED_NODES = 16
};

/* y = x * scale + shift along the last axis, by one node that does either. */
typedef struct scaling {
    const node *node;
    edge *x;
    const float *operand;
    size_t count;
} scaling;

typedef struct dense_layer {
    parameter *weight, *bias; /* The bias may be NULL. */
    size_t inputs, outputs;
    bool has_outputs_first;
} dense_layer;

static double scale_at(const scaling *s, size_t column) {
    double operand = s->operand[column % s->count];
    return node_is(s->node, "Mul") ? operand : node_is(s->node, "Div") ? 1 / operand : 1;
}

static double shift_at(const scaling *s, size_t column) {
    double operand = s->operand[column % s->count];
    return node_is(s->node, "Add") ? operand : node_is(s->node, "Sub") ? -operand : 0;
}

static bool find_scaling(scaling *out, const graph_map *map, const node *n) {
    if (!node_is_arithmetic(n) || !map_is_float(map, node_first_output(n)))
        return false;
    int side = node_is_any(n, "Add Mul") && !map_from_data(map, n->inputs[0]);
    edge *x = n->inputs[side];
    tn_tensor operand;
    if (!map_from_data(map, x) || !edge_constant(n->inputs[!side], &operand) ||
        operand.dtype != TN_FLOAT32 || x->quantizer || n->outputs[0]->quantizer ||
        !shape_equal(map_shape(map, x), map_shape(map, n->outputs[0])))
        return false;
    *out = (scaling){n, x, operand.data, tn_shape_count(&operand.shape)};
    return out->count == 1 || (out->count && out->count == (size_t)shape_last(&operand.shape));
}

static bool keeps_order(const graph_map *map, const node *n) {
    return map_is_copy(map, n) || node_is_any(n, "Dropout Flatten Reshape Squeeze Unsqueeze");
}

/* The parameter, if one node alone reads it as it is. */
static parameter *own_parameter(const graph_map *map, const edge *e) {
    return e && map->facts[e->index].readers == 1 && !e->quantizer ? e->parameter : NULL;
}

/* For an Add that gives a MatMul its bias. */
static parameter *added_bias(const graph_map *map, const node *add) {
    return node_is(add, "Add") && node_is_arithmetic(add)
               ? own_parameter(map, add->inputs[map_from_data(map, add->inputs[0])])
               : NULL;
}

static bool find_dense(dense_layer *out, const graph_map *map, const node *n) {
    if (!node_is_any(n, "Gemm MatMul") || !node_input(n, 1) || !node_first_output(n) ||
        node_int(n, "transA", 0) || node_float(n, "alpha", 1) != 1 || node_float(n, "beta", 1) != 1)
        return false;
    const edge *weight = n->inputs[1];
    bool outputs_first = node_int(n, "transB", 0);
    if (node_is(weight->producer, "Transpose") && map_sole_reader(map, weight)) {
        outputs_first = outputs_first != (transposed_from(weight->producer, 2, 0) == 1);
        weight = weight->producer->inputs[0];
    }
    parameter *p = own_parameter(map, weight);
    if (!p || p->info.shape.rank != 2)
        return false;
    const int64_t *sizes = p->info.shape.dims;
    parameter *bias = node_input(n, 2) ? own_parameter(map, n->inputs[2])
                                       : added_bias(map, map_sole_reader(map, n->outputs[0]));
    *out = (dense_layer){p, bias, (size_t)sizes[outputs_first], (size_t)sizes[!outputs_first],
                         outputs_first};
    return bias ? bias->info.count == out->outputs && !bias->positions : !node_input(n, 2);
}

static bool can_take(const dense_layer *layer, const scaling *s, size_t columns) {
    return columns % s->count == 0 && (layer->bias || node_is_any(s->node, "Mul Div"));
}

static void fold_into(const dense_layer *layer, const scaling *s, bool is_before) {
    parameter *weight = layer->weight;
    float *values = parameter_edit(weight);
    float *bias = layer->bias ? parameter_edit(layer->bias) : NULL;
    size_t width = layer->has_outputs_first ? layer->inputs : layer->outputs;
    for (size_t i = 0; i < weight->info.survivors; i++) {
        size_t at = weight->positions ? weight->positions[i] : i;
        size_t input = layer->has_outputs_first ? at % width : at / width;
        size_t output = layer->has_outputs_first ? at / width : at % width;
        if (is_before && bias)
            bias[output] += (float)(values[i] * shift_at(s, input));
        values[i] = (float)(values[i] * scale_at(s, is_before ? input : output));
    }
    store_set_clusters(weight, 0);
    for (size_t i = 0; bias && !is_before && i < layer->outputs; i++)
        bias[i] = (float)(bias[i] * scale_at(s, i) + shift_at(s, i));
}

/* Whether only dense layers that can take the scaling read `e`. With `folds`, they take it. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it. */
static bool visit_readers(const graph_map *map, const scaling *s, const edge *e, int depth,
                          bool folds) {
    size_t readers = 0;
    for (const node *n = e->producer->next; n && depth < MOST_PASSED_NODES; n = n->next) {
        dense_layer layer;
        if (node_input(n, 0) != e)
            continue;
        if (find_dense(&layer, map, n) && can_take(&layer, s, layer.inputs)) {
            readers++;
            if (folds)
                fold_into(&layer, s, true);
        } else if (keeps_order(map, n) && node_first_output(n)) {
            readers += visit_readers(map, s, n->outputs[0], depth + 1, folds);
        }
    }
    return readers == map->facts[e->index].readers;
}

static bool fold_into_readers(const graph_map *map, const scaling *s) {
    const edge *y = s->node->outputs[0];
    return visit_readers(map, s, y, 0, false) && visit_readers(map, s, y, 0, true);
}

static bool fold_into_producer(const graph_map *map, const scaling *s) {
    const edge *e = s->x;
    while (map_sole_reader(map, e) && keeps_order(map, e->producer))
        e = e->producer->inputs[0];
    const node *n = map_sole_reader(map, e) ? e->producer : NULL;
    const parameter *bias = added_bias(map, n);
    if (bias)
        n = n->inputs[!map_from_data(map, n->inputs[0])]->producer;
    dense_layer layer;
    if (!n || !find_dense(&layer, map, n) || (bias && bias != layer.bias) ||
        !can_take(&layer, s, layer.outputs))
        return false;
    fold_into(&layer, s, false);
    return true;
}

static bool has_node(const graph *g, const char *name) {
    FOR_EACH_NODE (n, g)
        if (strcmp(n->name, name) == 0)
            return true;
    return false;
}

/* Each order starts beside the layer, so that a chain of nodes goes whole. */
static void fold_added_nodes(const graph_map *map, const graph *original) {
    scaling s;
    FOR_EACH_NODE_REVERSED (n, map->model->graph)
        if (find_scaling(&s, map, n) && !has_node(original, n->name) && fold_into_readers(map, &s))
            node_become_identity(n, s.x);
    FOR_EACH_NODE (n, map->model->graph)
        if (find_scaling(&s, map, n) && !has_node(original, n->name) && fold_into_producer(map, &s))
            node_become_identity(n, s.x);
}

tn_status tn_model_fold_scaling(tn_model *model, const tn_model *original) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(original);
    graph_map map;
    tn_status status = map_open(&map, model, NULL);
    if (status == TN_OK) {
        fold_added_nodes(&map, original->graph);
        status = finish_edit(&map, TN_OK);
    }
    map_close(&map);
    return status;
}
