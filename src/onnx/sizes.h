/* What a weight costs once it is written, in closed form: its bytes in the file, and the memory
 * that ONNX Runtime takes to unpack it. */
#ifndef ONNX_SIZES_H
#define ONNX_SIZES_H

#include "graph/graph.h"

typedef struct weight_size {
    size_t count, survivors; /* Packing also leaves out the integers that were rounded to zero. */
    int bits;      /* 32 for floats. For a clustered weight in a packed file, those of a code. */
    size_t scales; /* 0 for floats. */
    bool has_half_scales, has_zero_points;
} weight_size;

/* Of an initializer with its mask and quantizer as they are. */
weight_size weight_size_of(const edge *initializer);

/* Within a few percent for a large weight whose survivors lie anywhere. Its nodes are not counted.
 */
double weight_file_bytes(const weight_size *w, bool packed);

/* False where the writer leaves a weight as it is even in a packed file. */
bool gains_by_packing(const edge *initializer);

/* About the most that ONNX Runtime adds to its peak memory while it loads the weight packed. */
double weight_unpacking_bytes(const weight_size *w);
/* How much of that a model can afford in all, so that the peak stays within twice that of loading a
 * float original of so many bytes. `plain_bytes` are those of the model's file if it is not packed.
 */
double unpacking_allowance(double original_bytes, double plain_bytes);

/* Whether the graph's weights, as they are, stay within that. */
bool packing_is_affordable(const graph *g, double original_bytes);

#endif
