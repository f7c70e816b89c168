/* What a graph shows of its tensors' shapes before it has inputs. Some fused operators mean one
 * thing or another by the rank of an operand. */
#ifndef ONNX_FUSED_PARTIAL_SHAPES_H
#define ONNX_FUSED_PARTIAL_SHAPES_H

#include "graph/graph.h"

typedef struct partial_shape {
    int rank;      /* -1 if it is not known. */
    int64_t width; /* The last size, which is 1 for a scalar; or -1. */
    edge *rows;    /* The earliest tensor known to have the same sizes but for the last. */
} partial_shape;

/* What the file declares for the edge. */
partial_shape declared_shape(edge *e);

/* Of an output of `n`. `known` goes by edge index, and has the node's inputs. */
partial_shape infer_partial_shape(const node *n, int position, const partial_shape *known);

#endif
