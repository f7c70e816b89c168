#include "model/classify.h"

#include "base/memory.h"
#include "model/regularity.h"
#include "query/recurrent_layers.h"

enum {
    FEWEST_PRUNED_WEIGHTS = 1024,
    MOST_DENSE_CHANNELS = 4,
    MASKED_OUT = -100 /* Swin's; others use -10000, the lowest float or -infinity. */
};

static bool applies_weight(const node *n, const edge_usage *usage) {
    if (node_is_arithmetic(n))
        return false;
    for (int i = 0; i < n->input_count; i++) {
        input_role role = node_input_role(n, i);
        if (n->inputs[i] && !usage[n->inputs[i]->index].from_data &&
            (role == ROLE_WEIGHT || role == ROLE_EMBEDDING || role == ROLE_SCALE))
            return true;
    }
    return false;
}

/* The node that next uses the result of `n`, or NULL. */
static const node *follower(const edge_usage *usage, const node *n) {
    return node_first_output(n) ? usage[n->outputs[0]->index].consumer : NULL;
}

/* Whether `n` is arithmetic of one of these types on the data and a constant. */
static bool applies_constant(const edge_usage *usage, const node *n, const char *op_types) {
    return node_is_any(n, op_types) && node_is_arithmetic(n) &&
           usage[n->inputs[0]->index].from_data != usage[n->inputs[1]->index].from_data;
}

/* For a node of arithmetic, what its other operand comes from, or NULL. */
static const node *predecessor(const edge_usage *usage, const edge_usage *use) {
    return usage[use->consumer->inputs[1 - use->input]->index].origin->producer;
}

/* A table of positions that is added to the input is no normalization, but a mean image is. */
static bool normalizes_input(const edge_usage *usage, const edge *e, const edge_usage *use) {
    const node *n = use->consumer;
    if (!applies_constant(usage, n, "Add Sub Mul Div") || !node_first_output(n))
        return false;
    const edge_usage *result = &usage[n->outputs[0]->index];
    return !result->after_layer && result->before_layer &&
           (long_axes(&e->shape) <= 1 || node_is_any(n, "Sub Div"));
}

/* Zeros and huge negative numbers that are added, or zeros and ones that multiply. */
static bool is_mask(const edge_usage *usage, const edge *e, const edge_usage *use) {
    const float *values = e->data;
    size_t count = tn_shape_count(&e->shape), zeros = 0, ones = 0, blocked = 0;
    for (size_t i = 0; i < count && zeros + ones + blocked == i; i++) {
        zeros += values[i] == 0;
        ones += values[i] == 1;
        blocked += values[i] <= MASKED_OUT;
    }
    if (use->role == ROLE_SCALE)
        return zeros && ones && zeros + ones == count && e->shape.rank > 1;
    return zeros + blocked == count &&
           (blocked || (e->shape.rank > 2 && node_is(follower(usage, use->consumer), "Softmax") &&
                        long_axes(&e->shape) > 1));
}

/* An export has the zeros that a recurrent layer starts from, perhaps for one sample or for a stack
 * of layers. */
static bool is_zero_state(const edge_usage *usage, const edge *e, const edge_usage *use) {
    for (int steps = 0;
         steps < MOST_REARRANGEMENTS && node_is_any(use->consumer, "Expand Slice Split Tile") &&
         node_first_output(use->consumer);
         steps++)
        use = &usage[use->consumer->outputs[0]->index];
    if (!node_is_recurrent(use->consumer) ||
        (use->input != RECURRENT_HIDDEN && use->input != RECURRENT_CELL))
        return false;
    for (size_t i = 0, count = tn_shape_count(&e->shape); i < count; i++)
        if (((const float *)e->data)[i] != 0)
            return false;
    return true;
}

/* Keras's batch norm: (x - mean), then * or / a constant, perhaps then * gamma, then + beta. */
static bool is_spelled_out_statistic(const edge_usage *usage, const edge_usage *use) {
    const node *n = use->consumer;
    if (!applies_constant(usage, n, "Sub Mul Div"))
        return false;
    bool scaled_next = applies_constant(usage, follower(usage, n), "Mul Div");
    if (node_is(n, "Sub"))
        return use->input == 1 && scaled_next;
    return applies_constant(usage, predecessor(usage, use), "Sub") &&
           (scaled_next || node_is(n, "Div"));
}

/* One number trains only where a layer with one output or channel would have it. */
static bool single_number_trains(const edge_usage *usage, const edge *e, const edge_usage *use) {
    if (!node_is_arithmetic(use->consumer))
        return use->role == ROLE_BIAS || (e->shape.rank > 0 && use->role != ROLE_DATA);
    weight_layer l;
    return e->shape.rank > 0 && node_is(use->consumer, "Add") &&
           layer_of(&l, predecessor(usage, use), NULL, NULL) && applies_weight(l.node, usage) &&
           !l.addend;
}

static bool is_parameter(const edge_usage *usage, const edge *e, bool is_learned) {
    const edge_usage *use = &usage[e->index];
    if (!e->data || e->dtype != TN_FLOAT32 || !use->consumer || use->role == ROLE_SETTING)
        return false;
    size_t count = tn_shape_count(&e->shape);
    if (count && is_learned)
        return true;
    if (count == 0 || (count == 1 && !single_number_trains(usage, e, use)))
        return false;
    if (!node_is_arithmetic(use->consumer) && use->role != ROLE_DATA)
        return true;
    return !normalizes_input(usage, e, use) && !is_mask(usage, e, use) &&
           !is_zero_state(usage, e, use);
}

static tn_parameter_kind kind_of(const edge_usage *usage, const edge_usage *use) {
    if (is_spelled_out_statistic(usage, use))
        return TN_PARAMETER_STATISTIC;
    switch (use->role) {
    case ROLE_WEIGHT: return TN_PARAMETER_WEIGHT;
    case ROLE_EMBEDDING: return TN_PARAMETER_EMBEDDING;
    case ROLE_BIAS: return TN_PARAMETER_BIAS;
    case ROLE_SCALE: return TN_PARAMETER_SCALE;
    case ROLE_STATISTIC: return TN_PARAMETER_STATISTIC;
    default: return TN_PARAMETER_OTHER;
    }
}

static const char LOCKED[] = "frozen in its framework";
const char UNREACHED[] = "in a branch that no sample takes";

static const char *dense_reason(const edge *e, const edge_usage *use) {
    if (e->parameter->info.fixed_reason)
        return e->parameter->info.fixed_reason;
    if (e->parameter->info.locked)
        return e->parameter->info.dense_reason == UNREACHED ? UNREACHED : LOCKED;
    weight_layer l;
    if (use->input == 1 && layer_with_weight(&l, use->consumer, 1) && layer_is_convolution(&l)) {
        if (l.groups > 1 && l.inputs == l.groups)
            return "a depthwise kernel";
        if (l.inputs > 0 && l.inputs <= MOST_DENSE_CHANNELS)
            return "a convolution with at most 4 input channels";
    }
    return tn_shape_count(&e->shape) < FEWEST_PRUNED_WEIGHTS ? "under 1,024 weights" : NULL;
}

void parameter_lock(parameter *p) {
    p->info.frozen = p->info.locked = true;
    if (parameter_is_prunable(p) && !p->info.fixed_reason)
        p->info.dense_reason = LOCKED;
}

static tn_status adopt(tn_model *model, const edge_usage *usage, edge *e, bool is_learned) {
    const edge_usage *use = &usage[e->index];
    tn_parameter_info info = {.name = e->name, .kind = kind_of(usage, use), .shape = e->shape};
    if (!e->parameter) {
        if (!is_parameter(usage, e, is_learned))
            return TN_OK;
        TRY(store_adopt(&e->parameter, &model->store, &info, e->data));
        e->data = NULL;
    }
    tn_parameter_info *kept = &e->parameter->info;
    kept->layer = use->consumer->name;
    kept->dense_reason = parameter_is_prunable(e->parameter) ? dense_reason(e, use) : NULL;
    return TN_OK;
}

/* `learned`, which may be NULL, is taken whatever it looks like. */
static tn_status adopt_with(tn_model *model, const edge *learned) {
    edge_usage *usage = graph_usage(model->graph);
    if (!usage)
        return TN_ERROR_MEMORY;
    graph_mark_places(model->graph, usage, applies_weight);
    tn_status status = TN_OK;
    FOR_EACH_NODE (n, model->graph)
        for (int i = 0; status == TN_OK && i < n->input_count; i++) {
            if (!n->inputs[i])
                continue;
            edge *e = model->graph->edges.items[usage[n->inputs[i]->index].origin->index];
            if (edge_is_initializer(e) && usage[e->index].consumer == n)
                status = adopt(model, usage, e, e == learned);
        }
    mem_free(usage);
    return status;
}

tn_status model_adopt_parameters(tn_model *model) {
    return adopt_with(model, NULL);
}

tn_status model_mark_learned(tn_model *model, edge *e) {
    if (e->parameter && !e->parameter->info.fixed_reason)
        return TN_OK;
    if (!e->parameter && e->data && e->dtype == TN_FLOAT32)
        TRY(adopt_with(model, e));
    if (e->parameter) {
        e->parameter->is_marked_learned = true;
        e->parameter->info.frozen = e->parameter->info.locked;
    }
    return TN_OK;
}
