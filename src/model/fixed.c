#include "model/fixed.h"

#include "base/memory.h"
#include "model/classify.h"
#include "model/regularity.h"
#include "ops/recurrent/operators.h"
#include "query/layers.h"

enum {
    MOST_TYPED_WEIGHTS = 32,
    FEWEST_QUANTIZED = 16, /* Fewer values of a few bits are regular by chance. */
    FEWEST_IN_WINDOW = 5,
    FEWEST_IN_BANK = 64
};

static const char SINUSOIDS[] = "a fixed basis or table of sinusoids";
static const char BANK[] = "a fixed filter bank";
static const char COLOURS[] = "a fixed conversion of colours";
static const char FILTER[] = "a fixed filter";

/* What lies ahead of a tensor. */
typedef struct place {
    bool after_learned; /* Weights that are neither fixed nor typed. */
    bool after_sinusoids;
    bool is_layers_bias;
} place;

typedef struct finder {
    const graph *graph;
    edge_usage *usage;
    place *places;
    bool own_file, any_learned;
} finder;

void parameter_fix(parameter *p, const char *reason) {
    p->info.fixed_reason = reason;
    p->info.frozen = true;
    if (parameter_is_prunable(p))
        p->info.dense_reason = reason;
}

static float_tensor tensor_of(const parameter *p) {
    return (float_tensor){p->values, &p->info.shape, p->info.count};
}

static const edge *origin_of(const finder *f, const edge *e) {
    return e ? f->usage[e->index].origin : NULL;
}

static bool may_be_fixed(const finder *f, const edge *e) {
    const parameter *p = e ? e->parameter : NULL;
    return p && p->info.count && !p->info.fixed_reason && !p->positions && !p->info.clusters &&
           p->info.kind != TN_PARAMETER_STATISTIC && f->usage[e->index].consumer &&
           !(e->quantizer && (f->own_file || p->info.count < FEWEST_QUANTIZED));
}

/* Keras keeps a kernel's window on the first axes, and transposes it on the way. */
static bool is_symmetric_kernel(const edge *e, const edge_usage *use, bool has_bias) {
    float_tensor t = tensor_of(e->parameter);
    int rank = e->shape.rank;
    if (!node_is_convolution(use->consumer))
        return false;
    if (is_uniform(&t)) /* A sum over a window, or nearest neighbours. */
        return t.values[0] == 1 && !has_bias && rank > 2 && e->shape.dims[1] == 1 &&
               shape_product(&e->shape, 2, rank) > 1;
    if (rank <= 2)
        return has_symmetric_filters(&t, 0, rank);
    return has_symmetric_filters(&t, 2, rank) ||
           (use->consumer->inputs[use->input] != e && has_symmetric_filters(&t, 0, rank - 2));
}

/* What the values alone say of a weight. A layer may start as the identity or a mean and then
 * train, which its bias gives away. */
static const char *weight_reason(const finder *f, const edge *e) {
    const edge_usage *use = &f->usage[e->index];
    float_tensor t = tensor_of(e->parameter);
    bool has_bias = layer_likely_bias(use->consumer, f->usage);
    if (t.values[0] == 0 && is_uniform(&t))
        return NULL;
    if (picks_or_averages(&t))
        return has_bias ? NULL : "a fixed matrix that picks or averages its inputs";
    if (converts_colours(&t))
        return COLOURS;
    if (has_sinusoids(&t))
        return SINUSOIDS;
    if (is_symmetric_kernel(e, use, has_bias))
        return FILTER;
    return is_filter_bank(&t) ? BANK : NULL;
}

static bool looks_typed(const parameter *p) {
    if (p->positions || p->info.count > MOST_TYPED_WEIGHTS)
        return false;
    float_tensor t = tensor_of(p);
    return !is_uniform(&t) && has_short_decimals(&t);
}

static bool learns(const node *n, const edge_usage *usage) {
    const parameter *weight = node_weight(n, usage);
    return weight &&
           (node_is_product(n) || node_is_recurrent(n) ||
            node_input_role(n, 0) == ROLE_EMBEDDING) &&
           !weight->info.fixed_reason && !looks_typed(weight);
}

static void find_places(finder *f) {
    graph_mark_places(f->graph, f->usage, learns);
    FOR_EACH_NODE (n, f->graph) {
        const parameter *weight = node_weight(n, f->usage);
        place next = {.after_learned = learns(n, f->usage),
                      .after_sinusoids = node_is_any(n, "DFT STFT") ||
                                         (weight && weight->info.fixed_reason == SINUSOIDS)};
        f->any_learned |= next.after_learned;
        for (int i = 0; i < n->input_count && !node_has_flag(n, OPERATOR_READS_SHAPE); i++) {
            place from = n->inputs[i] ? f->places[n->inputs[i]->index] : (place){0};
            next.after_learned |= from.after_learned;
            next.after_sinusoids |= from.after_sinusoids;
        }
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                f->places[n->outputs[i]->index] = next;
        const edge *bias = layer_likely_bias(n, f->usage);
        if (bias)
            f->places[bias->index].is_layers_bias = true;
    }
}

/* The place of the data that `e` is applied to. */
static place place_of_data(const finder *f, const edge *e) {
    const node *n = f->usage[e->index].consumer;
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && f->usage[n->inputs[i]->index].from_data)
            return f->places[n->inputs[i]->index];
    return (place){0};
}

static bool leads_to_learned(const finder *f, const edge *e) {
    const edge *result = node_first_output(f->usage[e->index].consumer);
    return result && f->usage[result->index].before_layer;
}

/* What is no layer's own: a table, a window, a grid, or a decoder's anchors and strides. */
static const char *table_reason(const finder *f, const edge *e) {
    float_tensor t = tensor_of(e->parameter);
    bool decodes = f->any_learned && !leads_to_learned(f, e), uniform = is_uniform(&t);
    if (uniform && !(decodes && t.values[0] > 1))
        return NULL;
    if (is_grid(&t))
        return "a fixed grid of evenly spaced values";
    if (has_sinusoids(&t))
        return SINUSOIDS;
    if (converts_colours(&t))
        return COLOURS;
    if (decodes && (has_round_numbers(&t) || (!uniform && has_short_decimals(&t)) ||
                    (!uniform && long_axes(t.shape) > 1 && has_period(&t))))
        return "a fixed table of a decoder";
    if (!uniform && t.count >= FEWEST_IN_WINDOW && has_symmetric_filters(&t, 0, t.shape->rank))
        return "a fixed window or filter";
    return is_filter_bank(&t) ? BANK : NULL;
}

/* A weight that is applied to probabilities gives the expectation of its values. */
static bool follows_softmax(const finder *f, const node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && node_is(origin_of(f, n->inputs[i])->producer, "Softmax"))
            return true;
    return false;
}

/* Ahead of all that learns, less evidence will do. */
static const char *front_end_reason(const finder *f, const edge *e) {
    float_tensor t = tensor_of(e->parameter);
    place at = place_of_data(f, e);
    if (at.after_learned || !leads_to_learned(f, e))
        return NULL;
    if (!e->quantizer && looks_typed(e->parameter))
        return FILTER;
    bool is_bank = at.after_sinusoids && t.count >= FEWEST_IN_BANK && is_nonnegative(&t);
    return is_bank && !is_uniform(&t) ? BANK : NULL;
}

static const char *placed_reason(const finder *f, const edge *e) {
    const edge_usage *use = &f->usage[e->index];
    if (e->parameter->info.kind == TN_PARAMETER_WEIGHT)
        return follows_softmax(f, use->consumer) ? table_reason(f, e) : front_end_reason(f, e);
    bool is_table = node_is_arithmetic(use->consumer) || use->role == ROLE_DATA;
    return is_table && !f->places[e->index].is_layers_bias ? table_reason(f, e) : NULL;
}

/* Any other bias of a fixed layer may be a batch norm's, folded in. */
static const char *bias_reason(const finder *f, const edge *e) {
    const edge_usage *use = &f->usage[e->index];
    const parameter *weight = node_weight(use->consumer, f->usage);
    if (use->role != ROLE_BIAS || !node_is_product(use->consumer) || !weight ||
        !weight->info.fixed_reason)
        return NULL;
    float_tensor t = tensor_of(e->parameter);
    bool is_idle = t.values[0] == 0 && is_uniform(&t);
    return is_idle || weight->info.fixed_reason == COLOURS ? "the bias of a fixed layer" : NULL;
}

static const char *own_reason(const finder *f, const edge *e) {
    return parameter_is_prunable(e->parameter) ? weight_reason(f, e) : NULL;
}

static void fix_by(const finder *f, const char *(*reason_of)(const finder *f, const edge *e)) {
    for (size_t i = 0; i < f->graph->edges.count; i++) {
        const edge *e = f->graph->edges.items[i];
        const char *reason = may_be_fixed(f, e) ? reason_of(f, e) : NULL;
        if (reason)
            parameter_fix(e->parameter, reason);
    }
}

tn_status model_find_fixed(tn_model *model, bool own_file) {
    const graph *g = model->graph;
    finder f = {g, graph_usage(g), mem_alloc(g->edges.count, sizeof *f.places), own_file};
    tn_status status = f.usage && f.places ? TN_OK : TN_ERROR_MEMORY;
    if (status == TN_OK) {
        fix_by(&f, own_reason);
        find_places(&f);
        fix_by(&f, placed_reason);
        fix_by(&f, bias_reason);
    }
    mem_free(f.usage);
    mem_free(f.places);
    return status;
}

bool model_has_fixed(const tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++)
        if (model->store.items[i]->info.fixed_reason)
            return true;
    return false;
}

tn_status model_unfix(tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++) {
        tn_parameter_info *info = &model->store.items[i]->info;
        info->frozen = info->fixed_reason ? info->locked : info->frozen;
        info->fixed_reason = NULL;
    }
    return model_adopt_parameters(model);
}
