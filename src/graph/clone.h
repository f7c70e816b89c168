/* Copies one graph into another. */
#ifndef GRAPH_CLONE_H
#define GRAPH_CLONE_H

#include "graph/graph.h"

/* Appends the nodes of `from`. `twins` has, by the index of each of its edges, the edge of `to`
 * that stands for it. Where that is NULL it gets a copy, with no `parameter` or `quantizer`, whose
 * name may have a suffix. */
tn_status graph_append(graph *to, const graph *from, edge **twins);

#endif
