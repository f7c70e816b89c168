/* If, Loop and Scan. Their subgraphs are nodes of the graph, which only plan/lower_flow.c can
 * lower, so these descriptors say no more than that the operators are known. */
#include <limits.h>

#include "graph/subgraph.h"
#include "ops/operator.h"

/* Reached only where a node is lowered alone, as to fold it. */
static void lower_without_graph(builder *b, lowering *op) {
    (void)b;
    (void)op;
}

const op_def op_subgraph_entry = {
    .name = ENTRY_OP_TYPE, .most_inputs = INT_MAX, .lower = lower_without_graph};

const op_def op_if = {
    .name = "If",
    .fewest_inputs = 1,
    .most_inputs = INT_MAX,
    .lower = lower_without_graph,
    .limits = "tensors only",
};

const op_def op_loop = {
    .name = "Loop",
    .most_inputs = INT_MAX,
    .lower = lower_without_graph,
    .limits = "tensors only; at most 4,096 trips",
};

const op_def op_scan = {
    .name = "Scan",
    .fewest_inputs = 1,
    .most_inputs = INT_MAX,
    .lower = lower_without_graph,
    .limits = "from opset 9; at most 4,096 steps",
};
