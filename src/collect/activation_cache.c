#include "collect/activation_cache.h"

#include "base/error.h"
#include "base/memory.h"
#include "graph/subgraph.h"
#include "query/grids.h"
#include "query/usage.h"

typedef struct edge_state {
    bool changes, is_needed;
} edge_state;

/* The first node that computes with both the data and something that changes, or NULL. */
static const node *find_cut(size_t *position, const graph *g, const edge_usage *usage,
                            edge_state *edges) {
    *position = 0;
    FOR_EACH_NODE (n, g) {
        bool changes = false;
        for (int i = 0; i < n->input_count; i++)
            changes |= n->inputs[i] && edges[n->inputs[i]->index].changes;
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i] && (edges[n->outputs[i]->index].changes |= changes) &&
                usage[n->outputs[i]->index].from_data)
                return n;
        ++*position;
    }
    return NULL;
}

/* Shapes and weights must stay constants of the plan, so they are computed again. So is what only
 * rearranges a quantized tensor, whose readers must see that quantizer to run on integers, and what
 * lies in a subgraph, which may run many times or never. */
static tn_status list_crossing(edge_list *kept, const graph *g, const node *cut,
                               const edge_usage *usage, const scope_map *scopes,
                               edge_state *edges) {
    for (size_t i = 0; i < g->outputs.count; i++)
        edges[g->outputs.items[i]->index].is_needed = true;
    bool is_behind_cut = cut != NULL;
    FOR_EACH_NODE_REVERSED (n, g) {
        bool runs = is_behind_cut;
        for (int i = 0; !is_behind_cut && i < n->output_count; i++) {
            edge *e = n->outputs[i];
            if (!e || !edges[e->index].is_needed)
                continue;
            if (usage[e->index].from_data && scopes->of_edge[e->index] == scopes->main &&
                (!grid_source(e) || grid_source(e) == e))
                TRY(edge_list_append(kept, e));
            else
                runs = true;
        }
        for (int i = 0; runs && i < n->input_count; i++)
            if (n->inputs[i])
                edges[n->inputs[i]->index].is_needed = true;
        is_behind_cut &= n != cut;
    }
    return TN_OK;
}

tn_status activation_cache_begin_pass(activation_cache *c, const graph *g,
                                      const edge *const *changing, size_t count) {
    mem_free(c->starts.items);
    c->starts = c->kept;
    c->kept = (edge_list){0};
    c->index = 0;
    c->pass++;
    edge_usage *usage = graph_usage(g);
    edge_state *edges = mem_alloc(g->edges.count, sizeof *edges);
    region memory = {0};
    scope_map scopes;
    tn_status status = usage && edges ? graph_find_scopes(&scopes, &memory, g) : TN_ERROR_MEMORY;
    if (status == TN_OK) {
        for (size_t i = 0; i < count; i++)
            edges[changing[i]->index].changes = true;
        size_t last = c->cut;
        const node *cut = find_cut(&c->cut, g, usage, edges);
        if (c->cut < last)
            c->starts.count = 0;
        status = list_crossing(&c->kept, g, cut, usage, &scopes, edges);
    }
    region_release(&memory);
    mem_free(usage);
    mem_free(edges);
    return status;
}

void activation_cache_release(activation_cache *c) {
    batch_cache_release(&c->batches);
    mem_free(c->starts.items);
    mem_free(c->kept.items);
    tn_batch_free(c->inputs);
}

static tn_status add_all(tn_batch *to, const tn_batch *from) {
    for (size_t i = 0; i < tn_batch_tensor_count(from); i++)
        TRY(tn_batch_set(to, tn_batch_name(from, i), tn_batch_tensor(from, i)));
    return TN_OK;
}

/* A key also has the pass in it, as older passes kept other tensors. */
tn_status activation_cache_recall(const tn_batch **extended, activation_cache *c,
                                  const tn_model *model, const tn_batch *batch) {
    *extended = NULL;
    size_t fixed = graph_fixed_batch(model->graph);
    c->can_start = !fixed || fixed == batch_samples(model, batch);
    c->digest = digest_inputs(model, batch);
    const tn_batch *starts = batch_cache_find(&c->batches, c->index, c->digest + c->pass - 1);
    if (!starts || !c->starts.count || !c->can_start)
        return TN_OK;
    TRY(c->inputs ? TN_OK : tn_batch_new(&c->inputs));
    TRY(add_all(c->inputs, batch));
    *extended = c->inputs;
    return add_all(c->inputs, starts);
}

tn_status activation_cache_keep(activation_cache *c, const plan *p, size_t first_tap) {
    tn_batch *kept;
    TRY(tn_batch_new(&kept));
    tn_status status = TN_OK;
    for (size_t i = 0; status == TN_OK && c->can_start && i < c->kept.count; i++)
        status = tn_batch_set(kept, c->kept.items[i]->name, plan_tap(p, first_tap + i));
    if (status == TN_OK)
        status = batch_cache_put(&c->batches, c->index++, c->digest + c->pass, kept);
    tn_batch_free(kept);
    return status;
}
