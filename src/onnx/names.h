/* Shortens and restores the names in a packed file. Some exporters' names outweigh a small model's
 * pruned weights. */
#ifndef ONNX_NAMES_H
#define ONNX_NAMES_H

#include "graph/graph.h"

/* `g` is the exported clone of `original`. Its map of names is stale afterwards. */
tn_status names_shorten(graph *g, const graph *original);

/* Gives tensors and layers their names back, and takes that entry out of the metadata. */
tn_status names_restore(graph *g);

#endif
