/* Which tensors of a graph lie on a quantizer's grid. */
#ifndef QUERY_GRIDS_H
#define QUERY_GRIDS_H

#include "constrain/quantizer.h"
#include "query/layers.h"

/* What ONNX Runtime moves a QuantizeLinear up through, or looks past to find one. */
#define BEFORE_QUANTIZER                                                                           \
    "Cast Clip Dropout Identity MaxPool Relu Reshape Slice Squeeze Transpose Unsqueeze"

/* The edge that `e` takes its elements from through a node that keeps the grid, or NULL. */
const edge *kept_from(const edge *e);

/* The edge whose enabled quantizer last shaped the elements of `e`: `e` itself, or one above it
 * behind nodes that keep the grid. NULL if there is none, if its range is dynamic, or if `e` has
 * some rows of a table with several encodings. */
const edge *grid_source(const edge *e);
/* The same for what the producer of `e` gives, before any quantizer of `e` itself. */
const edge *grid_source_above(const edge *e);

/* Where `axis` of `source` lies in `e`, which comes from it through nodes that keep the grid; -1 if
 * that cannot be told, or it is no longer an axis of its own. */
int axis_below(const edge *source, int axis, const edge *e);

/* The type of 8 or 16 bits that holds a quantizer's integers. */
static inline tn_dtype plain_storage(const tn_quantizer *q) {
    bool is_signed = q->symmetry == TN_SYMMETRIC || q->symmetry == TN_SYMMETRIC_STRICT;
    return q->bits > 8 ? (is_signed ? TN_INT16 : TN_UINT16) : (is_signed ? TN_INT8 : TN_UINT8);
}

static inline bool node_is_integer_layer(const node *n) {
    return node_has_flag(n, OPERATOR_INTEGER_KERNEL) && node_is_product(n);
}

/* Those without a weight. Their kernels need all inputs and the output quantized. */
static inline bool node_has_integer_form(const node *n) {
    return node_has_flag(n, OPERATOR_INTEGER_KERNEL) && !node_is_product(n);
}

/* Whether runtimes take the node and the quantizers around it for one layer. They take its input 1
 * for the weight, whatever that is. */
static inline bool node_is_runtime_layer(const node *n) {
    return node_is_convolution(n) || node_is_integer_layer(n);
}

/* A layer that integers can compute: its input has one encoding, and its weights have one in all or
 * for each output channel. Its bias is then an int32, whose scale is the product of the two. */
typedef struct integer_layer {
    const node *node;
    const edge *input, *weight; /* The grid_source() of each. */
} integer_layer;

/* A MatMul or Gemm whose input 1 is a quantized matrix of at most 8 bits, as it is stored or behind
 * Transposes and copies. */
typedef struct matrix_layer {
    edge *weight;   /* The initializer. */
    int input_axis; /* The weight's axis that is summed over. */
} matrix_layer;

bool matrix_layer_of(matrix_layer *out, const node *n);

/* Whether the layer's encodings are one in all or for each output. */
static inline bool scales_outputs(const matrix_layer *l) {
    const tn_quantizer *q = &l->weight->quantizer->settings;
    return q->channels == 1 || (!q->block_size && q->axis != l->input_axis);
}

/* Whether the node reads its input 0 through a dynamic quantizer. */
static inline bool node_is_dynamic_layer(const node *n) {
    matrix_layer l;
    return edge_is_dynamic(node_input(n, 0)) && matrix_layer_of(&l, n) && scales_outputs(&l);
}

/* Whether the layer multiplies floats by a matrix of a form that ONNX Runtime's MatMulNBits takes.
 */
bool node_is_narrow_layer(const node *n);

/* Whether it gathers rows of a quantized matrix, none of whose blocks spans two of them. */
bool node_is_lookup(const node *n);

/* A smaller product is raised to this, so that no bias divided by it is infinite. */
#define FINEST_BIAS_SCALE 1e-30f
/* In steps: half of int32's range, which leaves the rest to the sum of products. */
#define LARGEST_BIAS 0x1p30

bool integer_layer_of(integer_layer *out, const node *n);

/* The input through which `n` adds the bias of an integer layer, or -1. `n` is the layer itself, or
 * an Add behind one that has no bias. The bias is an initializer. */
int integer_bias_input(integer_layer *out, const node *n);

#endif
