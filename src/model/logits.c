/* Which tensor holds a model's scores. */
#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "model/model.h"
#include "query/layers.h"

static bool is_made_by(const edge *e, const char *op_type) {
    const node *n = e->producer;
    return node_is(n, op_type) && n->input_count && n->inputs[0];
}

static bool is_float_copy(const edge *e) {
    return node_copies_floats(e->producer) && node_has_flag(e->producer, OPERATOR_REARRANGES);
}

static bool is_view(const edge *e) {
    const node *n = e->producer;
    return node_copies_floats(n) || node_has_flag(n, OPERATOR_REARRANGES | OPERATOR_KEEPS_ORDER);
}

static final_activation activation_that_makes(const edge *e) {
    return is_made_by(e, "Softmax")      ? FINAL_SOFTMAX
           : is_made_by(e, "LogSoftmax") ? FINAL_LOG_SOFTMAX
           : is_made_by(e, "Sigmoid")    ? FINAL_SIGMOID
                                         : FINAL_NONE;
}

const edge *model_logits(const edge *output, final_activation *activation) {
    if (is_made_by(output, "QuantizeLinear"))
        output = output->producer->inputs[0];
    const edge *e = output;
    bool is_reshaped = false;
    for (; is_view(e); e = e->producer->inputs[0])
        is_reshaped |= !is_float_copy(e);
    *activation = activation_that_makes(e);
    if (*activation == FINAL_NONE)
        return output;
    int64_t axis = node_int(e->producer, "axis", -1);
    if (axis == -1 || axis == 1 || is_reshaped || axis == output->shape.rank - 1)
        return e->producer->inputs[0];
    *activation = FINAL_NONE;
    return output;
}

/* [1 - p, p] of a sigmoid's p, as scikit-learn gives two classes, is the softmax of [0, logit]. */
static bool joins_complements(const node *n) {
    const edge *first = n->inputs[0], *p = node_input(n, 1);
    return n->input_count == 2 && p && is_made_by(p, "Sigmoid") && is_made_by(first, "Sub") &&
           edge_is_initializer(first->producer->inputs[0]) && node_input(first->producer, 1) == p;
}

static final_activation activation_behind(const edge *e, int joins) {
    bool is_part = false;
    for (;; e = e->producer->inputs[0]) {
        if (is_made_by(e, "Gather") || is_made_by(e, "Slice") || is_made_by(e, "Split"))
            is_part = true;
        else if (!is_view(e) && !is_made_by(e, "Transpose") && !is_made_by(e, "Clip"))
            break;
    }
    final_activation found = activation_that_makes(e);
    if (is_made_by(e, "Concat") && joins_complements(e->producer)) {
        found = FINAL_SOFTMAX;
    } else if (joins && is_made_by(e, "Concat")) {
        found = activation_behind(e->producer->inputs[0], joins - 1);
        for (int i = 1; i < e->producer->input_count && found; i++)
            if (!e->producer->inputs[i] ||
                activation_behind(e->producer->inputs[i], joins - 1) != found)
                found = FINAL_NONE;
    }
    /* Some of a softmax's columns no longer sum to one, but are still probabilities. */
    return !is_part || found == FINAL_SIGMOID ? found
           : found == FINAL_SOFTMAX           ? FINAL_SIGMOID
                                              : FINAL_NONE;
}

final_activation model_activation(const edge *output) {
    return activation_behind(output, 1);
}

bool tn_model_gives_probabilities(const tn_model *model, size_t output) {
    if (output >= tn_model_output_count(model))
        return false;
    final_activation found = model_activation(model->graph->outputs.items[output]);
    return found == FINAL_SIGMOID || found == FINAL_SOFTMAX;
}

/* How a tensor leads to an output of floats. */
typedef enum route {
    ROUTE_NONE,
    ROUTE_DIRECT,
    ROUTE_THROUGH_LAYER
} route;

static void trace_routes(route *routes, const graph *g) {
    for (size_t i = 0; i < g->outputs.count; i++)
        if (dtype_is_float(g->outputs.items[i]->dtype))
            routes[g->outputs.items[i]->index] = ROUTE_DIRECT;
    FOR_EACH_NODE_REVERSED (n, g) {
        route onward = ROUTE_NONE;
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                onward = MAX(onward, routes[n->outputs[i]->index]);
        if (onward != ROUTE_NONE && node_is_product(n))
            onward = ROUTE_THROUGH_LAYER;
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i])
                routes[n->inputs[i]->index] = MAX(routes[n->inputs[i]->index], onward);
    }
}

tn_status model_find_main_output(tn_model *model) {
    const graph *g = model->graph;
    route *routes = mem_alloc(g->edges.count, sizeof *routes);
    if (!routes)
        return TN_ERROR_MEMORY;
    trace_routes(routes, g);
    model->main_output = 0;
    for (size_t i = g->outputs.count; i-- > 0;) {
        const edge *e = g->outputs.items[i];
        while (is_float_copy(e))
            e = e->producer->inputs[0];
        if (dtype_is_float(g->outputs.items[i]->dtype) && routes[e->index] != ROUTE_THROUGH_LAYER)
            model->main_output = i;
    }
    mem_free(routes);
    return TN_OK;
}
