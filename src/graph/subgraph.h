/* Subgraphs: the branches of an If, the body of a Loop or a Scan, or any other graph that a node,
 * their owner, has for an attribute.
 *
 * Their nodes lie in the graph's one list, so that layers, quantizers and edits see ordinary nodes.
 * Two nodes fence each subgraph in, and as no rewrite knows either, none moves work past them:
 *
 *   entry: (the owner's own inputs, outer tensors...) -> (handle, arguments..., captures...)
 *   owner: (its own inputs, then for each subgraph: handle, results...) -> its outputs
 *
 * A capture is an outer tensor as it is seen inside. Initializers, and what is computed from them
 * alone, are read directly and need none. The handle only ties the two nodes together.
 *
 * No node says which subgraph it is in. That follows from what reads it: see graph_find_scopes().
 */
#ifndef GRAPH_SUBGRAPH_H
#define GRAPH_SUBGRAPH_H

#include "graph/graph.h"

enum {
    MOST_SUBGRAPH_DEPTH = 16
};

#define ENTRY_OP_TYPE "Subgraph"
/* The owners that thinnet runs, for node_is_any(). */
#define FLOW_OP_TYPES "If Loop Scan"

typedef struct subgraph {
    const char *name;
    int argument_count, result_count;
    /* The arguments and then the results, as the file declares them. They are not of the graph. */
    edge *ports;
} subgraph;

/* Where the handle of the node's graph attribute is among its inputs; -1 if it has no such one. */
int node_subgraph(const node *n, const char *name);
/* How many inputs the node has in its file. */
int node_own_inputs(const node *n);

/* The entry that a handle comes from; NULL for any other edge. */
static inline const node *handle_entry(const edge *e) {
    const node *n = e ? e->producer : NULL;
    return n && n->subgraph && n->outputs[0] == e ? n : NULL;
}

static inline int entry_first_capture(const node *entry) {
    return 1 + entry->subgraph->argument_count;
}

/* The input of an entry that its output number `capture` stands for. */
static inline int entry_captured_input(const node *entry, int capture) {
    return entry->input_count - entry->output_count + capture;
}

typedef struct scoped_node {
    const node *node;
    struct scoped_node *next;
} scoped_node;

/* The main graph, or one subgraph. */
typedef struct graph_scope {
    struct graph_scope *outer; /* NULL for the main graph. */
    int depth;
    size_t index;       /* Below the map's `count`. */
    scoped_node *first; /* Producers come before their consumers. Entries are left out. */
    size_t node_count;
} graph_scope;

typedef struct scope_map {
    graph_scope *main;
    size_t count;
    /* By edge index: where it is defined, which for a handle is its subgraph. NULL if nowhere. */
    graph_scope **of_edge;
} scope_map;

/* Puts each node and initializer in the innermost scope that holds all its readers. A node of a
 * subgraph that leads to no result gets none. */
tn_status graph_find_scopes(scope_map *out, region *memory, const graph *g);
/* The same, but the edges that `hoisted` marks by index go to the main graph, unless they depend on
 * an argument or a capture. */
tn_status graph_find_scopes_hoisting(scope_map *out, region *memory, const graph *g,
                                     const bool *hoisted);

#endif
