/* A graph that grows a layer at a time. */
#ifndef MODEL_LAYERS_NETWORK_H
#define MODEL_LAYERS_NETWORK_H

#include <thinnet/layers.h>

#include "model/layers/initializer.h"
#include "model/layers/spec.h"
#include "model/model.h"

/* The tensor that the next layer reads. */
typedef struct tail {
    edge *edge;
    tn_shape shape; /* -1 for open sizes. */
    bool channels_last;
} tail;

/* For a tensor that no layer has touched: an image such as [N, 28, 28, 1] or [N, 96, 96, 3]. */
static inline bool looks_channels_last(const tn_shape *shape) {
    return shape->rank == 4 && (shape->dims[3] == 1 || shape->dims[3] == 3) &&
           (shape->dims[1] < 0 || shape->dims[1] > 4) && shape->dims[2] != shape->dims[3];
}

typedef struct penalty {
    struct penalty *next;
    const edge *weight;
    float l1, l2;
} penalty;

typedef struct network {
    graph *graph;
    tail tail;
    tn_dtype file_dtype; /* Of the activations, and so of new weights. */
    const char *batch_name;
    const char *prefix; /* Of the names that are made up for layers. */
    uint64_t seed;
    const initializer *initializer;
    penalty *penalties;

    const char *name;  /* Of the layer that is being added. */
    name_map counters; /* For each stem of a name, the last number given. */
    region scratch;
} network;

/* Leaves the graph and the tail for the caller to set. End with network_release(). */
tn_status network_begin(network *net, const tn_layers_options *options);
void network_release(network *net);

/* Errors name the item. */
tn_status network_add_layers(network *net, const char *layers);
/* Makes the tail the graph's only output. */
tn_status network_end(network *net);
/* Once the weights are parameters. */
void network_apply_penalties(const network *net);

/* Names the next layer `given`, which must be free, or else `stem` and a number. */
tn_status network_name_layer(network *net, const char *given, const char *stem);
/* Appends a node that reads the tail and then `operands`. Its output is the new tail, whose
 * shape the caller keeps up. The last node of a layer and its output get the layer's name. */
tn_status network_append(network *net, const char *op_type, edge *const *operands, int count);

static inline node *network_last_node(const network *net) {
    return net->tail.edge->producer;
}

/* An initializer named LAYER.what, with `fill` in every element. */
tn_status network_add_tensor(edge **out, network *net, const char *what, const tn_shape *shape,
                             float fill);

/* In kinds.c. */
tn_status network_add_item(network *net, layer_item *item);

#endif
