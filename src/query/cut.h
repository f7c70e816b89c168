/* Where to cut a graph in two, so that its front part can be run and judged.
 *
 * The back part has the nodes that cannot run, the decisions (decisions.h) that no layer follows,
 * and all that comes after either. The front part gives the tensors that enter those as further
 * outputs, and so it does for the decisions that stay in it. */
#ifndef QUERY_CUT_H
#define QUERY_CUT_H

#include "query/output_roles.h"

typedef struct graph_cut {
    /* By a node's place in the graph. */
    bool *is_behind;
    const char **reasons; /* Why the back part starts at it; else NULL. */
    /* By edge index: its role among the front's outputs, or 0. */
    char *roles;
    bool is_needed; /* Else the front part is the whole graph. */
    bool has_front_layers, has_back_layers;
} graph_cut;

/* `obstacles` has, by a node's place, why it cannot run, or NULL. Without `at_decisions` only those
 * count. The arrays lie in `memory`. */
tn_status graph_find_cut(graph_cut *out, region *memory, const graph *g,
                         const char *const *obstacles, bool at_decisions);

#endif
