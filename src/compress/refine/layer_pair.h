/* Finds the pairs of layers that can be equalized: those with nothing between them that a positive
 * factor on a channel would upset. */
#ifndef COMPRESS_REFINE_LAYER_PAIR_H
#define COMPRESS_REFINE_LAYER_PAIR_H

#include "compress/refine/matrix.h"
#include "ops/layers/clamp.h"

typedef struct layer_pair {
    const weight_layer *from, *to;
    int64_t channels;
    int64_t run;     /* Input k of `to` comes from channel k / run % channels. */
    bool rectified;  /* There is a kink at zero. */
    float ceiling;   /* As 6 for ReLU6; else infinite. */
    bool sees_zeros; /* Of padding, which would not move with a bias. */
    /* By channel. */
    float *least, *most; /* What the data gave in the result of `from`; NULL without data. */
    float *factor;       /* `from` is to be divided by it, and `to` multiplied. */
} layer_pair;

/* The ReLU or Clip that alone reads the layer's result, or NO_CLAMP. */
clamp layer_activation(const graph_map *map, const weight_layer *l);

/* Fills all but the arrays; false if the layer leads to no other in this way. */
bool pair_find(const graph_map *map, const weight_layer *from, layer_pair *c);

static inline int64_t pair_channel(const layer_pair *c, int64_t input) {
    return input / c->run % c->channels;
}

/* Other data may go beyond what was seen. */
static inline float pair_margin(const layer_pair *c, int64_t channel) {
    return (c->most[channel] - c->least[channel]) / 2;
}

/* Fills `factor` for pairs in the graph's order, and so for chains of any length. */
tn_status balance_pairs(layer_pair *pairs, size_t count, region *memory);

#endif
