#include "model/classify.h"

#include "base/memory.h"
#include "model/regularity.h"
#include "query/layers.h"

enum {
    FEWEST_PRUNED_WEIGHTS = 1024,
    MOST_DENSE_CHANNELS = 4,
    MASKED_OUT = -100 /* Swin's; others use -10000, the lowest float or -infinity. */
};

typedef struct survey {
    edge_usage *usage;
    edge_place *places;
    const edge *learned; /* To be taken whatever it looks like; may be NULL. */
} survey;

static bool from_data(const survey *s, const edge *e) {
    return s->usage[e->index].from_data;
}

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
static const node *follower(const survey *s, const node *n) {
    return node_first_output(n) ? s->usage[n->outputs[0]->index].consumer : NULL;
}

/* Whether `n` is arithmetic of one of these types on the data and a constant. */
static bool applies_constant(const survey *s, const node *n, const char *op_types) {
    return node_is_any(n, op_types) && node_is_arithmetic(n) &&
           from_data(s, n->inputs[0]) != from_data(s, n->inputs[1]);
}

/* For a node of arithmetic, what its other operand comes from, or NULL. */
static const node *predecessor(const survey *s, const edge_usage *use) {
    return s->usage[use->consumer->inputs[1 - use->input]->index].origin->producer;
}

/* A table of positions that is added to the input is no normalization, but a mean image is. */
static bool normalizes_input(const survey *s, const edge *e, const edge_usage *use) {
    const node *n = use->consumer;
    if (!applies_constant(s, n, "Add Sub Mul Div") || !node_first_output(n))
        return false;
    edge_place at = s->places[n->outputs[0]->index];
    return !at.after_layer && at.before_layer &&
           (long_axes(&e->shape) <= 1 || node_is_any(n, "Sub Div"));
}

/* Zeros and huge negative numbers that are added, or zeros and ones that multiply. */
static bool is_mask(const survey *s, const edge *e, const edge_usage *use) {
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
           (blocked || (e->shape.rank > 2 && node_is(follower(s, use->consumer), "Softmax") &&
                        long_axes(&e->shape) > 1));
}

/* Keras's batch norm: (x - mean), then * or / a constant, perhaps then * gamma, then + beta. */
static bool is_spelled_out_statistic(const survey *s, const edge_usage *use) {
    const node *n = use->consumer;
    if (!applies_constant(s, n, "Sub Mul Div"))
        return false;
    bool scaled_next = applies_constant(s, follower(s, n), "Mul Div");
    if (node_is(n, "Sub"))
        return use->input == 1 && scaled_next;
    return applies_constant(s, predecessor(s, use), "Sub") && (scaled_next || node_is(n, "Div"));
}

/* One number trains only where a layer with one output or channel would have it. */
static bool single_number_trains(const survey *s, const edge *e, const edge_usage *use) {
    if (!node_is_arithmetic(use->consumer))
        return use->role == ROLE_BIAS || (e->shape.rank > 0 && use->role != ROLE_DATA);
    weight_layer l;
    return e->shape.rank > 0 && node_is(use->consumer, "Add") &&
           layer_of(&l, predecessor(s, use), NULL, NULL) && applies_weight(l.node, s->usage) &&
           !l.addend;
}

static bool is_parameter(const survey *s, const edge *e) {
    const edge_usage *use = &s->usage[e->index];
    if (!e->data || e->dtype != TN_FLOAT32 || !use->consumer || use->role == ROLE_SETTING)
        return false;
    size_t count = tn_shape_count(&e->shape);
    if (count && e == s->learned)
        return true;
    if (count == 0 || (count == 1 && !single_number_trains(s, e, use)))
        return false;
    if (!node_is_arithmetic(use->consumer) && use->role != ROLE_DATA)
        return true;
    return !normalizes_input(s, e, use) && !is_mask(s, e, use);
}

static tn_parameter_kind kind_of(const survey *s, const edge_usage *use) {
    if (is_spelled_out_statistic(s, use))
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

static const char *dense_reason(const edge *e, const edge_usage *use) {
    if (e->parameter->info.fixed_reason)
        return e->parameter->info.fixed_reason;
    if (e->parameter->info.locked)
        return LOCKED;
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

static tn_status adopt(tn_model *model, const survey *s, edge *e) {
    const edge_usage *use = &s->usage[e->index];
    tn_parameter_info info = {.name = e->name, .kind = kind_of(s, use), .shape = e->shape};
    if (!e->parameter) {
        if (!is_parameter(s, e))
            return TN_OK;
        TRY(store_adopt(&e->parameter, &model->store, &info, e->data));
        e->data = NULL;
    }
    tn_parameter_info *kept = &e->parameter->info;
    kept->layer = use->consumer->name;
    kept->dense_reason = parameter_is_prunable(e->parameter) ? dense_reason(e, use) : NULL;
    return TN_OK;
}

static tn_status adopt_all(tn_model *model, const survey *s) {
    FOR_EACH_NODE (n, model->graph)
        for (int i = 0; i < n->input_count; i++) {
            if (!n->inputs[i])
                continue;
            edge *e = model->graph->edges.items[s->usage[n->inputs[i]->index].origin->index];
            if (edge_is_initializer(e) && s->usage[e->index].consumer == n)
                TRY(adopt(model, s, e));
        }
    return TN_OK;
}

static tn_status adopt_with(tn_model *model, const edge *learned) {
    survey s = {graph_usage(model->graph), .learned = learned};
    s.places = graph_places(model->graph, s.usage, applies_weight);
    tn_status status = s.places ? adopt_all(model, &s) : TN_ERROR_MEMORY;
    mem_free(s.usage);
    mem_free(s.places);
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
