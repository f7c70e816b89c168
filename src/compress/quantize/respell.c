#include "compress/quantize/respell.h"

#include <math.h>

#include "compress/quantize/simplify.h"
#include "graph/dtype.h"
#include "query/editor.h"

/* The hard sigmoid is clip(x + SHIFT, 0, TOP) / TOP. */
static const double SHIFT = 3, TOP = 6;
static const double TOLERANCE = 1e-6;

static bool is_number(const edge *e, double wanted) {
    tn_tensor constant;
    return edge_constant(e, &constant) && !e->quantizer && tn_shape_count(&constant.shape) == 1 &&
           fabs(element_get_real(constant.dtype, constant.data, 0) - wanted) <= TOLERANCE * wanted;
}

/* The other operand, if the node is an `op_type` of `number`; else NULL. */
static edge *beside_number(const node *n, const char *op_type, double number) {
    for (int side = 0; node_is(n, op_type) && side < 2; side++)
        if (is_number(n->inputs[side], number))
            return n->inputs[!side];
    return NULL;
}

/* The node that gives `e`, if nothing else would miss that. */
static const node *step_above(const graph_map *map, const edge *e) {
    return e && !e->quantizer && map_sole_reader(map, e) ? e->producer : NULL;
}

static edge *dividend_of(const node *n) {
    if (node_is(n, "Div"))
        return is_number(n->inputs[1], TOP) ? n->inputs[0] : NULL;
    return beside_number(n, "Mul", 1 / TOP);
}

/* x, where `e` is clip(x + SHIFT, 0, TOP); else NULL. */
static edge *ramp_input(const graph_map *map, const edge *e) {
    const node *n = step_above(map, e);
    if (!node_is(n, "Clip") || !is_number(node_input(n, 1), 0) || !is_number(node_input(n, 2), TOP))
        return NULL;
    n = step_above(map, n->inputs[0]);
    return beside_number(node_is(n, "Relu") ? step_above(map, n->inputs[0]) : n, "Add", SHIFT);
}

static edge *hard_sigmoid_input(const graph_map *map, const edge *e) {
    const node *n = step_above(map, e);
    bool matches = node_is(n, "HardSigmoid") && node_float(n, "beta", 0.5f) == SHIFT / TOP &&
                   fabs(node_float(n, "alpha", 0) * TOP - 1) <= TOLERANCE;
    return matches ? n->inputs[0] : NULL;
}

/* x, where the node multiplies it by a gate of itself; else NULL. */
static edge *gated_input(const graph_map *map, const node *n,
                         edge *(*gate_input)(const graph_map *, const edge *)) {
    for (int side = 0; node_is(n, "Mul") && side < 2; side++)
        if (gate_input(map, n->inputs[side]) == n->inputs[!side])
            return n->inputs[!side];
    return NULL;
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

static tn_status respell(const graph_map *map, node *n) {
    edge *dividend = dividend_of(n);
    if (become(map, n, "HardSigmoid", ramp_input(map, dividend)))
        return node_set_float(map->model->graph, n, "alpha", (float)(1 / TOP));
    if (averages_images(map, n))
        become(map, n, "GlobalAveragePool", n->inputs[0]);
    else if (dividend)
        become(map, n, "HardSwish", gated_input(map, step_above(map, dividend), ramp_input));
    else
        become(map, n, "HardSwish", gated_input(map, n, hard_sigmoid_input));
    return TN_OK;
}

tn_status respell_operators(graph_map *map) {
    tn_status status = TN_OK;
    FOR_EACH_NODE (n, map->model->graph)
        if (status == TN_OK && map_is_float(map, node_first_output(n)))
            status = respell(map, n);
    return finish_edit(map, status);
}
