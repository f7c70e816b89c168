/* Finds where a graph turns what its layers compute into discrete choices: of rows, as a TopK or a
 * NonMaxSuppression does, or of a shape. The least change in the weights can make the tensors after
 * those longer or put them in another order. */
#ifndef QUERY_DECISIONS_H
#define QUERY_DECISIONS_H

#include "query/usage.h"

/* Whether the node multiplies the data by a weight, or looks it up in a table. */
bool node_is_layer(const node *n, const edge_usage *usage);

/* Sets `is_decision`, by edge index, for the results of such choices. It passes over the nodes that
 * make the edges of `is_left_out`. */
tn_status graph_find_decisions(bool *is_decision, const graph *g, const edge_usage *usage,
                               const bool *is_left_out);

/* The only batch size that suits the graph, or 0 if any does. That is the file's own if the data
 * decides any shape, and else 1 if it decides an output's. */
tn_status graph_sole_batch(size_t *out, const graph *g);

#endif
