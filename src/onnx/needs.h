/* What a runtime must have for the file that a graph is written as. docs/formats.md has the table.
 */
#ifndef ONNX_NEEDS_H
#define ONNX_NEEDS_H

#include <thinnet/model.h>

#include "graph/graph.h"

typedef struct runtime_needs {
    int opset;
    /* The N of ONNX Runtime 1.N: from which on it loads the file, and has kernels for its forms. */
    int loads_from, fast_from;
} runtime_needs;

tn_status onnx_runtime_needs(runtime_needs *out, const graph *g, const tn_save_options *options);

#endif
