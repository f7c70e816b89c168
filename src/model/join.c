/* Joins the parts of a model: appends a copy of the back one to a clone of the front one. */
#include <string.h>

#include "base/memory.h"
#include "graph/clone.h"
#include "model/parts.h"
#include "model/quantizers.h"
#include "query/facts.h"
#include "query/output_roles.h"

/* Each part has its own copy of an initializer that both read. */
static bool is_same_constant(const edge *a, const edge *b) {
    return a && a->data && b->data && !a->quantizer && !b->quantizer && a->dtype == b->dtype &&
           a->stored_dtype == b->stored_dtype && shape_equal(&a->shape, &b->shape) &&
           memcmp(a->data, b->data, tn_shape_count(&a->shape) * tn_dtype_size(a->dtype)) == 0;
}

static void find_shared_edges(edge **twins, const graph *g, const graph *back) {
    for (size_t i = 0; i < back->edges.count; i++) {
        edge *e = graph_find_edge(g, back->edges.items[i]->name);
        twins[i] = is_same_constant(e, back->edges.items[i]) ? e : NULL;
    }
    for (size_t i = 0; i < back->inputs.count; i++)
        twins[back->inputs.items[i]->index] = graph_find_edge(g, back->inputs.items[i]->name);
}

/* A tensor that the front part has gained may have the name of an output of the back part. */
static tn_status free_output_names(graph *g, const graph *back) {
    for (size_t i = 0; i < back->outputs.count; i++) {
        const char *name = back->outputs.items[i]->name;
        edge *holder = graph_find_edge(g, name);
        if (!holder || holder->parameter)
            continue;
        while (name && (graph_find_edge(g, name) || graph_find_edge(back, name)))
            name = region_format(&g->memory, "%s_", name);
        TRY(name ? graph_rename_edge(g, holder, name) : TN_ERROR_MEMORY);
    }
    return TN_OK;
}

static tn_status copy_constraints(tn_model *model, edge *e, const edge *source) {
    if (source->parameter)
        TRY(model_copy_parameter(model, e, source->parameter));
    return source->quantizer ? model_set_quantizer(model, e, quantizer_of(source)) : TN_OK;
}

static tn_status append_back(tn_model *model, const graph *back, edge **twins) {
    graph *g = model->graph;
    TRY(free_output_names(g, back));
    find_shared_edges(twins, g, back);
    size_t first_new = g->edges.count;
    TRY(graph_append(g, back, twins));
    for (size_t i = 0; i < back->edges.count; i++)
        if (twins[i]->index >= first_new)
            TRY(copy_constraints(model, twins[i], back->edges.items[i]));
    return TN_OK;
}

static tn_status list_namesakes(edge_list *list, const graph *g, const edge_list *ports) {
    list->count = 0;
    for (size_t i = 0; i < ports->count; i++) {
        edge *e = graph_find_edge(g, ports->items[i]->name);
        if (!e)
            return FAIL(TN_ERROR_UNSUPPORTED, "\"%s\" was lost, which is a fault in thinnet",
                        ports->items[i]->name);
        TRY(edge_list_append(list, e));
    }
    return TN_OK;
}

static tn_status restore_ports(graph *g, const graph *whole) {
    for (size_t i = 0; i < g->outputs.count; i++) {
        edge *e = g->outputs.items[i];
        if (!graph_has_output(whole, graph_find_edge(whole, e->name)))
            e->dtype = e->stored_dtype = TN_UNDEFINED;
    }
    TRY(list_namesakes(&g->inputs, g, &whole->inputs));
    TRY(list_namesakes(&g->outputs, g, &whole->outputs));
    return graph_set_metadata(g, OUTPUT_ROLES_KEY, NULL);
}

static tn_status join(tn_model *model, const tn_model *whole, const tn_model *back) {
    edge **twins = mem_alloc(back->graph->edges.count, sizeof *twins);
    tn_status status = twins ? append_back(model, back->graph, twins) : TN_ERROR_MEMORY;
    mem_free(twins);
    TRY(status);
    TRY(restore_ports(model->graph, whole->graph));
    model->backend->decider = NULL;
    return model_graph_changed(model);
}

tn_status model_join(tn_model **out, const tn_model *whole, const tn_model *front,
                     const tn_model *back) {
    TRY(tn_model_clone(out, front));
    tn_status status = join(*out, whole, back);
    if (status != TN_OK) {
        tn_model_free(*out);
        *out = NULL;
    }
    return status;
}
