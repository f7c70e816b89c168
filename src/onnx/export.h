/* The rewrites that turn a model's graph into its file's, in the order that they run. They work on
 * a clone that borrows the model's parameters and has copies of its enabled quantizers. */
#ifndef ONNX_EXPORT_H
#define ONNX_EXPORT_H

#include <thinnet/model.h>

#include "query/editor.h"

/* Gives NULL if the graph can be written as it is. */
tn_status onnx_export(graph **out, const graph *g, const tn_save_options *options);
/* The same, but it stops before export_pack(), whose nodes every opset has. */
tn_status onnx_export_unpacked(graph **out, const graph *g, const tn_save_options *options);

/* Rearranges the graph, without changing any result, into the shapes that runtimes turn into
 * integer kernels. */
tn_status export_arrange(graph *g);
/* Writes the dynamic quantizers, and the weights that only matrix layers and lookups read. */
tn_status export_layers(graph *g, const tn_save_options *options);
/* Spells the other quantizers out as Q/DQ pairs. Afterwards an edge has one only if it needs a
 * note. */
tn_status export_pairs(graph *g, const tn_save_options *options);
/* Replaces initializers by the nodes that rebuild them, wherever that is smaller. */
tn_status export_pack(graph *g);
/* Takes out the attributes that only repeat their defaults. */
void export_drop_defaults(graph *g);

#endif
