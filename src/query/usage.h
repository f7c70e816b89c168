/* Finds what each tensor of a graph is for: whether it depends on the data, and which nodes read it
 * in what role. */
#ifndef QUERY_USAGE_H
#define QUERY_USAGE_H

#include "ops/operator.h"
#include "query/facts.h"

/* Both directions look through nodes that only rearrange. */
typedef struct edge_usage {
    const edge *origin; /* Where its elements come from; perhaps itself. */
    bool from_data;     /* Depends on the values of the graph's inputs. */
    bool varies;        /* Depends on their values or on their shapes. */
    bool rank_may_vary; /* It comes through an If, as PyTorch's squeeze of an open size does. */
    bool used;          /* Its values, and not only its shape or type, bear on something. */
    /* Of the use that matters most, and the earliest of those. NULL if it is only an output. */
    const node *consumer;
    int input;
    input_role role;
    /* The rest do not look through any node. Being an output counts as a use and as a reader. */
    bool is_output;
    size_t uses;         /* As a node's input, if only for its shape or type. */
    size_t readers;      /* Of its values. */
    node *reader;        /* The last of them that is a node. */
    tn_dtype file_dtype; /* As graph_file_dtypes() has it. */
    /* Where it lies among the layers; false until graph_mark_places(). */
    bool after_layer, before_layer;
} edge_usage;

/* An array by edge index for mem_free(), or NULL if memory runs out. */
edge_usage *graph_usage(const graph *g);

/* The node that alone reads the edge's values, and only once; else NULL. */
static inline node *sole_reader(const edge_usage *usage, const edge *e) {
    const edge_usage *use = &usage[e->index];
    return use->readers == 1 && use->reader && node_first_output(use->reader) ? use->reader : NULL;
}

/* Whether the node reads that input's values, and not only its shape or type. */
bool node_reads_values(const node *n, int input);

/* `is_layer` says which nodes count as layers. */
void graph_mark_places(const graph *g, edge_usage *usage,
                       bool (*is_layer)(const node *n, const edge_usage *usage));

/* The weight or embedding that the node reads, or NULL. */
const struct parameter *node_weight(const node *n, const edge_usage *usage);

/* An operator that thinnet does not have takes only settings. */
input_role node_input_role(const node *n, int input);

static inline bool node_is_arithmetic(const node *n) {
    return node_is_any(n, "Add Sub Mul Div") && n->input_count == 2 && n->inputs[0] && n->inputs[1];
}

/* y = scale * x + shift */
typedef struct linear_step {
    double scale, shift;
} linear_step;

/* What a node of arithmetic does to its input `side`, if the other is `number`. It must not divide
 * by that input. */
linear_step arithmetic_step(const node *n, int side, double number);

#endif
