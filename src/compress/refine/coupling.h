/* Two layers with nothing between them that a positive factor on a channel would upset. */
#ifndef COMPRESS_REFINE_COUPLING_H
#define COMPRESS_REFINE_COUPLING_H

#include "compress/refine/matrix.h"
#include "ops/layers/clamp.h"

typedef struct coupling {
    const weight_layer *from, *to;
    int64_t channels;
    int64_t run;     /* Input k of `to` comes from channel k / run % channels. */
    bool rectified;  /* There is a kink at zero. */
    float ceiling;   /* As 6 for ReLU6; else infinite. */
    bool sees_zeros; /* Of padding, which would not move with a bias. */
    /* By channel. */
    float *least, *most; /* What the data gave in the result of `from`; NULL without data. */
    float *factor;       /* `from` is to be divided by it, and `to` multiplied. */
} coupling;

/* The ReLU or Clip that alone reads the layer's result, or NO_CLAMP. */
clamp layer_activation(const graph_map *map, const weight_layer *l);

/* Fills all but the arrays; false if the layer leads to no other in this way. */
bool coupling_find(const graph_map *map, const weight_layer *from, coupling *c);

static inline int64_t coupling_channel(const coupling *c, int64_t input) {
    return input / c->run % c->channels;
}

/* Other data may go beyond what was seen. */
static inline float coupling_margin(const coupling *c, int64_t channel) {
    return (c->most[channel] - c->least[channel]) / 2;
}

/* Fills `factor` for couplings in the graph's order, and so for chains of any length. */
tn_status couplings_balance(coupling *all, size_t count);

#endif
