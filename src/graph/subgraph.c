#include "graph/subgraph.h"

#include "graph/attribute.h"

int node_subgraph(const node *n, const char *name) {
    const attribute *a = node_attribute(n, name, ATTRIBUTE_GRAPH);
    return a ? (int)a->ints[0] : -1;
}

int node_own_inputs(const node *n) {
    int count = 0;
    while (count < n->input_count && !handle_entry(n->inputs[count]))
        count++;
    return count;
}

typedef struct scoper {
    scope_map map;
    region *memory;
    bool *is_inner; /* By edge index: whether it comes from an argument or a capture. */
} scoper;

/* Either may be NULL, which gives the other. */
static graph_scope *common_scope(graph_scope *a, graph_scope *b) {
    while (a && b && a != b) {
        if (a->depth > b->depth)
            a = a->outer;
        else
            b = b->outer;
    }
    return a ? a : b;
}

static void read_in(const scoper *s, const edge *e, graph_scope *where) {
    if (e)
        s->map.of_edge[e->index] = common_scope(s->map.of_edge[e->index], where);
}

/* A handle has the answer of its entry's inputs, and an owner's results do not count. */
static bool reads_inner(const scoper *s, const node *n) {
    int own = node_own_inputs(n);
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && s->is_inner[n->inputs[i]->index] &&
            (i < own || handle_entry(n->inputs[i])))
            return true;
    return false;
}

static void mark_inner(const scoper *s, const graph *g) {
    FOR_EACH_NODE (n, g) {
        bool is_inner = reads_inner(s, n);
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                s->is_inner[n->outputs[i]->index] = is_inner || (n->subgraph && i > 0);
    }
}

static void place_entry(const scoper *s, const node *entry) {
    graph_scope *inner = s->map.of_edge[entry->outputs[0]->index];
    for (int i = 1; inner && i < entry->output_count; i++)
        s->map.of_edge[entry->outputs[i]->index] = inner;
    for (int i = 0; inner && i < entry->input_count; i++)
        read_in(s, entry->inputs[i], inner->outer);
}

static tn_status place_node(scoper *s, const node *n) {
    graph_scope *home = NULL;
    for (int i = 0; i < n->output_count; i++)
        home = common_scope(home, n->outputs[i] ? s->map.of_edge[n->outputs[i]->index] : NULL);
    if (!home && reads_inner(s, n))
        return TN_OK;
    home = home ? home : s->map.main;
    home->first = region_copy(s->memory, &(scoped_node){n, home->first}, 1, sizeof *home->first);
    if (!home->first)
        return TN_ERROR_MEMORY;
    home->node_count++;
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i])
            s->map.of_edge[n->outputs[i]->index] = home;
    graph_scope *where = home;
    for (int i = 0; i < n->input_count; i++) {
        if (handle_entry(n->inputs[i]))
            where = region_copy(s->memory, &(graph_scope){home, home->depth + 1, s->map.count++}, 1,
                                sizeof *where);
        if (!where)
            return TN_ERROR_MEMORY;
        read_in(s, n->inputs[i], where);
    }
    return TN_OK;
}

tn_status graph_find_scopes_hoisting(scope_map *out, region *memory, const graph *g,
                                     const bool *hoisted) {
    *out = (scope_map){region_alloc(memory, 1, sizeof *out->main), 1,
                       region_alloc(memory, g->edges.count, sizeof *out->of_edge)};
    scoper s = {*out, memory, region_alloc(memory, g->edges.count, sizeof *s.is_inner)};
    if (!out->main || !out->of_edge || !s.is_inner)
        return TN_ERROR_MEMORY;
    mark_inner(&s, g);
    for (size_t i = 0; hoisted && i < g->edges.count; i++)
        if (hoisted[i] && !s.is_inner[i] && !handle_entry(g->edges.items[i]))
            read_in(&s, g->edges.items[i], out->main);
    for (size_t i = 0; i < g->inputs.count; i++)
        read_in(&s, g->inputs.items[i], out->main);
    for (size_t i = 0; i < g->outputs.count; i++)
        read_in(&s, g->outputs.items[i], out->main);
    FOR_EACH_NODE_REVERSED (n, g) {
        if (n->subgraph)
            place_entry(&s, n);
        else
            TRY(place_node(&s, n));
    }
    out->count = s.map.count;
    return TN_OK;
}

tn_status graph_find_scopes(scope_map *out, region *memory, const graph *g) {
    return graph_find_scopes_hoisting(out, memory, g, NULL);
}
