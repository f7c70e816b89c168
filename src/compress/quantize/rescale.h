/* Scales the channels of a tensor in the parameters that make it, where that takes no new node. */
#ifndef COMPRESS_QUANTIZE_RESCALE_H
#define COMPRESS_QUANTIZE_RESCALE_H

#include "model/graph_map.h"

enum {
    MOST_SCALED_VECTORS = 4
};

/* Multiplying each of these along its channels does that to the tensor's. */
typedef struct channel_makers {
    parameter *vectors[MOST_SCALED_VECTORS];
    size_t vector_count;
    const weight_layer *layer; /* Whose outputs they are, or NULL. */
} channel_makers;

/* For the last axis. False if there are none such. It does not ask who reads `e` itself. */
bool find_channel_makers(channel_makers *out, const graph_map *map, const edge *e);
/* The same for the channels of an image. The convolution must have a scale for each. */
bool find_convolution_maker(channel_makers *out, const graph_map *map, const edge *e);
void divide_channels(const channel_makers *makers, const float *factors);

/* Multiplies the weights of each input of a layer. */
void scale_layer_inputs(const weight_layer *l, const float *factors);

static inline bool parameter_may_change(const parameter *p) {
    return p && !p->info.frozen && !p->info.clusters;
}

#endif
