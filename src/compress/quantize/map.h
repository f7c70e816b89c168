/* What folding and placing quantizers need to know of a graph. An edit outdates it. */
#ifndef COMPRESS_QUANTIZE_MAP_H
#define COMPRESS_QUANTIZE_MAP_H

#include <thinnet/data.h>

#include "model/model.h"
#include "query/usage.h"

typedef struct edge_facts {
    size_t readers; /* Of its values. Being an output counts as one. */
    node *reader;   /* The last of them that is a node. */
    bool is_output;
    /* A layer is a Conv, ConvTranspose, Gemm or MatMul whose weight was not designed. */
    bool feeds_layer, follows_layer;
    bool varies; /* With the values or the shapes of the inputs. */
} edge_facts;

typedef struct graph_map {
    tn_model *model;
    tn_batch *inputs; /* Zeros, of shapes that the model takes. They outlast edits. */
    region memory;
    size_t edge_count;
    /* By edge index. */
    edge_usage *usage;
    edge_facts *facts;
    tn_tensor *tensors; /* The types and shapes that `inputs` lead to. */
} graph_map;

/* `loader` may be NULL; else it shows the sizes that the model leaves open. Whatever this returns,
 * end with map_close(). */
tn_status map_open(graph_map *map, tn_model *model, tn_loader *loader);
/* Tells the model that its graph was edited, and maps it again. */
tn_status map_renew(graph_map *map);
void map_close(graph_map *map);

static inline bool node_multiplies_matrices(const node *n) {
    return node_is_any(n, "Conv ConvTranspose Gemm MatMul");
}

static inline bool map_from_data(const graph_map *map, const edge *e) {
    return e && map->usage[e->index].from_data;
}

static inline bool map_is_float(const graph_map *map, const edge *e) {
    return e && map->tensors[e->index].dtype == TN_FLOAT32;
}

static inline const tn_shape *map_shape(const graph_map *map, const edge *e) {
    return &map->tensors[e->index].shape;
}

/* The node that alone reads the edge's values, and only once; else NULL. */
static inline node *map_sole_reader(const graph_map *map, const edge *e) {
    const edge_facts *facts = &map->facts[e->index];
    return facts->readers == 1 && facts->reader && node_first_output(facts->reader) ? facts->reader
                                                                                    : NULL;
}

/* Whether the node's weight was designed, and it is part of a front end or a decoder: it does not
 * have learned layers on both sides. */
bool map_is_fixed_layer(const graph_map *map, const node *n);

/* Whether the node gives its float input 0 as it is. */
bool map_is_copy(const graph_map *map, const node *n);

/* The axis of a Transpose's input that becomes `axis` of its output. */
int transposed_from(const node *transpose, int rank, int axis);

#endif
