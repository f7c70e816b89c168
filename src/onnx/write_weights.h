/* The parts that a quantized weight is written in: its integers, its scales and zero points, and
 * the arithmetic that makes floats of them. New tensors are named after the editor's stem. */
#ifndef ONNX_WRITE_WEIGHTS_H
#define ONNX_WRITE_WEIGHTS_H

#include "query/editor.h"
#include "query/grids.h"

/* A dense copy for mem_free(). */
float *initializer_values(editor *e, const edge *initializer);
/* The same for the integers that `q` makes of them. */
int32_t *initializer_codes(editor *e, const edge *initializer, const tn_quantizer *q);

/* The type that the integers are stored in. Packing does better by itself, and starts from bytes.
 */
tn_dtype narrow_storage(const tn_quantizer *q, bool packed);

/* As DequantizeLinear takes them. */
tn_shape shape_of_encodings(const tn_quantizer *q, const tn_shape *weight);

edge *write_codes(editor *e, const edge *x, const tn_quantizer *q, bool packed);
/* Whether they are written in float16: where that loses nothing and pays for a Cast. */
bool has_half_scales(const tn_quantizer *q);
edge *write_scales(editor *e, const tn_quantizer *q, const tn_shape *shape);
/* Gives them as float32. */
edge *widen_scales(editor *e, edge *scales);
/* NULL if they are all zero by the symmetry. */
edge *write_zero_points(editor *e, const tn_quantizer *q, const tn_shape *shape, bool packed);

/* The operands of (codes - zero_points) * scales. Each has a type that a Cast makes floats of, and
 * either broadcasts to the codes or has a number for each block. */
typedef struct weight_parts {
    edge *codes, *scales, *zero_points;
} weight_parts;

/* Spells that formula out with Cast, Sub and Mul, for a weight of that shape or for rows of it.
 * ONNX Runtime computes a DequantizeLinear in every run, but folds these when it loads the file. */
edge *write_product(editor *e, edge *output, weight_parts parts, const tn_quantizer *q,
                    const tn_shape *weight);

/* Gives `x` a note in the file's metadata, which tells the reader the bits and the symmetry. */
void write_note(editor *e, edge *x, const quantizer *q);

#endif
