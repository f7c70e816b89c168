/* Spells out the newest operators with older ones, which every method here knows and which more
 * versions of ONNX Runtime load. */
#ifndef ONNX_OPSET_EXPANSIONS_H
#define ONNX_OPSET_EXPANSIONS_H

#include "graph/graph.h"

/* For a sorted graph that was read at `opset`. A node that cannot be spelled out stays. */
tn_status opset_expand(graph *g, int opset);

#endif
