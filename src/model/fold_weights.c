/* Puts plain parameters in the place of computed weights. */
#include "base/memory.h"
#include "model/classify.h"
#include "model/computed.h"
#include "model/constraints.h"
#include "query/facts.h"

typedef struct plain_weight {
    edge *edge; /* NULL if the computed one stays, or has a twin. */
    tn_parameter_info inherited;
} plain_weight;

static tn_status add_initializers(plain_weight *plain, edge **replacements, graph *g,
                                  const computed_weights *all) {
    tn_dtype *dtypes = graph_file_dtypes(g);
    tn_status status = dtypes ? TN_OK : TN_ERROR_MEMORY;
    for (size_t i = 0; status == TN_OK && i < all->count; i++) {
        const computed_weight *w = &all->items[i];
        if (w->folds && w->twin)
            replacements[w->edge->index] = replacements[w->twin->edge->index];
        if (!w->folds || w->twin)
            continue;
        plain[i].inherited = w->source->parameter->info;
        status = graph_add_initializer(&plain[i].edge, g, w->source->name, &w->values);
        if (status == TN_OK)
            edge_set_file_dtype(plain[i].edge, dtypes[w->edge->index]);
        replacements[w->edge->index] = plain[i].edge;
    }
    mem_free(dtypes);
    return status;
}

static tn_status swap_names(graph *g, edge *a, edge *b) {
    const char *name = a->name;
    a->name = b->name;
    b->name = name;
    TRY(name_map_put(&g->edges_by_name, a->name, a));
    return name_map_put(&g->edges_by_name, b->name, b);
}

/* So that a pattern which matched the source matches the weight. */
static tn_status inherit_names(const plain_weight *plain, graph *g, const computed_weights *all) {
    size_t *uses = graph_count_uses(g);
    tn_status status = uses ? TN_OK : TN_ERROR_MEMORY;
    for (size_t i = 0; status == TN_OK && i < all->count; i++) {
        const computed_weight *w = &all->items[i];
        if (plain[i].edge && !uses[w->source->index] && w->count == plain[i].inherited.count)
            status = swap_names(g, plain[i].edge, w->source);
    }
    mem_free(uses);
    return status;
}

static tn_status inherit_constraints(tn_model *model, const plain_weight *plain,
                                     const computed_weight *w) {
    parameter *p = plain->edge ? plain->edge->parameter : NULL;
    if (!p)
        return TN_OK;
    p->info.frozen = plain->inherited.frozen;
    p->info.l1 = plain->inherited.l1;
    p->info.l2 = plain->inherited.l2;
    if (plain->inherited.locked)
        parameter_lock(p);
    return w->zeros && w->zeros < w->count ? mask_zeros(&model->store, p, false) : TN_OK;
}

static void order_by_layer(store *s, const graph *g) {
    size_t placed = 0;
    FOR_EACH_NODE (n, g)
        for (int i = 0; i < n->input_count; i++)
            for (size_t at = placed; n->inputs[i] && n->inputs[i]->parameter && at < s->count; at++)
                if (s->items[at] == n->inputs[i]->parameter) {
                    s->items[at] = s->items[placed];
                    s->items[placed++] = n->inputs[i]->parameter;
                    break;
                }
}

static tn_status fold(tn_model *model, computed_weights *all) {
    graph *g = model->graph;
    plain_weight *plain = region_alloc(&all->memory, all->count, sizeof *plain);
    edge **replacements = region_alloc(&all->memory, g->edges.count, sizeof *replacements);
    if (!plain || !replacements)
        return TN_ERROR_MEMORY;
    TRY(add_initializers(plain, replacements, g, all));
    FOR_EACH_NODE (n, g)
        node_replace_inputs(n, replacements);
    model->has_folded_weights = true;
    tn_status status = graph_remove_dead_nodes(g);
    if (status == TN_OK)
        status = inherit_names(plain, g, all);
    TRY(model_graph_changed(model));
    order_by_layer(&model->store, g);
    for (size_t i = 0; status == TN_OK && i < all->count; i++)
        status = inherit_constraints(model, &plain[i], &all->items[i]);
    return status;
}

tn_status tn_model_fold_weights(tn_model *model) {
    REQUIRE_ARGUMENT(model);
    computed_weights all;
    tn_status status = computed_weights_find(&all, model);
    bool any = false;
    for (size_t i = 0; i < all.count; i++)
        any |= all.items[i].folds;
    if (status == TN_OK && any)
        status = fold(model, &all);
    region_release(&all.memory);
    return status;
}
