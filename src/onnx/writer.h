/* The state that the parts of the writer share. */
#ifndef ONNX_WRITER_H
#define ONNX_WRITER_H

#include <schema.pb-c.h>

#include "graph/subgraph.h"

/* An initializer whose message is still to get its data. */
typedef struct pending_tensor {
    const edge *edge;
    Onnx__TensorProto *message;
} pending_tensor;

/* The messages borrow the graph's strings and weights. */
typedef struct writer {
    const graph *graph;
    int opset;
    bool is_packed;
    region memory;
    bool out_of_memory;
    scope_map scopes;
    struct open_graph *graphs; /* By the index of their scopes. */
    const char *unused_prefix; /* For the names of the copies that subgraphs need. */
    size_t new_names;
    const char **names; /* By edge index: what the file calls it. */
    bool *needed;       /* By edge index: whether a written node or an output refers to it. */
    name_map node_names, domains;
    pending_tensor *tensors;
    size_t tensor_count;
    Onnx__ModelProto *model;
} writer;

/* These give NULL on failure, which stays noted in the writer. */
static inline void *noted(writer *w, void *memory) {
    w->out_of_memory = w->out_of_memory || !memory;
    return memory;
}

static inline void *new_list(writer *w, size_t count) {
    return noted(w, region_alloc(&w->memory, count, sizeof(void *)));
}

#define KEEP(w, message) noted(w, region_copy(&(w)->memory, &(message), 1, sizeof(message)))

static inline void embed(Onnx__TensorProto *tensor, const void *data, size_t bytes) {
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){bytes, (uint8_t *)data};
}

/* What the graph keeps as bytes. */
void *opaque_message(writer *w, const ProtobufCMessageDescriptor *type, opaque kept);
/* It has no data yet. */
Onnx__TensorProto *tensor_message(writer *w, const char *name, tn_dtype dtype,
                                  const tn_shape *shape);
/* One of graphs has none yet. */
Onnx__AttributeProto *attribute_message(writer *w, const attribute *a);
/* With the type that `declared` has, if any. */
Onnx__ValueInfoProto *port_message(writer *w, const char *name, const edge *declared);

/* Fills the message in, with its subgraphs nested again, and lists `tensors` and `domains`. */
tn_status describe_graph(writer *w, Onnx__GraphProto *message);

#endif
