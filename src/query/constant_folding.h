/* Constant folding on a graph: nodes whose inputs are all stored become stored tensors. */
#ifndef QUERY_CONSTANT_FOLDING_H
#define QUERY_CONSTANT_FOLDING_H

#include "graph/graph.h"

/* Makes an initializer of each edge that is `wanted`, by index, if its producer has only constant
 * inputs by then. `growth` is as for program_limit_work(). */
tn_status graph_fold(graph *g, const bool *wanted, double growth);

#endif
