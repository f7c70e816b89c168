/* What each tensor of a graph is for. */
#ifndef QUERY_USAGE_H
#define QUERY_USAGE_H

#include "ops/operator.h"
#include "query/facts.h"

/* Both directions look through nodes that only rearrange. */
typedef struct edge_usage {
    const edge *origin; /* Where its elements come from; perhaps itself. */
    bool from_data;     /* Depends on the values of the graph's inputs. */
    bool used;          /* Its values, and not only its shape or type, bear on something. */
    /* Of the use that matters most, and the earliest of those. NULL if it is only an output. */
    const node *consumer;
    int input;
    input_role role;
} edge_usage;

/* An array by edge index for mem_free(), or NULL if memory runs out. */
edge_usage *graph_usage(const graph *g);

/* The weight or embedding that the node reads, or NULL. */
const struct parameter *node_weight(const node *n, const edge_usage *usage);

/* An operator that thinnet does not have takes only settings. */
input_role node_input_role(const node *n, int input);

static inline bool node_is_arithmetic(const node *n) {
    return node_is_any(n, "Add Sub Mul Div") && n->input_count == 2 && n->inputs[0] && n->inputs[1];
}

#endif
