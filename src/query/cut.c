#include "query/cut.h"

#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/subgraph.h"
#include "query/decisions.h"

typedef struct tensor_note {
    bool follows_layer, leads_to_layer;
    bool leads_to_back_layer;
    bool is_read_in_front, is_read_behind;
    /* The nearest tensor from which this one is computed with no layer, and no other tensor that
     * follows one: its immediate dominator. These links form trees. */
    const edge *source;
    const edge *root;
    size_t depth;
    const edge *judged; /* Of a root: what is judged in place of its tree's tensors that cross. */
    bool is_judged_by_source;
} tensor_note;

typedef struct cutter {
    graph_cut *cut;
    const graph *graph;
    const edge_usage *usage;
    const node **nodes;
    size_t node_count;
    /* By edge index. */
    size_t *places; /* Of its producer. */
    bool *is_behind, *is_decision;
    tensor_note *notes;
} cutter;

static tensor_note *note_of(const cutter *c, const edge *e) {
    return &c->notes[e->index];
}

static bool owns_subgraphs(const node *n) {
    return node_own_inputs(n) < n->input_count;
}

static void put_behind(const cutter *c, size_t place) {
    const node *n = c->nodes[place];
    c->cut->is_behind[place] = true;
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i])
            c->is_behind[n->outputs[i]->index] = true;
}

/* Gives whether it has to be done again: a node takes its subgraphs along, which lie before it. */
static bool spread_behind_once(const cutter *c) {
    bool went_back = false;
    for (size_t place = 0; place < c->node_count; place++) {
        const node *n = c->nodes[place];
        bool is_behind = c->cut->reasons[place] || c->cut->is_behind[place];
        for (int i = 0; i < n->input_count; i++)
            is_behind |= n->inputs[i] && c->is_behind[n->inputs[i]->index];
        if (is_behind)
            put_behind(c, place);
        for (int i = 0; is_behind && i < n->input_count; i++)
            if (n->inputs[i] && handle_entry(n->inputs[i]) && !c->is_behind[n->inputs[i]->index]) {
                put_behind(c, c->places[n->inputs[i]->index]);
                went_back = true;
            }
    }
    return went_back;
}

static void spread_behind(const cutter *c) {
    while (spread_behind_once(c))
        continue;
}

static void trace_to_layers(const cutter *c) {
    for (size_t place = c->node_count; place-- > 0;) {
        const node *n = c->nodes[place];
        bool is_layer = node_is_layer(n, c->usage), is_behind = c->cut->is_behind[place];
        bool in_front = is_layer && !is_behind, behind = is_layer && is_behind;
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i]) {
                in_front |= note_of(c, n->outputs[i])->leads_to_layer;
                behind |= note_of(c, n->outputs[i])->leads_to_back_layer;
            }
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i]) {
                note_of(c, n->inputs[i])->leads_to_layer |= in_front;
                note_of(c, n->inputs[i])->leads_to_back_layer |= behind;
            }
    }
}

/* One in a subgraph may be taken many times or never, so it cannot be given from outside. */
static tn_status cut_at_decisions(const cutter *c, region *memory) {
    scope_map scopes;
    TRY(graph_find_scopes(&scopes, memory, c->graph));
    TRY(graph_find_decisions(c->is_decision, c->graph, c->usage, c->is_behind));
    trace_to_layers(c);
    for (size_t i = 0; i < c->graph->edges.count; i++) {
        bool is_inside = scopes.of_edge[i] && scopes.of_edge[i] != scopes.main;
        if (c->is_decision[i] && !c->is_behind[i] && (is_inside || !c->notes[i].leads_to_layer)) {
            c->cut->reasons[c->places[i]] =
                "it picks by value, so the least change moves its result";
            spread_behind(c);
        }
    }
    return TN_OK;
}

/* Of two tensors in one tree. */
static const edge *common_source(const cutter *c, const edge *a, const edge *b) {
    while (a != b)
        if (note_of(c, a)->depth > note_of(c, b)->depth)
            a = note_of(c, a)->source;
        else
            b = note_of(c, b)->source;
    return a;
}

static bool stays_in_front(const cutter *c, const node *n) {
    return node_is_layer(n, c->usage) || n->subgraph || owns_subgraphs(n);
}

static void trace_sources(const cutter *c, const node *n) {
    const edge *source = NULL;
    bool follows_layer = node_is_layer(n, c->usage), is_root = stays_in_front(c, n);
    for (int i = 0; i < n->input_count; i++) {
        const edge *e = n->inputs[i];
        if (!node_reads_values(n, i) || !note_of(c, e)->follows_layer)
            continue;
        follows_layer = true;
        is_root |= source && note_of(c, source)->root != note_of(c, e)->root;
        source = is_root ? NULL : source ? common_source(c, source, e) : e;
    }
    for (int i = 0; follows_layer && i < n->output_count; i++) {
        tensor_note *note = n->outputs[i] ? note_of(c, n->outputs[i]) : &(tensor_note){0};
        note->follows_layer = true;
        note->source = source;
        note->root = source ? note_of(c, source)->root : n->outputs[i];
        note->depth = source ? note_of(c, source)->depth + 1 : 0;
    }
}

static bool is_float(const cutter *c, const edge *e) {
    return dtype_is_float(c->usage[e->index].file_dtype);
}

/* A detector's boxes and scores are better judged as the one tensor that both were sliced from. */
static void judge_by_source(const cutter *c, const edge *crossing) {
    if (c->is_behind[crossing->index] || !note_of(c, crossing)->follows_layer)
        return;
    tensor_note *root = note_of(c, note_of(c, crossing)->root);
    const edge *judged = root->judged ? common_source(c, root->judged, crossing) : crossing;
    while (!is_float(c, judged) && note_of(c, judged)->source)
        judged = note_of(c, judged)->source;
    root->judged = judged;
}

static void choose_judged(const cutter *c) {
    for (size_t place = 0; place < c->node_count; place++)
        if (!c->cut->is_behind[place])
            trace_sources(c, c->nodes[place]);
    for (size_t place = 0; place < c->node_count; place++)
        for (int i = 0; c->cut->is_behind[place] && i < c->nodes[place]->input_count; i++)
            if (c->nodes[place]->inputs[i])
                judge_by_source(c, c->nodes[place]->inputs[i]);
    FOR_EACH_NODE (n, c->graph)
        for (int i = 0; i < n->output_count; i++) {
            tensor_note *note = n->outputs[i] ? note_of(c, n->outputs[i]) : NULL;
            if (note && note->source)
                note->is_judged_by_source = note_of(c, note->root)->judged == note->source ||
                                            note_of(c, note->source)->is_judged_by_source;
        }
}

/* Whether only the back part needs the node, and nothing would be learned by running it. */
static bool can_follow(const cutter *c, const node *n) {
    if (stays_in_front(c, n) ||
        (node_has_flag(n, OPERATOR_READS_SHAPE) && note_of(c, n->inputs[0])->follows_layer))
        return false;
    bool is_read_behind = false;
    for (int i = 0; i < n->output_count; i++) {
        const tensor_note *note = n->outputs[i] ? note_of(c, n->outputs[i]) : NULL;
        if (note && (note->is_read_in_front || (note->follows_layer && !note->is_judged_by_source)))
            return false;
        is_read_behind |= note && note->is_read_behind;
    }
    return is_read_behind;
}

static void move_followers_behind(const cutter *c) {
    for (size_t i = 0; i < c->graph->outputs.count; i++)
        note_of(c, c->graph->outputs.items[i])->is_read_in_front = true;
    for (size_t place = c->node_count; place-- > 0;) {
        const node *n = c->nodes[place];
        if (!c->cut->is_behind[place] && can_follow(c, n))
            put_behind(c, place);
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i]) {
                note_of(c, n->inputs[i])->is_read_behind |= c->cut->is_behind[place];
                note_of(c, n->inputs[i])->is_read_in_front |= !c->cut->is_behind[place];
            }
    }
}

static void add_decision(const cutter *c, const edge *decision) {
    const node *n = c->nodes[c->places[decision->index]];
    c->cut->roles[decision->index] = OUTPUT_DECISION;
    for (int i = 0; i < n->input_count; i++) {
        const edge *e = n->inputs[i];
        if (e && note_of(c, e)->follows_layer && is_float(c, e))
            c->cut->roles[e->index] = OUTPUT_INNER;
    }
}

static void give_roles(const cutter *c) {
    const graph *g = c->graph;
    char *roles = c->cut->roles;
    for (size_t i = 0; i < g->edges.count; i++)
        if (c->notes[i].is_read_behind && g->edges.items[i]->producer && !c->is_behind[i])
            roles[i] = OUTPUT_PASSING;
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *judged = c->notes[i].judged;
        if (judged)
            roles[judged->index] =
                note_of(c, judged)->leads_to_back_layer || note_of(c, judged)->leads_to_layer
                    ? OUTPUT_INNER
                    : OUTPUT_FINAL;
    }
    for (size_t i = 0; i < g->edges.count; i++)
        if (c->is_decision[i] && !c->is_behind[i])
            add_decision(c, g->edges.items[i]);
    for (size_t i = 0; i < g->outputs.count; i++) {
        const edge *e = g->outputs.items[i];
        if (!c->is_behind[e->index] && roles[e->index] != OUTPUT_DECISION)
            roles[e->index] = e->obstacle && !e->producer ? 0 : OUTPUT_OWN;
    }
}

static void conclude(const cutter *c) {
    graph_cut *cut = c->cut;
    for (size_t place = 0; place < c->node_count; place++) {
        bool is_layer = node_is_layer(c->nodes[place], c->usage);
        cut->is_needed |= cut->is_behind[place];
        cut->has_back_layers |= is_layer && cut->is_behind[place];
        cut->has_front_layers |= is_layer && !cut->is_behind[place];
    }
    for (size_t i = 0; i < c->graph->edges.count; i++)
        cut->is_needed |= cut->roles[i] == OUTPUT_DECISION;
}

static tn_status list_nodes(cutter *c, region *memory) {
    graph_cut *cut = c->cut;
    size_t edges = c->graph->edges.count, place = 0;
    FOR_EACH_NODE (n, c->graph)
        c->node_count++;
    if (!(c->nodes = region_alloc(memory, c->node_count, sizeof *c->nodes)) ||
        !(cut->is_behind = region_alloc(memory, c->node_count, sizeof *cut->is_behind)) ||
        !(cut->roles = region_alloc(memory, edges, sizeof *cut->roles)) ||
        !(c->places = region_alloc(memory, edges, sizeof *c->places)) ||
        !(c->is_behind = region_alloc(memory, edges, sizeof *c->is_behind)) ||
        !(c->is_decision = region_alloc(memory, edges, sizeof *c->is_decision)) ||
        !(c->notes = region_alloc(memory, edges, sizeof *c->notes)))
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, c->graph) {
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                c->places[n->outputs[i]->index] = place;
        c->nodes[place++] = n;
    }
    return TN_OK;
}

static tn_status find_cut(cutter *c, region *memory, const char *const *obstacles,
                          bool at_decisions) {
    TRY(list_nodes(c, memory));
    if (!(c->cut->reasons = region_copy(memory, obstacles, c->node_count, sizeof *obstacles)))
        return TN_ERROR_MEMORY;
    spread_behind(c);
    TRY(at_decisions ? cut_at_decisions(c, memory) : TN_OK);
    memset(c->notes, 0, c->graph->edges.count * sizeof *c->notes);
    trace_to_layers(c);
    choose_judged(c);
    move_followers_behind(c);
    give_roles(c);
    conclude(c);
    return TN_OK;
}

tn_status graph_find_cut(graph_cut *out, region *memory, const graph *g,
                         const char *const *obstacles, bool at_decisions) {
    *out = (graph_cut){0};
    edge_usage *usage = graph_usage(g);
    tn_status status = usage ? find_cut(&(cutter){out, g, usage}, memory, obstacles, at_decisions)
                             : TN_ERROR_MEMORY;
    mem_free(usage);
    return status;
}
