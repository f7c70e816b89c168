/* Reads an ONNX file into a graph, and writes a graph as one. */
#ifndef ONNX_ONNX_H
#define ONNX_ONNX_H

#include <thinnet/model.h>

#include "graph/graph.h"

#define PRODUCER "thinnet"

/* The graph comes sorted, at GRAPH_OPSET, and rid of exporters' habits, unpacked, and with
 * quantizers for its Q/DQ pairs. Messages start with the path. */
tn_status onnx_read(graph **out, const char *path);
/* The same from a file's bytes, which cannot have external data. Messages start with `label`. */
tn_status onnx_read_memory(graph **out, const void *bytes, size_t length, const char *label);

/* `extra` is written after the graph's own metadata, unless its text is NULL. With no `path`,
 * nothing is written, and `bytes` gets the size that a single file would have. */
tn_status onnx_write(const graph *g, const char *path, metadata_entry extra,
                     const tn_save_options *options, uint64_t *bytes);
/* The bytes of a single file, for mem_free(). */
tn_status onnx_write_memory(uint8_t **bytes, size_t *length, const graph *g, metadata_entry extra,
                            const tn_save_options *options);

#endif
