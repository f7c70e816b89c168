/* The state that the parts of the reader share. */
#ifndef ONNX_READER_H
#define ONNX_READER_H

#include "graph/subgraph.h"
#include "onnx/external.h"
#include "onnx/parse.h"

enum {
    /* Names are copied for each use, and a function or an alias gives one many uses cheaply. */
    LONGEST_NAME = 16384
};

typedef struct reader {
    graph *graph;
    byte_source source; /* Has the raw_data of the parsed tensors. */
    external_data external;
    name_map functions;     /* By domain, name and overload. */
    name_map constants;     /* The edges that nodes compute from initializers alone, by name. */
    size_t nodes, operands; /* Counted against limits, since calls of functions multiply them. */
    size_t main_edges;      /* The first so many are of the main graph, which sees no others. */
    size_t subgraph_bytes;  /* Of their initializers, which those calls multiply too. */
    size_t most_graph_bytes;
    region scratch;
} reader;

static inline const char *text_or_empty(const char *text) {
    return text ? text : "";
}

static inline bool is_known_constant(const reader *r, const edge *e) {
    return e->data || e->file_tensor.bytes || e->file_sparse_tensor.bytes ||
           name_map_get(&r->constants, e->name);
}

/* "" for either name of ONNX's own domain. */
const char *canonical_domain(const char *domain);

/* The `obstacle` functions say why thinnet cannot represent something, in words that follow
 * "uses", or give NULL. */
const char *dtype_obstacle(int64_t dtype);
const char *rank_obstacle(size_t rank);
const char *tensor_obstacle(const Onnx__TensorProto *tensor);

/* For a tensor with no obstacle. The caller frees `out->data`, which is aligned. */
tn_status read_tensor(tn_tensor *out, reader *r, const Onnx__TensorProto *tensor);

/* The same for integers of 2 or 4 bits, which come as bytes. */
tn_status read_sub_bytes(tn_tensor *out, reader *r, const Onnx__TensorProto *tensor);

/* These keep what has an obstacle, with all its data, in the graph's memory. */
tn_status keep_tensor(opaque *out, reader *r, const Onnx__TensorProto *tensor);
tn_status keep_sparse_tensor(opaque *out, reader *r, const Onnx__SparseTensorProto *tensor);
tn_status keep_type(opaque *out, reader *r, const Onnx__TypeProto *type);

/* Gives the node an attribute that is no graph. One with an obstacle makes it unsupported. */
tn_status read_attribute(reader *r, node *n, const char *name, const Onnx__AttributeProto *source);
/* The same for an attribute that is kept as it is. */
tn_status keep_attribute(reader *r, node *n, const char *name, const Onnx__AttributeProto *source);
/* Makes the node unsupported, unless it is so already or `obstacle` is NULL. */
tn_status blame_node(graph *g, node *n, const char *obstacle);

/* Each fills in an edge that has its name. */
tn_status read_initializer(reader *r, edge *e, const Onnx__TensorProto *source);
tn_status read_sparse_initializer(reader *r, edge *e, const Onnx__SparseTensorProto *source);
tn_status read_port_type(reader *r, edge *e, const Onnx__TypeProto *type);

tn_status check_name_length(const char *name);
/* Adds an edge by exactly this name, which must be new. */
tn_status define_edge(edge **out, reader *r, const char *name);

/* Adds the graph's nodes in the file's order, with calls of the model's functions inlined and
 * subgraphs laid flat. */
tn_status read_nodes(reader *r, const Onnx__ModelProto *model);

/* Rebuilds the tensors of a packed file, and takes its entry out of the metadata. */
tn_status read_packed(graph *g);

/* ONNX Runtime's tools and ours name a weight's integers after it, with this. */
#define QUANTIZED_SUFFIX "_quantized"

/* Respells integer products, lookups of integers and weights in plain arithmetic as float nodes
 * that read a DequantizeLinear. Hangs the dynamic quantizers. */
tn_status read_layers(graph *g);

/* Puts quantizers in the place of Q/DQ pairs. Learned ranges have no parameters yet. */
tn_status read_pairs(graph *g);

/* Spells out the activations that only a quantizer's range stands for. */
tn_status restore_clamps(graph *g);

/* Undoes exporters' habits that would change what trains. thinnet itself merges no tensors. */
tn_status undo_exporters_habits(graph *g);

#endif
