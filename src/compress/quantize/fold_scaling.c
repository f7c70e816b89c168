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
    int side; /* Where it has x. */
    edge *x;
    const float *operand;
    size_t count;
} scaling;

static linear_step step_at(const scaling *s, int64_t column) {
    return arithmetic_step(s->node, s->side, s->operand[(size_t)column % s->count]);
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
    *out = (scaling){n, side, x, operand.data, tn_shape_count(&operand.shape)};
    return out->count == 1 || (out->count && out->count == (size_t)shape_last(&operand.shape));
}

static bool keeps_order(const graph_map *map, const node *n) {
    return map_is_copy(map, n) || node_copies_floats(n) || node_has_flag(n, OPERATOR_RESHAPES);
}

/* Whether `n` is a dense layer with rows on both sides, whose parameters may change. */
static bool find_dense(weight_layer *l, const graph_map *map, const node *n) {
    return map_layer(l, map, n) && layer_has_matrix(l) && !layer_is_convolution(l) &&
           l->input_trailing == 0 && l->result_trailing == 0 && l->alpha == 1 && l->beta == 1 &&
           !l->view.stored->quantizer &&
           (l->bias ? !view_of(l->addend).stored->quantizer : !node_input(n, 2));
}

static bool can_take(const weight_layer *l, const scaling *s, int64_t columns) {
    return (size_t)columns % s->count == 0 && (l->bias || node_is_any(s->node, "Mul Div"));
}

static void fold_into(const weight_layer *l, const scaling *s, bool is_before) {
    float *values = parameter_edit(l->weights), *bias = l->bias ? parameter_edit(l->bias) : NULL;
    for (size_t i = 0; i < l->weights->info.survivors; i++) {
        matrix_place at = layer_place(l, i);
        linear_step step = step_at(s, is_before ? at.input : at.output);
        if (is_before && bias)
            bias[at.output] += (float)(values[i] * step.shift);
        values[i] = (float)(values[i] * step.scale);
    }
    store_set_clusters(l->weights, 0);
    for (int64_t i = 0; bias && !is_before && i < l->outputs; i++)
        bias[i] = (float)(bias[i] * step_at(s, i).scale + step_at(s, i).shift);
}

/* Whether only dense layers that can take the scaling read `e`. With `folds`, they take it. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it. */
static bool visit_readers(const graph_map *map, const scaling *s, const edge *e, int depth,
                          bool folds) {
    size_t readers = 0;
    for (const node *n = e->producer->next; n && depth < MOST_PASSED_NODES; n = n->next) {
        weight_layer layer;
        if (find_dense(&layer, map, n) && layer.input == e && can_take(&layer, s, layer.inputs)) {
            readers++;
            if (folds)
                fold_into(&layer, s, true);
        } else if (keeps_order(map, n) && n->inputs[0] == e) {
            readers += visit_readers(map, s, n->outputs[0], depth + 1, folds);
        }
    }
    return readers == map->usage[e->index].readers;
}

static bool fold_into_readers(const graph_map *map, const scaling *s) {
    const edge *y = s->node->outputs[0];
    return visit_readers(map, s, y, 0, false) && visit_readers(map, s, y, 0, true);
}

static bool fold_into_producer(const graph_map *map, const scaling *s) {
    const edge *e = s->x;
    while (map_sole_reader(map, e) && keeps_order(map, e->producer))
        e = e->producer->inputs[0];
    weight_layer layer;
    if (!map_sole_reader(map, e) || !layer_with_result(&layer, e, map->tensors) ||
        !find_dense(&layer, map, layer.node) || e != (layer.bias ? layer.result : layer.product) ||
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
