/* A network as its file describes it: ONNX operators at GRAPH_OPSET, joined by named tensors. */
#ifndef GRAPH_GRAPH_H
#define GRAPH_GRAPH_H

#include "base/name_map.h"
#include "base/region.h"
#include "graph/shape.h"

/* Every node has the meaning that this version of ONNX's default domain gives it. */
#define GRAPH_OPSET 29

/* ONNX demands a name. */
#define UNNAMED_GRAPH "network"

/* A protobuf message, kept to be written back as it was read. `bytes` is NULL for none. */
typedef struct opaque {
    const uint8_t *bytes;
    size_t size;
} opaque;

/* The numbers are ONNX's. */
typedef enum attribute_kind {
    ATTRIBUTE_OPAQUE = 0, /* Whatever the others cannot hold. */
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_STRING = 3,
    ATTRIBUTE_TENSOR = 4,
    ATTRIBUTE_GRAPH = 5,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
    ATTRIBUTE_STRINGS = 8,
    ATTRIBUTE_GRAPHS = 10
} attribute_kind;

typedef struct attribute {
    struct attribute *next;
    const char *name;
    attribute_kind kind;
    size_t count;        /* Of `ints`, `floats` or `texts`; 1 for the scalar kinds. */
    const int64_t *ints; /* For graphs, where their handles are among the inputs: see subgraph.h. */
    const float *floats;
    const char *text;
    const char *const *texts;
    tn_tensor tensor;
    opaque message;
} attribute;

/* A named tensor: an input, an initializer or a node's output. */
typedef struct edge {
    const char *name;
    size_t index; /* In graph->edges. */
    /* Known for inputs, outputs and initializers; elsewhere TN_UNDEFINED and rank -1. */
    tn_dtype dtype;
    tn_shape shape;
    const char *dim_names[TN_MAX_RANK]; /* Of open sizes, where the file names them. */
    /* The type in the file where it is not `dtype`: float16 is computed in float32. */
    tn_dtype stored_dtype;
    /* An initializer has one of these two. The graph owns `data`, from mem_alloc_aligned(). */
    void *data;
    struct parameter *parameter;
    struct node *producer;
    struct quantizer *quantizer; /* NULL if it has none. */
    /* What thinnet lacks to hold it, such as "strings"; else NULL. It then has no `dtype`. */
    const char *obstacle;
    /* Its type, where that is an obstacle or an unknown node gives it. The initializer, where that
     * is an obstacle; the edge then does not count as one. */
    opaque file_type, file_tensor, file_sparse_tensor;
} edge;

typedef struct node {
    struct node *previous, *next;
    const char *name; /* Never empty: a nameless node goes by its first output. */
    const char *op_type;
    const char *domain; /* "" for ONNX's own. */
    const char *module; /* Of the network that it was exported from; NULL unless the file says. */
    /* Set by the reader on a node that cannot run, whatever its operator. It is still saved, */
    const char *unsupported_reason;
    bool is_outdated;                /* unless no opset that thinnet writes has its meaning. */
    const struct subgraph *subgraph; /* If the node is the entry of one: see subgraph.h. */
    int input_count, output_count;
    edge **inputs, **outputs; /* NULL stands for an optional one that is left out. */
    attribute *attributes;
} node;

typedef struct edge_list {
    edge **items;
    size_t count, capacity;
} edge_list;

typedef struct metadata_entry {
    char *key, *text;
} metadata_entry;

/* The version of a domain other than ONNX's own. */
typedef struct opset_import {
    struct opset_import *next;
    const char *domain;
    int64_t version;
} opset_import;

typedef struct graph {
    region memory;      /* Edges, nodes, attributes and names. */
    node *first, *last; /* Producers come before their consumers. */
    edge_list edges, inputs, outputs;
    name_map edges_by_name;
    const char *name, *doc, *model_doc, *model_domain; /* Each may be NULL. */
    int64_t model_version;
    opset_import *imports;
    int file_opset;      /* That it was read at; 0 for a new graph. */
    bool is_own_file;    /* It was read from one that thinnet wrote. */
    uint64_t file_bytes; /* Of all the files that it was read from. */
    metadata_entry *metadata;
    size_t metadata_count, metadata_capacity;
    const char **external_paths; /* The data files that it was read from. A clone has none. */
    size_t external_path_count;
    uint64_t quantizer_version; /* Grows when a quantizer is set. Plans compare it. */
} graph;

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared. */
#define FOR_EACH_NODE(n, g) for (node *n = (g)->first; (n); (n) = (n)->next)
#define FOR_EACH_NODE_REVERSED(n, g) for (node *n = (g)->last; (n); (n) = (n)->previous)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool edge_is_initializer(const edge *e) {
    return e && (e->data || e->parameter);
}

tn_status graph_new(graph **out);
/* A deep copy whose edges have the same indices, but no `parameter` or `quantizer`. */
tn_status graph_clone(graph **out, const graph *g);
void graph_free(graph *g);

edge *graph_find_edge(const graph *g, const char *name);
/* Takes `name`, or `name_1`, `name_2` and so on if that is in use. */
tn_status graph_add_edge(edge **out, graph *g, const char *name);
/* The same, for an initializer with a copy of the tensor's data, or zeros if that is NULL. */
tn_status graph_add_initializer(edge **out, graph *g, const char *name, const tn_tensor *tensor);
/* Does nothing if the name is taken. */
tn_status graph_rename_edge(graph *g, edge *e, const char *name);
tn_status edge_list_append(edge_list *list, edge *e);

/* Inserts a node ahead of `before`, or last if that is NULL, and makes it its outputs' producer.
 * `name` may be NULL or empty. */
tn_status graph_add_node(node **out, graph *g, node *before, const char *op_type, const char *name,
                         edge *const *inputs, int input_count, edge *const *outputs,
                         int output_count);
/* The node's `next` and `previous` stay as they were, so a loop may remove its current node. */
void graph_remove_node(graph *g, node *n);
/* Puts producers before their consumers, moving as little as it can. Refuses a cycle. */
tn_status graph_sort(graph *g);
/* Lengthens the input list if it has to. */
tn_status node_set_input(graph *g, node *n, int position, edge *e);

/* Copies the name. The file gets the first import of each domain that its nodes are from. */
tn_status graph_add_import(graph *g, const char *domain, int64_t version);

const char *graph_metadata(const graph *g, const char *key);
/* NULL removes the key. */
tn_status graph_set_metadata(graph *g, const char *key, const char *text);

#endif
