/* Upgrades the nodes of older opsets for which a row of the table in opset.c is not enough. */
#ifndef ONNX_OPSET_REWRITES_H
#define ONNX_OPSET_REWRITES_H

#include "graph/graph.h"

/* The arrays cover the edges that the file itself has. */
typedef struct upgrade {
    graph *graph;
    const tn_dtype *dtypes;
    const size_t *uses;
} upgrade;

/* Adds an initializer, named after the node and `what`. The tensor's type is that in the file. */
tn_status add_operand(edge **out, graph *g, const node *n, const char *what,
                      const tn_tensor *tensor);

tn_status rewrite_spatial_batch_norm(const upgrade *u, node *n);
tn_status rewrite_training_batch_norm(const upgrade *u, node *n);
tn_status rewrite_dft(const upgrade *u, node *n);
tn_status rewrite_erfc(const upgrade *u, node *n);
tn_status rewrite_mode_name(const upgrade *u, node *n);
tn_status rewrite_group_norm(const upgrade *u, node *n);
tn_status rewrite_asymmetric_resize(const upgrade *u, node *n);
tn_status rewrite_empty_resize_operands(const upgrade *u, node *n);
tn_status rewrite_roi_align(const upgrade *u, node *n);
tn_status rewrite_flattening_softmax(const upgrade *u, node *n);

#endif
