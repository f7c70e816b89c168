/* The shapes and multiply-adds that a model would have with fewer channels, without making it. */
#ifndef CHANNELS_NARROWING_H
#define CHANNELS_NARROWING_H

#include "channels/channel_map.h"
#include "model/graph_map.h"

/* It lasts until the graph is edited. `counts` is always the channels that each group keeps. */
typedef struct narrowing {
    const channel_map *map;
    struct extent **extents; /* By edge index. */
    double *savings; /* By group: the multiply-adds that the first channel to go takes along. */
} narrowing;

/* `shapes` is of the same model. All memory comes from the region. */
tn_status narrowing_init(narrowing *n, region *memory, const channel_map *map,
                         const graph_map *shapes);

/* The share of its elements that a tensor keeps. */
double narrowed_tensor(const narrowing *n, const size_t *counts, const edge *e);

#endif
