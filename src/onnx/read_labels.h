/* The ends of scikit-learn's classifiers, whose types thinnet has no tensors for. A ZipMap gives
 * the matrix of its scores, and a label that is a string its index. The file's own types and
 * strings are written back. */
#ifndef ONNX_READ_LABELS_H
#define ONNX_READ_LABELS_H

#include "onnx/reader.h"

/* Lifts the obstacles of such outputs before nodes are blamed for them, and names the classes. */
tn_status read_labels(graph *g, const Onnx__GraphProto *source);

#endif
