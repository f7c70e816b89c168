/* Reads ONNX Runtime's fused and quantized operators as the standard graphs that they stand for. A
 * variant that has no such graph here stays as it is, with an `unsupported_reason`. */
#ifndef ONNX_FUSED_FUSED_H
#define ONNX_FUSED_FUSED_H

#include "graph/graph.h"

/* Quantized operators become Q/DQ pairs and MatMulInteger, which the later readers take. */
tn_status expand_fused(graph *g);

/* For the MatMulInteger and ConvInteger nodes that read_layers() has left. */
tn_status expand_integer_products(graph *g);

#endif
