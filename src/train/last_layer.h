/* The layer that makes a regression's outputs, and how large it makes each of them. */
#ifndef TRAIN_LAST_LAYER_H
#define TRAIN_LAST_LAYER_H

#include "metrics/output.h"
#include "ops/layers/encoding.h"

/* Targets are unlike if one is so many times the size of another. */
static const double UNLIKE_TARGETS = 10;

/* A column is the share of the layer that has one element of the bias. */
typedef struct last_layer {
    parameter *weight, *bias;
    edge *product, *result; /* They differ where an Add brings the bias. */
    bool is_convolution;    /* Its bias lies along axis 1, and not the last. */
    size_t columns;
    channel_indexer map; /* From the weight's survivors to the columns. */
} last_layer;

/* False unless `scores` come straight from a layer with a bias, both of which train freely. */
bool last_layer_find(last_layer *found, const edge *scores);

/* Gives each column's root mean square weight over the whole tensor's. False, unless there are a
 * few columns and they are unlike. */
bool last_layer_unlike_sizes(const last_layer *layer, double sizes[MOST_TARGETS]);

#endif
