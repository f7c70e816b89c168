/* A layer's tail: the scales and shifts for each channel behind it, such as a batch norm, that
 * could be folded into its weight and bias. */
#ifndef COMPRESS_QUANTIZE_TAIL_H
#define COMPRESS_QUANTIZE_TAIL_H

#include "model/graph_map.h"

/* It may lead through Transposes and copies. */
typedef struct layer_tail {
    weight_layer layer;
    edge *end;   /* The layer's product if there is no tail. */
    bool scales; /* The layer's alpha counts too. */
} layer_tail;

/* As map_layer(), but only where runtimes take it for a layer with that weight. */
bool map_runtime_layer(weight_layer *out, const graph_map *map, const node *n);

/* False unless that holds. */
bool tail_find(layer_tail *out, const graph_map *map, const node *n);

/* The node's output, or the end of its tail where that is a batch norm waiting to be folded. */
edge *layer_result(const graph_map *map, node *n);

/* The tensor behind any Relu and Clip that alone read `e`, which integer kernels apply for free. */
edge *skip_clamps(const graph_map *map, edge *e);

/* The tensor that has the values of `e` next, behind a Clip or a node that keeps the grid and that
 * alone reads it; else NULL. */
edge *passed_on(const graph_map *map, const edge *e);

/* Conv cannot give floats. Gemm and MatMul can, unless a runtime takes the next node for a part of
 * the layer: a clamp, or an Add behind a product of two matrices. */
bool layer_needs_integer_result(const graph_map *map, node *n);

/* AVX2 adds two products of uint8 and int8 in 16 bits, which holds 2 * 255 * 63. */
enum {
    BYTE = 8,
    NARROW_WEIGHT = 63
};

/* Whether its integer kernel needs narrow weights. Depthwise ones widen before they multiply. */
bool layer_adds_pairs(const graph_map *map, node *n);

#endif
