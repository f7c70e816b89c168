#include "model/computed.h"

#include "base/memory.h"
#include "ops/recurrent/operators.h"
#include "query/usage.h"

/* What is known of a tensor, by edge index. */
typedef struct lineage {
    bool is_static;    /* It depends on neither the values nor the shapes of the inputs. */
    bool is_quantized; /* It, or anything that it comes from. */
    edge *source;
    size_t elements; /* Of the source, or of all those that were joined. */
    bool is_weight, is_embedding;
    bool is_needed; /* By something else than a computed weight. */
    size_t claimed; /* Of a source: the elements of the weights that are computed from it. */
} lineage;

static lineage lineage_of_results(const node *n, const lineage *all) {
    lineage result = {.is_static = operator_find(n) && !n->unsupported_reason};
    const edge *previous = NULL;
    for (int i = 0; i < n->input_count; i++) {
        const lineage *in = n->inputs[i] ? &all[n->inputs[i]->index] : &(lineage){true};
        result.is_static &= in->is_static;
        result.is_quantized |= in->is_quantized;
        if (!node_reads_values(n, i))
            continue;
        if (in->source && (!result.source || in->source->parameter->info.count >
                                                 result.source->parameter->info.count))
            result.source = in->source;
        /* Slices of one source only put it together again, as when gates are reordered. */
        bool adds = node_is(n, "Concat") && in->source != previous;
        result.elements =
            adds ? result.elements + in->elements : MAX(result.elements, in->elements);
        previous = in->source;
    }
    return result;
}

static void trace_sources(lineage *all, const graph *g) {
    for (size_t i = 0; i < g->edges.count; i++) {
        edge *e = g->edges.items[i];
        all[i] = (lineage){edge_is_initializer(e), e->quantizer != NULL, e->parameter ? e : NULL,
                           e->parameter ? e->parameter->info.count : 0};
    }
    FOR_EACH_NODE (n, g) {
        lineage result = lineage_of_results(n, all);
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i]) {
                all[n->outputs[i]->index] = result;
                all[n->outputs[i]->index].is_quantized |= n->outputs[i]->quantizer != NULL;
            }
    }
}

static size_t mark_weights(lineage *all, const graph *g, const edge_usage *usage) {
    size_t count = 0;
    FOR_EACH_NODE (n, g) {
        const edge *result = node_first_output(n);
        for (int i = 0; result && usage[result->index].from_data && i < n->input_count; i++) {
            input_role role = node_input_role(n, i);
            if (!n->inputs[i] || (role != ROLE_WEIGHT && role != ROLE_EMBEDDING))
                continue;
            /* The methods that compress a recurrent layer do not look through rearrangements. */
            const edge *e = node_is_recurrent(n) ? n->inputs[i] : usage[n->inputs[i]->index].origin;
            lineage *own = &all[e->index];
            if (!e->producer || !own->is_static || !own->source ||
                own->source->parameter->info.fixed_reason)
                continue;
            count += !own->is_weight;
            own->is_weight = true;
            own->is_embedding |= role == ROLE_EMBEDDING;
        }
    }
    return count;
}

static void mark_needed(lineage *all, const graph *g) {
    for (size_t i = 0; i < g->outputs.count; i++)
        all[g->outputs.items[i]->index].is_needed = true;
    FOR_EACH_NODE_REVERSED (n, g) {
        bool is_needed = false;
        for (int i = 0; i < n->output_count; i++)
            is_needed |= n->outputs[i] && all[n->outputs[i]->index].is_needed;
        for (int i = 0; is_needed && i < n->input_count; i++)
            if (n->inputs[i] && !all[n->inputs[i]->index].is_weight)
                all[n->inputs[i]->index].is_needed = true;
    }
}

static tn_status survey(lineage **all, size_t *count, region *memory, const graph *g) {
    *all = region_alloc(memory, g->edges.count, sizeof **all);
    edge_usage *usage = *all ? graph_usage(g) : NULL;
    if (!usage)
        return TN_ERROR_MEMORY;
    trace_sources(*all, g);
    *count = mark_weights(*all, g, usage);
    mem_free(usage);
    return TN_OK;
}

tn_status model_note_computed_weights(tn_model *model) {
    region memory = {0};
    lineage *all;
    size_t count = 0;
    tn_status status = survey(&all, &count, &memory, model->graph);
    region_release(&memory);
    model->has_computed_weights = count > 0;
    return status;
}

static tn_status copy_values(computed_weights *list, plan_cache *plans, const tn_batch *none) {
    plan *p;
    TRY(plan_cache_get(&p, plans, none));
    TRY(plan_forward(p, none, 0));
    for (size_t i = 0; i < list->count; i++) {
        computed_weight *w = &list->items[i];
        w->values = *plan_tap(p, i);
        w->count = w->values.dtype == TN_FLOAT32 ? tn_shape_count(&w->values.shape) : 0;
        const float *values = w->values.data =
            region_copy(&list->memory, w->values.data, w->count, sizeof *values);
        if (!values)
            return TN_ERROR_MEMORY;
        for (size_t k = 0; k < w->count; k++)
            w->zeros += values[k] == 0;
    }
    return TN_OK;
}

static tn_status evaluate(computed_weights *list, const tn_model *model) {
    tap *taps = region_alloc(&list->memory, list->count, sizeof *taps);
    if (!taps)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < list->count; i++)
        taps[i] = (tap){.edge = list->items[i].edge};
    plan_spec spec = {.graph = model->graph, .taps = taps, .tap_count = list->count};
    plan_cache *plans = NULL;
    tn_batch *none;
    TRY(tn_batch_new(&none));
    tn_status status = plan_cache_new(&plans, model->backend, &spec);
    if (status == TN_OK)
        status = copy_values(list, plans, none);
    plan_cache_free(plans);
    tn_batch_free(none);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", model->label);
}

/* The branches of an If may each compute the same weight. */
static const computed_weight *twin_of(const computed_weights *list, const computed_weight *w) {
    for (const computed_weight *other = list->items; other < w; other++)
        if (other->source == w->source && other->count == w->count &&
            shape_equal(&other->values.shape, &w->values.shape) &&
            memcmp(other->values.data, w->values.data, w->count * sizeof(float)) == 0)
            return other;
    return NULL;
}

/* Weights that use a source twice, or expand it as low-rank factors do, would grow the model. */
static void choose_folds(computed_weights *list, lineage *all) {
    for (computed_weight *w = list->items; w < list->items + list->count; w++) {
        w->twin = twin_of(list, w);
        all[w->source->index].claimed += w->twin ? 0 : w->count;
    }
    for (computed_weight *w = list->items; w < list->items + list->count; w++) {
        const lineage *own = &all[w->edge->index], *source = &all[w->source->index];
        w->folds = w->count && !own->is_quantized && !source->is_needed &&
                   source->claimed == own->elements && (!w->twin || w->twin->folds);
    }
}

tn_status computed_weights_find(computed_weights *out, const tn_model *model) {
    *out = (computed_weights){0};
    if (!model->has_computed_weights)
        return TN_OK;
    const graph *g = model->graph;
    lineage *all;
    size_t count;
    TRY(survey(&all, &count, &out->memory, g));
    out->items = region_alloc(&out->memory, count, sizeof *out->items);
    if (!out->items)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->edges.count; i++)
        if (all[i].is_weight)
            out->items[out->count++] =
                (computed_weight){g->edges.items[i], all[i].source, all[i].is_embedding};
    TRY(evaluate(out, model));
    mark_needed(all, g);
    choose_folds(out, all);
    return TN_OK;
}
