/* Gives back their names to operators that exporters spell out, so that runtimes use one kernel,
 * and an integer one where there is such. */
#include "compress/quantize/simplify.h"
#include "graph/dtype.h"
#include "plan/activations.h"
#include "query/editor.h"

/* The most nodes that an activation is spelled with. */
enum {
    LONGEST_SPELLING = 6
};

/* The edge above `n` that has the value `x`. No Cast lies between, so it has the type of `n`. */
/* NOLINTNEXTLINE(misc-no-recursion): `steps` bounds it. */
static edge *edge_above(const graph_map *map, const node *n, const value *x, int steps) {
    edge *found = NULL;
    for (int i = 0; steps && !found && i < MIN(n->input_count, 2); i++) {
        edge *e = n->inputs[i];
        if (e && map->values[e->index] == x)
            found = e;
        else if (e && e->producer && !node_has_flag(e->producer, OPERATOR_REARRANGES))
            found = edge_above(map, e->producer, x, steps - 1);
    }
    return found;
}

static bool averages_images(const graph_map *map, const node *n) {
    tn_tensor axes;
    if (!node_is(n, "ReduceMean") || !node_int(n, "keepdims", 1) ||
        !edge_constant(node_input(n, 1), &axes))
        return false;
    int rank = map_shape(map, n->inputs[0])->rank;
    unsigned reduced = 0, spatial = ((1u << rank) - 1) & ~3u;
    for (size_t i = 0; rank > 2 && i < tn_shape_count(&axes.shape); i++)
        reduced |= 1u << (element_get_integer(axes.dtype, axes.data, i) + rank) % rank;
    /* In three axes that is as likely to be the mean of a layer norm. */
    return rank > 3 && reduced == spatial;
}

static bool become(const graph_map *map, node *n, const char *op_type, edge *x) {
    if (!x || map_shape(map, x)->rank != map_shape(map, n->outputs[0])->rank)
        return false;
    node_become_identity(n, x);
    n->op_type = op_type;
    return true;
}

static const node *maker_of(const node *n, int input, const char *op_types) {
    const edge *e = n ? node_input(n, input) : NULL;
    return e && !e->quantizer && node_is_any(e->producer, op_types) ? e->producer : NULL;
}

/* Before opset 13 a softmax flattened its input, and the reader spells that out because it knows no
 * ranks. Along the last axis it was never needed. */
static void respell_softmax(const graph_map *map, node *n) {
    const node *softmax = node_is(n, "Reshape") ? maker_of(n, 0, "Softmax LogSoftmax") : NULL;
    const node *flatten = maker_of(softmax, 0, "Flatten"), *shape = maker_of(n, 1, "Shape");
    if (!flatten || !shape || shape->attributes || shape->inputs[0] != flatten->inputs[0])
        return;
    edge *x = flatten->inputs[0];
    int64_t axis = node_int(flatten, "axis", 1);
    bool is_last =
        axis == -1 || (axis == map_shape(map, x)->rank - 1 && !map->usage[x->index].rank_may_vary);
    if (node_int(softmax, "axis", -1) % 2 && is_last)
        become(map, n, softmax->op_type, x);
}

/* Swish and Gelu stay as they are: their operators need a later opset than most files have. */
static tn_status respell_activation(const graph_map *map, const instruction *last) {
    unary_params found;
    const value *x = node_is_arithmetic(last->origin) ? activation_input(last, &found) : NULL;
    if (!x || (found.kind != UNARY_HARD_SWISH && found.kind != UNARY_HARD_SIGMOID))
        return TN_OK;
    node *n = last->origin->outputs[0]->producer;
    bool is_gate = found.kind == UNARY_HARD_SIGMOID;
    if (become(map, n, is_gate ? "HardSigmoid" : "HardSwish",
               edge_above(map, n, x, LONGEST_SPELLING)) &&
        is_gate)
        return node_set_float(map->model->graph, n, "alpha", found.alpha);
    return TN_OK;
}

/* A quantizer is an instruction too, so no activation is found that has one inside it. */
tn_status respell_operators(graph_map *map) {
    tn_status status = TN_OK;
    FOR_EACH_INSTRUCTION (self, &map->program)
        if (status == TN_OK)
            status = respell_activation(map, self);
    FOR_EACH_NODE (n, map->model->graph) {
        if (!map_is_float(map, node_first_output(n)) ||
            map->usage[n->outputs[0]->index].rank_may_vary)
            continue;
        if (averages_images(map, n))
            become(map, n, "GlobalAveragePool", n->inputs[0]);
        respell_softmax(map, n);
    }
    return finish_edit(map, status);
}
