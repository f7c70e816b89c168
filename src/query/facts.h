/* Small questions about nodes and tensors that need no shapes: operators, types and uses. */
#ifndef QUERY_FACTS_H
#define QUERY_FACTS_H

#include <string.h>

#include "graph/attribute.h"

static inline bool node_is(const node *n, const char *op_type) {
    return n && !*n->domain && strcmp(n->op_type, op_type) == 0;
}

/* `op_types` has a space between names. */
bool node_is_any(const node *n, const char *op_types);

/* NULL if it is left out or past the end. */
static inline edge *node_input(const node *n, int position) {
    return position < n->input_count ? n->inputs[position] : NULL;
}

static inline edge *node_first_output(const node *n) {
    return n->output_count ? n->outputs[0] : NULL;
}

/* The number of axes that are longer than 1. */
int long_axes(const tn_shape *shape);

static inline tn_dtype edge_file_dtype(const edge *e) {
    return e->stored_dtype ? e->stored_dtype : e->dtype;
}

/* Sets `dtype` and `stored_dtype` from the type in the file. */
void edge_set_file_dtype(edge *e, tn_dtype dtype);
/* Makes the edge an initializer with a copy of the tensor, whose type is the one in the file. */
tn_status edge_set_contents(edge *e, const tn_tensor *tensor);

/* An initializer's elements as the file holds them; a copy in `memory` only if they differ. A
 * masked parameter's pruned elements are +0, and any survivor that is zero is -0. NULL if memory
 * runs out. */
const void *edge_file_contents(region *memory, const edge *e);
size_t edge_file_bytes(const edge *e);

/* The file's opset if a node of ONNX's own domain cannot run, else 0. No older one is known to have
 * that operator with its attributes and types. */
int opset_of_unknown_nodes(const graph *g);

bool graph_has_output(const graph *g, const edge *e);
/* The producer of `old` gives `with` instead. */
void node_replace_output(edge *old, edge *with);
/* `replacements` goes by edge index, and is NULL for an edge that stays. */
void node_replace_inputs(node *n, edge *const *replacements);
/* Removes the nodes that lead to no output. */
tn_status graph_remove_dead_nodes(graph *g);
/* After a rewrite: removes the nodes, and frees the data, that were used before it and are no
 * longer. `used_before` is what graph_count_uses() gave for the `edge_count` edges of then. */
tn_status graph_sweep(graph *g, const size_t *used_before, size_t edge_count);

/* The file's type of an output that the node has, from `dtypes` by edge index for its inputs.
 * TN_UNDEFINED if it is not known. */
tn_dtype node_output_dtype(const node *n, int position, const tn_dtype *dtypes);

/* Both give an array by edge index for mem_free(), or NULL if memory runs out. */

/* How often each edge is a node's input or the graph's output. */
size_t *graph_count_uses(const graph *g);
/* The types as the file has them, where float16 is still float16. */
tn_dtype *graph_file_dtypes(const graph *g);

#endif
