/* thinnet has no sequences of tensors. Exporters make most of them only to take them apart again,
 * as for chunk(), unbind() and stack(), and those are read as slices and joins. */
#ifndef ONNX_READ_SEQUENCES_H
#define ONNX_READ_SEQUENCES_H

#include "graph/graph.h"

/* For a sorted graph at GRAPH_OPSET. Other uses of sequences stay as they are. */
tn_status read_sequences(graph *g);

#endif
