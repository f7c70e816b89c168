#include "compress/quantize/simplify.h"

#include "base/memory.h"
#include "model/quantizers.h"
#include "model/weight_layout.h"
#include "query/editor.h"

#define ELEMENTWISE                                                                                \
    "Add Clip Div Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mul Relu Sigmoid Sub Tanh"

typedef struct simplifier {
    const graph_map *map;
    graph *graph;
    edge **replacements; /* By the index of the edges that there were at the start. */
} simplifier;

/* `values` and `mask` have room for the parameter twice. Element i comes from `places[i]`. */
static tn_status reorder(tn_model *model, parameter *p, const uint32_t *places, float *values,
                         uint8_t *mask) {
    size_t count = p->info.count;
    parameter_spread(p, p->values, values);
    TRY(tn_model_get_mask(model, p->info.name, mask, count));
    for (size_t i = 0; i < count; i++) {
        values[count + i] = values[places[i]];
        mask[count + i] = mask[places[i]];
    }
    if (p->positions)
        TRY(tn_model_set_mask(model, p->info.name, mask + count, count));
    return tn_model_set_values(model, p->info.name, values + count, count);
}

static tn_status transpose_parameter(const graph_map *map, edge *e, const node *n) {
    weight_layout layout;
    TRY(weight_layout_along(&layout, n->outputs[0], 0, 0));
    float *values = mem_alloc(e->parameter->info.count, 2 * sizeof *values);
    uint8_t *mask = mem_alloc(e->parameter->info.count, 2);
    tn_status status = values && mask
                           ? reorder(map->model, e->parameter, layout.places, values, mask)
                           : TN_ERROR_MEMORY;
    mem_free(layout.places);
    mem_free(values);
    mem_free(mask);
    tn_quantizer *q = e->quantizer ? &e->quantizer->settings : NULL;
    if (status == TN_OK && q && q->channels > 1)
        q->axis = axis_through(n, q->axis, &e->shape, map_shape(map, n->outputs[0]));
    return status;
}

static bool can_absorb(const graph_map *map, const edge *weight, const node *n) {
    if (!n || n->outputs[0]->quantizer || map->usage[n->outputs[0]->index].varies)
        return false;
    if (weight->quantizer && weight->quantizer->settings.block_size)
        return false;
    bool per_channel = weight->quantizer && weight->quantizer->settings.channels > 1;
    return node_is(n, "Transpose") || (map_is_copy(map, n) && !weight->stored_dtype) ||
           (node_has_flag(n, OPERATOR_RESHAPES) && !node_has_flag(n, OPERATOR_COPIES) &&
            !per_channel);
}

static tn_status settle_weight(const graph_map *map, edge *weight) {
    const edge *at = weight;
    for (node *n; map->usage[weight->index].uses == 1 && map->usage[at->index].uses == 1 &&
                  can_absorb(map, weight, n = map_sole_reader(map, at));) {
        at = n->outputs[0];
        node *next = map_sole_reader(map, at);
        if (!next || map->usage[at->index].uses != 1)
            break;
        if (node_is(n, "Transpose"))
            TRY(transpose_parameter(map, weight, n));
        weight->shape = weight->parameter->info.shape = *map_shape(map, at);
        for (int i = 0; i < next->input_count; i++)
            next->inputs[i] = next->inputs[i] == at ? weight : next->inputs[i];
        graph_remove_node(map->model->graph, n);
    }
    return TN_OK;
}

tn_status finish_edit(graph_map *map, tn_status status) {
    if (status == TN_OK)
        status = graph_remove_dead_nodes(map->model->graph);
    tn_status renewed = map_renew(map);
    return status == TN_OK ? renewed : status;
}

tn_status settle_weights(graph_map *map) {
    tn_status status = TN_OK;
    for (size_t i = 0; status == TN_OK && i < map->edge_count; i++) {
        edge *e = map->model->graph->edges.items[i];
        if (e->parameter && e->parameter->info.kind == TN_PARAMETER_WEIGHT)
            status = settle_weight(map, e);
    }
    return finish_edit(map, status);
}

/* Integer runtimes pad in float. This looks for the Pad above copies and Transposes. No node on the
 * way may have a second user: even a Shape would see the change. */
static tn_status absorb_pad(const graph_map *map, node *conv) {
    int axes[TN_MAX_RANK], rank = map_shape(map, conv->inputs[0])->rank;
    for (int axis = 0; axis < rank; axis++)
        axes[axis] = axis;
    for (const edge *e = conv->inputs[0]; map->usage[e->index].uses == 1 && !e->quantizer;) {
        node *n = e->producer;
        if (!node_is(n, "Transpose") && !map_is_copy(map, n))
            return conv_absorb_pad(map->model->graph, conv, n, axes, rank);
        for (int axis = 0; node_is(n, "Transpose") && axis < rank; axis++)
            axes[axis] = transposed_from(n, rank, axes[axis]);
        e = n->inputs[0];
    }
    return TN_OK;
}

static bool is_idle(const simplifier *s, const node *n) {
    return map_is_copy(s->map, n) && s->map->usage[n->inputs[0]->index].file_dtype ==
                                         s->map->usage[n->outputs[0]->index].file_dtype;
}

static bool is_per_tensor(const edge *e) {
    return !e->quantizer || e->quantizer->settings.channels == 1;
}

/* A quantizer would pin the Transpose or copy above it. */
static tn_status hoist_quantizers(const simplifier *s) {
    FOR_EACH_NODE_REVERSED (n, s->graph) {
        edge *x = node_input(n, 0), *y = node_first_output(n);
        if (!(is_idle(s, n) || node_is(n, "Transpose")) || !y || !y->quantizer || x->quantizer ||
            !is_per_tensor(y) || !map_from_data(s->map, x) || map_sole_reader(s->map, x) != n)
            continue;
        TRY(model_set_quantizer(s->map->model, x, quantizer_of(y)));
        TRY(model_set_quantizer(s->map->model, y, NULL));
    }
    return TN_OK;
}

/* The Transpose that gives `e`, if it may be looked through. */
static const node *transpose_above(const edge *e) {
    return e && node_is(e->producer, "Transpose") && !e->quantizer ? e->producer : NULL;
}

/* Transposes are added only below edges that the map knows. */
static int rank_of(const simplifier *s, const node *transpose) {
    const edge *y = transpose->outputs[0];
    return map_shape(s->map, y->index < s->map->edge_count ? y : transpose->inputs[0])->rank;
}

/* What `n` gives back, if it is a Transpose that undoes the one above it; else NULL. */
static edge *restored_by(const simplifier *s, const node *n) {
    const node *above = node_is(n, "Transpose") ? transpose_above(n->inputs[0]) : NULL;
    int rank = above ? rank_of(s, n) : 0;
    for (int axis = 0; axis < rank; axis++)
        if (transposed_from(above, rank, transposed_from(n, rank, axis)) != axis)
            return NULL;
    return above ? above->inputs[0] : NULL;
}

static bool transpose_alike(const simplifier *s, const node *a, const node *b) {
    int rank = rank_of(s, a);
    bool alike = rank == rank_of(s, b);
    for (int axis = 0; alike && axis < rank; axis++)
        alike = transposed_from(a, rank, axis) == transposed_from(b, rank, axis);
    return alike;
}

static bool is_single_number(const simplifier *s, const edge *e) {
    if (e->index >= s->map->edge_count || s->map->usage[e->index].varies)
        return false;
    return map_shape(s->map, e)->rank <= 1 && tn_shape_count(map_shape(s->map, e)) == 1;
}

/* One of the like Transposes that all of the node's tensors come from, or NULL. */
static const node *common_transpose(const simplifier *s, const node *n) {
    const node *first = NULL;
    for (int i = 0; i < n->input_count; i++) {
        if (!n->inputs[i] || is_single_number(s, n->inputs[i]))
            continue;
        const node *above = transpose_above(n->inputs[i]);
        if (!above || (first && !transpose_alike(s, first, above)))
            return NULL;
        first = above;
    }
    return first;
}

/* Turns f(Transpose(x)) into Transpose(f(x)), and moves `*at` on to the new Transpose. */
static tn_status sink_transpose(const simplifier *s, node **at, const node *above) {
    node *n = *at;
    edge *y = n->outputs[0], *transposed;
    int rank = rank_of(s, above);
    const attribute *order = node_attribute(above, "perm", ATTRIBUTE_INTS);
    const char *name = region_format(&s->graph->memory, "%s_transposed", y->name);
    TRY(name ? graph_add_edge(&transposed, s->graph, name) : TN_ERROR_MEMORY);
    TRY(graph_add_node(at, s->graph, n->next, "Transpose", NULL, &y, 1, &transposed, 1));
    if (order)
        TRY(node_set_attribute(s->graph, *at, order));
    if (node_is(n, "Concat")) {
        int axis = (int)(node_int(n, "axis", 0) + rank) % rank;
        TRY(node_set_int(s->graph, n, "axis", transposed_from(above, rank, axis)));
    }
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && !is_single_number(s, n->inputs[i]))
            n->inputs[i] = n->inputs[i]->producer->inputs[0];
    y->shape.rank = -1;
    s->replacements[y->index] = transposed;
    return TN_OK;
}

/* `idle` has the answer of is_idle() from before any input was replaced. */
static tn_status simplify_node(const simplifier *s, node **at, bool idle) {
    node *n = *at;
    edge *y = node_first_output(n);
    edge *same = idle ? n->inputs[0] : restored_by(s, n);
    if (!y || s->map->usage[y->index].is_output) {
        if (y && same && !idle && is_per_tensor(y)) /* For remove_last_copies(). */
            node_become_identity(n, same);
        return TN_OK;
    }
    if (same && !y->quantizer) {
        s->replacements[y->index] = same;
        return TN_OK;
    }
    bool movable = node_is_any(n, "Concat " ELEMENTWISE) && is_per_tensor(y);
    const node *above = movable && map_from_data(s->map, y) ? common_transpose(s, n) : NULL;
    return above ? sink_transpose(s, at, above) : TN_OK;
}

/* An output keeps its name, so the node above a last copy takes it over. */
static tn_status remove_last_copies(const simplifier *s) {
    size_t *uses = graph_count_uses(s->graph);
    tn_status status = uses ? TN_OK : TN_ERROR_MEMORY;
    for (size_t i = 0; status == TN_OK && i < s->graph->outputs.count; i++) {
        edge *y = s->graph->outputs.items[i];
        node *copy = y->producer;
        edge *x = node_is(copy, "Identity") ? copy->inputs[0] : NULL;
        if (!x || !x->producer || x->producer->outputs[0] != x || uses[x->index] != 1 ||
            y->quantizer)
            continue;
        graph_remove_node(s->graph, copy);
        node_replace_output(x, y);
        status = model_set_quantizer(s->map->model, y, quantizer_of(x));
    }
    mem_free(uses);
    return status;
}

static tn_status simplify_nodes(const simplifier *s) {
    TRY(hoist_quantizers(s));
    FOR_EACH_NODE (n, s->graph) {
        bool idle = is_idle(s, n);
        node_replace_inputs(n, s->replacements);
        if (map_has_shape(s->map, node_first_output(n)))
            TRY(simplify_node(s, &n, idle));
    }
    TRY(graph_remove_dead_nodes(s->graph));
    return remove_last_copies(s);
}

tn_status simplify_graph(graph_map *map) {
    graph *g = map->model->graph;
    FOR_EACH_NODE (n, g)
        if (node_is_kind(n, PRODUCT_CONVOLUTION))
            TRY(absorb_pad(map, n));
    simplifier s = {map, g, region_alloc(&map->memory, g->edges.count, sizeof *s.replacements)};
    return finish_edit(map, s.replacements ? simplify_nodes(&s) : TN_ERROR_MEMORY);
}
