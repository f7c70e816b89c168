/* A model's graph at one size of its inputs: the shape and use of each tensor, the table of its
 * layers, and its primitives. Folding, placing quantizers and refining read it. An edit of the
 * graph outdates it. */
#ifndef MODEL_GRAPH_MAP_H
#define MODEL_GRAPH_MAP_H

#include <thinnet/data.h>

#include "model/model.h"
#include "query/grids.h"

typedef struct graph_map {
    tn_model *model;
    tn_batch *inputs; /* Zeros, of shapes that the model takes. They outlast edits. */
    region memory;
    size_t edge_count;
    /* By edge index. */
    edge_usage *usage;  /* For its places, layers whose weight was designed do not count. */
    tn_tensor *tensors; /* The types and shapes that `inputs` lead to. */
    value *const *values;
    /* Those that layer_has_matrix() holds for, in the graph's order. One that scales its product
     * or its addend has no `bias`. */
    weight_layer *layers;
    size_t layer_count;
    /* The primitives that lead to the outputs, before any pass. */
    program program;
    const instruction **readers; /* By value id: the only instruction that reads it, or NULL. */
} graph_map;

/* `loader` may be NULL; else it shows the sizes that the model leaves open. Whatever this returns,
 * end with map_close(). */
tn_status map_open(graph_map *map, tn_model *model, tn_loader *loader);
/* Tells the model that its graph was edited, and maps it again. */
tn_status map_renew(graph_map *map);
void map_close(graph_map *map);

static inline bool map_from_data(const graph_map *map, const edge *e) {
    return e && map->usage[e->index].from_data;
}

static inline bool map_is_float(const graph_map *map, const edge *e) {
    return e && map->tensors[e->index].dtype == TN_FLOAT32;
}

/* False in a branch, from where it does not fit the map's inputs. Such nodes are not edited. */
static inline bool map_has_shape(const graph_map *map, const edge *e) {
    return e && map->tensors[e->index].shape.rank >= 0;
}

static inline const tn_shape *map_shape(const graph_map *map, const edge *e) {
    return &map->tensors[e->index].shape;
}

/* The node that alone reads the edge's values, and only once; else NULL. */
static inline node *map_sole_reader(const graph_map *map, const edge *e) {
    return sole_reader(map->usage, e);
}

/* False unless the node applies a constant float weight to the data. */
bool map_layer(weight_layer *out, const graph_map *map, const node *n);

/* Whether the node's weight was designed, and it is part of a front end or a decoder: it does not
 * have learned layers on both sides. */
bool map_is_fixed_layer(const graph_map *map, const node *n);

/* Whether the node gives its float input 0 as it is. */
bool map_is_copy(const graph_map *map, const node *n);

#endif
