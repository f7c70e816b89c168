/* Layers with a weight, and the arithmetic behind them that could be folded in. */
#ifndef COMPRESS_QUANTIZE_LAYER_H
#define COMPRESS_QUANTIZE_LAYER_H

#include "compress/quantize/map.h"

typedef struct layer {
    node *node;
    edge *weight;    /* Input 1, which need not be an initializer. */
    size_t channels; /* Of the output. */
    int weight_axis; /* Along which they lie; in a ConvTranspose, those of one group. */
    size_t groups;
    /* The tail: per-channel scales and shifts, perhaps among Transposes and copies. */
    edge *tail_end;   /* The layer's own output if there is none. */
    bool tail_scales; /* A Gemm's alpha counts too. */
} layer;

/* False unless the node applies a constant float kernel or matrix to the data. */
bool layer_find(layer *out, const graph_map *map, node *n);

/* Whether one axis of the weight has all the output channels. */
static inline bool layer_has_channel_axis(const layer *l) {
    return l->groups == 1 || node_is(l->node, "Conv");
}

static inline bool layer_is_depthwise(const layer *l, const graph_map *map) {
    return l->groups > 1 && map_shape(map, l->weight)->dims[1] == 1;
}

/* The node's output, or the end of its tail where that is a batch norm waiting to be folded. */
edge *layer_result(const graph_map *map, node *n);

/* The tensor behind any Relu and Clip that alone read `e`, which integer kernels apply for free. */
edge *skip_clamps(const graph_map *map, edge *e);

/* Conv cannot give floats. Gemm and MatMul can, unless a runtime takes the next node for a part of
 * the layer: a clamp, or an Add behind a product of two matrices. */
bool layer_needs_integer_result(const graph_map *map, node *n);

/* Whether its integer kernel needs narrow weights. Depthwise ones widen before they multiply. */
bool layer_adds_pairs(const graph_map *map, node *n);

#endif
