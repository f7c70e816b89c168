#include "model/parts.h"

#include "base/memory.h"
#include "model/survey.h"
#include "query/cut.h"
#include "query/facts.h"

enum {
    /* Nodes that only turn out not to run when they are lowered. Each costs one more lowering. */
    MOST_FAILED_NODES = 64
};

static size_t count_nodes(const graph *g) {
    size_t count = 0;
    FOR_EACH_NODE (n, g)
        count++;
    return count;
}

/* `g` is a clone of the graph that was cut. */
static void keep_side(graph *g, const graph_cut *cut, bool behind) {
    size_t place = 0;
    FOR_EACH_NODE (n, g)
        if (cut->is_behind[place++] != behind)
            graph_remove_node(g, n);
}

static void keep_inputs_of_numbers(graph *g) {
    size_t kept = 0;
    for (size_t i = 0; i < g->inputs.count; i++)
        if (!g->inputs.items[i]->obstacle)
            g->inputs.items[kept++] = g->inputs.items[i];
    g->inputs.count = kept;
}

/* The first is taken for the main output, unless it leads to a layer. */
static tn_status list_front_outputs(graph *g, const char *roles, const tn_dtype *dtypes) {
    static const char order[] = {OUTPUT_FINAL, OUTPUT_INNER, OUTPUT_DECISION, OUTPUT_PASSING};
    size_t kept = 0;
    for (size_t i = 0; i < g->outputs.count; i++)
        if (roles[g->outputs.items[i]->index] == OUTPUT_OWN)
            g->outputs.items[kept++] = g->outputs.items[i];
    g->outputs.count = kept;
    for (const char *role = order; role < order + sizeof order; role++)
        FOR_EACH_NODE (n, g)
            for (int i = 0; i < n->output_count; i++)
                if (n->outputs[i] && roles[n->outputs[i]->index] == *role) {
                    edge_set_file_dtype(n->outputs[i], dtypes[n->outputs[i]->index]);
                    TRY(edge_list_append(&g->outputs, n->outputs[i]));
                }
    char *letters = region_alloc(&g->memory, g->outputs.count + 1, 1);
    for (size_t i = 0; letters && i < g->outputs.count; i++)
        letters[i] = roles[g->outputs.items[i]->index];
    return letters ? graph_set_metadata(g, OUTPUT_ROLES_KEY, letters) : TN_ERROR_MEMORY;
}

static tn_status become_front(tn_model *model, const graph_cut *cut, const tn_dtype *dtypes) {
    graph *g = model->graph;
    keep_side(g, cut, false);
    keep_inputs_of_numbers(g);
    TRY(list_front_outputs(g, cut->roles, dtypes));
    return model_graph_changed(model);
}

static tn_status become_back(tn_model *model, const graph_cut *cut, const tn_dtype *dtypes) {
    graph *g = model->graph;
    for (size_t i = 0; i < g->edges.count; i++) {
        edge *e = g->edges.items[i];
        if (!cut->roles[i] || !e->producer)
            continue;
        edge_set_file_dtype(e, dtypes[i]);
        TRY(edge_list_append(&g->inputs, e));
    }
    keep_side(g, cut, true);
    size_t kept = 0;
    for (size_t i = 0; i < g->outputs.count; i++)
        if (!cut->roles[g->outputs.items[i]->index])
            g->outputs.items[kept++] = g->outputs.items[i];
    g->outputs.count = kept;
    return model_graph_changed(model);
}

static tn_status make_part(tn_model **out, const tn_model *model, const graph_cut *cut,
                           bool behind) {
    tn_model_free(*out);
    *out = NULL;
    tn_dtype *dtypes = graph_file_dtypes(model->graph);
    tn_status status = dtypes ? tn_model_clone(out, model) : TN_ERROR_MEMORY;
    if (status == TN_OK) {
        (*out)->is_preprocess_new = model->is_preprocess_new;
        status = (behind ? become_back : become_front)(*out, cut, dtypes);
    }
    mem_free(dtypes);
    return status;
}

/* In the whole graph. */
static size_t place_of(const node *wanted, const graph *front, const graph_cut *cut) {
    size_t place = 0;
    for (const node *n = front->first; cut->is_behind[place] || n != wanted; place++)
        n = cut->is_behind[place] ? n : n->next;
    return place;
}

/* Cuts the graph ahead of all that cannot run, and makes the front part if there is a cut. */
static tn_status find_front(graph_cut *cut, model_parts *parts, const tn_model *model,
                            bool at_decisions) {
    const graph *g = model->graph;
    const char **obstacles = region_alloc(&parts->memory, count_nodes(g), sizeof *obstacles);
    if (!obstacles)
        return TN_ERROR_MEMORY;
    size_t place = 0;
    FOR_EACH_NODE (n, g)
        obstacles[place++] = node_unsupported_reason(n);
    for (int failures = 0;; failures++) {
        TRY(graph_find_cut(cut, &parts->memory, g, obstacles, at_decisions));
        TRY(cut->is_needed ? make_part(&parts->front, model, cut, false) : TN_OK);
        const tn_model *front = parts->front ? parts->front : model;
        const node *failed;
        TRY(model_find_failing_node(&failed, front));
        if (!failed)
            return TN_OK;
        if (failures == MOST_FAILED_NODES)
            return FAIL_WITHIN(TN_ERROR_UNSUPPORTED,
                               "%s has over %d nodes that fail to run, such as", model->label,
                               MOST_FAILED_NODES);
        place = place_of(failed, front->graph, cut);
        if (!(obstacles[place] = region_copy_text(&parts->memory, tn_last_error())))
            return TN_ERROR_MEMORY;
    }
}

static tn_status list_starts(model_parts *parts, const graph *g, const graph_cut *cut) {
    const tn_finding **list = region_alloc(&parts->memory, count_nodes(g), sizeof *list);
    if (!(parts->starts = list))
        return TN_ERROR_MEMORY;
    size_t place = 0;
    FOR_EACH_NODE (n, g) {
        const char *reason = cut->reasons[place++];
        if (!reason)
            continue;
        tn_finding start = {region_copy_text(&parts->memory, n->name),
                            region_format(&parts->memory, "%s%s%s: %s", n->domain,
                                          *n->domain ? "." : "", n->op_type, reason)};
        if (!start.name || !start.reason ||
            !(list[parts->start_count++] = region_copy(&parts->memory, &start, 1, sizeof start)))
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

tn_status model_split(model_parts *out, const tn_model *model, bool at_decisions) {
    *out = (model_parts){0};
    graph_cut cut;
    TRY(find_front(&cut, out, model, at_decisions));
    if (!cut.is_needed)
        return TN_OK;
    out->has_front_layers = cut.has_front_layers;
    out->has_back_layers = cut.has_back_layers;
    TRY(list_starts(out, model->graph, &cut));
    return make_part(&out->back, model, &cut, true);
}

void model_parts_release(model_parts *parts) {
    tn_model_free(parts->front);
    tn_model_free(parts->back);
    region_release(&parts->memory);
    *parts = (model_parts){0};
}

/* A packed file renames most tensors, and a name may then be another's by chance. */
static const edge *namesake(const graph *g, const edge *e) {
    const edge *found = graph_find_edge(g, e->name);
    if (!found || !found->producer != !e->producer)
        return NULL;
    return !e->producer || graph_has_output(g, found) ||
                   strcmp(found->producer->op_type, e->producer->op_type) == 0
               ? found
               : NULL;
}

static tn_status end_at_namesakes(tn_model *model, const graph *like) {
    graph *g = model->graph;
    edge_list outputs = {0};
    tn_dtype *dtypes = graph_file_dtypes(g);
    tn_status status = dtypes ? TN_OK : TN_ERROR_MEMORY;
    for (size_t i = 0; i < like->outputs.count && status == TN_OK; i++) {
        edge *e = g->edges.items[namesake(g, like->outputs.items[i])->index];
        edge_set_file_dtype(e, dtypes[e->index]);
        status = edge_list_append(&outputs, e);
    }
    mem_free(dtypes);
    mem_free(g->outputs.items);
    g->outputs = outputs;
    TRY(status);
    keep_inputs_of_numbers(g);
    TRY(graph_remove_dead_nodes(g));
    TRY(graph_set_metadata(g, OUTPUT_ROLES_KEY, graph_metadata(like, OUTPUT_ROLES_KEY)));
    return model_graph_changed(model);
}

static tn_status front_by_own_cut(tn_model **out, const tn_model *model, const char *roles) {
    model_parts parts = {0};
    graph_cut cut;
    tn_status status = find_front(&cut, &parts, model, true);
    if (status == TN_OK &&
        !(parts.front && strcmp(graph_metadata(parts.front->graph, OUTPUT_ROLES_KEY), roles) == 0))
        status = TN_END;
    if (status == TN_OK) {
        *out = parts.front;
        parts.front = NULL;
    }
    model_parts_release(&parts);
    return status;
}

tn_status model_front_like(tn_model **out, const tn_model *model, const tn_model *like) {
    *out = NULL;
    const graph *g = like->graph;
    for (size_t i = 0; i < g->outputs.count; i++)
        if (!namesake(model->graph, g->outputs.items[i]))
            return front_by_own_cut(out, model, graph_metadata(g, OUTPUT_ROLES_KEY));
    TRY(tn_model_clone(out, model));
    return end_at_namesakes(*out, g);
}
