/* Reading and writing a node's attributes. */
#ifndef GRAPH_ATTRIBUTE_H
#define GRAPH_ATTRIBUTE_H

#include "graph/graph.h"

/* NULL if the node has none of that name and kind. */
const attribute *node_attribute(const node *n, const char *name, attribute_kind kind);
int64_t node_int(const node *n, const char *name, int64_t fallback);
float node_float(const node *n, const char *name, float fallback);
const char *node_text(const node *n, const char *name, const char *fallback);

/* Each copies its arguments, and replaces any attribute of that name. */
tn_status node_set_attribute(graph *g, node *n, const attribute *source);
tn_status node_set_int(graph *g, node *n, const char *name, int64_t number);
tn_status node_set_ints(graph *g, node *n, const char *name, const int64_t *numbers, size_t count);
tn_status node_set_float(graph *g, node *n, const char *name, float number);
tn_status node_set_text(graph *g, node *n, const char *name, const char *text);
void node_remove_attribute(node *n, const char *name);

/* Whether the edge is a Constant's output or an initializer that is not a parameter. */
bool edge_constant(const edge *e, tn_tensor *contents);

#endif
