/* Sorts the nodes of a graph topologically, by depth-first search. */
#include "base/error.h"
#include "base/memory.h"
#include "graph/graph.h"

typedef enum progress {
    UNSEEN,
    WAITING, /* Its producer is on the stack. */
    PLACED
} progress;

typedef struct visit {
    node *node;
    int next_input;
} visit;

typedef struct sorter {
    uint8_t *edges; /* The progress of each. */
    visit *stack;
    node **order;
    size_t placed;
} sorter;

static void mark_outputs(sorter *s, const node *n, progress state) {
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i])
            s->edges[n->outputs[i]->index] = state;
}

static bool is_placed(const sorter *s, const node *n) {
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i])
            return s->edges[n->outputs[i]->index] == PLACED;
    return false;
}

/* Depth first, on a stack of our own: a chain of nodes can be longer than the call stack. */
static tn_status place(sorter *s, node *root) {
    size_t depth = 0;
    s->stack[depth++] = (visit){root, 0};
    mark_outputs(s, root, WAITING);
    while (depth) {
        visit *top = &s->stack[depth - 1];
        if (top->next_input == top->node->input_count) {
            mark_outputs(s, top->node, PLACED);
            s->order[s->placed++] = top->node;
            depth--;
            continue;
        }
        const edge *e = top->node->inputs[top->next_input++];
        if (!e || !e->producer || s->edges[e->index] == PLACED)
            continue;
        if (s->edges[e->index] == WAITING)
            return FAIL(TN_ERROR_FORMAT, "the graph has a cycle: \"%s\" depends on itself",
                        e->name);
        s->stack[depth++] = (visit){e->producer, 0};
        mark_outputs(s, e->producer, WAITING);
    }
    return TN_OK;
}

static tn_status sort_with(sorter *s, graph *g) {
    FOR_EACH_NODE (n, g)
        if (!is_placed(s, n))
            TRY(place(s, n));
    g->first = g->last = NULL;
    for (size_t i = 0; i < s->placed; i++) {
        node *n = s->order[i];
        n->previous = g->last;
        n->next = NULL;
        *(g->last ? &g->last->next : &g->first) = n;
        g->last = n;
    }
    return TN_OK;
}

tn_status graph_sort(graph *g) {
    size_t count = 0;
    FOR_EACH_NODE (n, g)
        count++;
    sorter s = {.edges = mem_alloc(g->edges.count, sizeof *s.edges),
                .stack = mem_alloc(count, sizeof *s.stack),
                .order = mem_alloc(count, sizeof *s.order)};
    tn_status status = s.edges && s.stack && s.order ? sort_with(&s, g) : TN_ERROR_MEMORY;
    mem_free(s.edges);
    mem_free(s.stack);
    mem_free(s.order);
    return status;
}
