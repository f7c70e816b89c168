/* Turns a graph into ONNX's messages, and writes them to a file or measures their size. */
#include <inttypes.h>
#include <limits.h>

#include <schema.pb-c.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/path.h"
#include "graph/dtype.h"
#include "onnx/export.h"
#include "onnx/onnx.h"
#include "onnx/opset.h"
#include "onnx/replace.h"

enum {
    /* Smaller tensors stay in the model, where shape inference can read them. */
    FEWEST_EXTERNAL_BYTES = 1024,
    EXTERNAL_ALIGNMENT = 64,
    MOST_TENSOR_OVERHEAD = 16 /* The bytes that raw_data adds to a tensor's own. */
};

/* The messages borrow the graph's strings and weights. */
typedef struct writer {
    const graph *graph;
    int opset;
    bool is_packed;
    region memory;
    bool out_of_memory;
    bool *needed; /* By edge index: whether a written node or an output refers to it. */
    name_map node_names;
    const edge **initializers; /* In step with the GraphProto's. */
    Onnx__ModelProto *model;
} writer;

/* These give NULL on failure, which stays noted in the writer. */
static void *noted(writer *w, void *memory) {
    w->out_of_memory = w->out_of_memory || !memory;
    return memory;
}

static void *new_list(writer *w, size_t count) {
    return noted(w, region_alloc(&w->memory, count, sizeof(void *)));
}

#define KEEP(w, message) noted(w, region_copy(&(w)->memory, &(message), 1, sizeof(message)))

static Onnx__StringStringEntryProto *entry_message(writer *w, const char *key, const char *text) {
    Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
    entry.key = (char *)key;
    entry.value = (char *)text;
    return KEEP(w, entry);
}

static Onnx__TensorProto *tensor_message(writer *w, const char *name, tn_dtype dtype,
                                         const tn_shape *shape) {
    Onnx__TensorProto tensor = ONNX__TENSOR_PROTO__INIT;
    tensor.name = (char *)name;
    tensor.has_data_type = true;
    tensor.data_type = (int32_t)dtype;
    tensor.n_dims = (size_t)shape->rank;
    tensor.dims = (int64_t *)shape->dims;
    return KEEP(w, tensor);
}

static void embed(Onnx__TensorProto *tensor, const void *data, size_t bytes) {
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){bytes, (uint8_t *)data};
}

static Onnx__AttributeProto *attribute_message(writer *w, const attribute *a) {
    Onnx__AttributeProto message = ONNX__ATTRIBUTE_PROTO__INIT;
    message.name = (char *)a->name;
    message.has_type = true;
    message.type = (Onnx__AttributeProto__AttributeType)a->kind;
    switch (a->kind) {
    case ATTRIBUTE_INT:
        message.has_i = true;
        message.i = a->ints[0];
        break;
    case ATTRIBUTE_FLOAT:
        message.has_f = true;
        message.f = a->floats[0];
        break;
    case ATTRIBUTE_INTS:
        message.n_ints = a->count;
        message.ints = (int64_t *)a->ints;
        break;
    case ATTRIBUTE_FLOATS:
        message.n_floats = a->count;
        message.floats = (float *)a->floats;
        break;
    case ATTRIBUTE_STRING:
        message.has_s = true;
        message.s = (ProtobufCBinaryData){strlen(a->text), (uint8_t *)a->text};
        break;
    case ATTRIBUTE_TENSOR:
        message.t = tensor_message(w, NULL, a->tensor.dtype, &a->tensor.shape);
        if (message.t)
            embed(message.t, a->tensor.data, tensor_bytes(&a->tensor));
        break;
    }
    return KEEP(w, message);
}

static char **name_list(writer *w, edge *const *edges, int count) {
    char **names = new_list(w, (size_t)count);
    for (int i = 0; names && i < count; i++)
        names[i] = (char *)(edges[i] ? edges[i]->name : "");
    return names;
}

static Onnx__NodeProto *node_message(writer *w, const node *n) {
    Onnx__NodeProto message = ONNX__NODE_PROTO__INIT;
    message.name = (char *)n->name;
    message.op_type = (char *)n->op_type;
    message.n_input = (size_t)n->input_count;
    message.input = name_list(w, n->inputs, n->input_count);
    message.n_output = (size_t)n->output_count;
    message.output = name_list(w, n->outputs, n->output_count);
    size_t count = 0;
    for (const attribute *a = n->attributes; a; a = a->next)
        count++;
    message.attribute = new_list(w, count);
    for (const attribute *a = n->attributes; message.attribute && a; a = a->next)
        message.attribute[message.n_attribute++] = attribute_message(w, a);
    return KEEP(w, message);
}

static tn_status check_writable(const node *n) {
    if (n->unsupported_reason)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s \"%s\" %s", n->op_type, n->name,
                    n->unsupported_reason);
    if (*n->domain)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s \"%s\" is from the domain \"%s\"", n->op_type,
                    n->name, n->domain);
    return TN_OK;
}

/* Last to first, so that a Constant that a downgrade made into an attribute can be left out. */
static tn_status add_nodes(writer *w, Onnx__GraphProto *message) {
    size_t count = 0;
    FOR_EACH_NODE (n, w->graph)
        count++;
    message->node = new_list(w, count);
    if (!message->node)
        return TN_ERROR_MEMORY;
    message->node += count;
    FOR_EACH_NODE_REVERSED (n, w->graph) {
        if (node_is(n, "Constant") && node_first_output(n) && !w->needed[n->outputs[0]->index])
            continue;
        node older;
        TRY(opset_downgrade(&older, &w->memory, n, w->opset));
        for (int i = 0; i < older.input_count; i++)
            if (older.inputs[i])
                w->needed[older.inputs[i]->index] = true;
        if (!*n->name || name_map_get(&w->node_names, n->name))
            older.name = NULL; /* ONNX Runtime refuses two nodes of one name. */
        TRY(name_map_put(&w->node_names, n->name, n));
        *--message->node = node_message(w, &older);
        message->n_node++;
    }
    return TN_OK;
}

static Onnx__TensorShapeProto *shape_message(writer *w, const edge *e) {
    Onnx__TensorShapeProto shape = ONNX__TENSOR_SHAPE_PROTO__INIT;
    shape.dim = new_list(w, (size_t)e->shape.rank);
    for (int axis = 0; shape.dim && axis < e->shape.rank; axis++) {
        Onnx__TensorShapeProto__Dimension dim = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
        if (e->shape.dims[axis] >= 0) {
            dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim.dim_value = e->shape.dims[axis];
        } else if (e->dim_names[axis]) {
            dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim.dim_param = (char *)e->dim_names[axis];
        }
        shape.dim[shape.n_dim++] = KEEP(w, dim);
    }
    return KEEP(w, shape);
}

static Onnx__ValueInfoProto **port_list(writer *w, const edge_list *ports) {
    Onnx__ValueInfoProto **list = new_list(w, ports->count);
    for (size_t i = 0; list && i < ports->count; i++) {
        const edge *e = ports->items[i];
        Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
        tensor.has_elem_type = true;
        tensor.elem_type = (int32_t)edge_file_dtype(e);
        tensor.shape = e->shape.rank >= 0 ? shape_message(w, e) : NULL;
        Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
        type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
        type.tensor_type = KEEP(w, tensor);
        Onnx__ValueInfoProto port = ONNX__VALUE_INFO_PROTO__INIT;
        port.name = (char *)e->name;
        port.type = KEEP(w, type);
        list[i] = KEEP(w, port);
    }
    return list;
}

/* The initializers have no data yet. */
static tn_status describe_graph(writer *w, Onnx__GraphProto *message) {
    const graph *g = w->graph;
    w->needed = region_alloc(&w->memory, g->edges.count, sizeof *w->needed);
    w->initializers = new_list(w, g->edges.count);
    message->initializer = new_list(w, g->edges.count);
    if (!w->needed || !w->initializers || !message->initializer)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->outputs.count; i++)
        w->needed[g->outputs.items[i]->index] = true;
    TRY(add_nodes(w, message));
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *e = g->edges.items[i];
        if (!w->needed[i] || !edge_is_initializer(e))
            continue;
        w->initializers[message->n_initializer] = e;
        message->initializer[message->n_initializer++] =
            tensor_message(w, e->name, edge_file_dtype(e), &e->shape);
    }
    message->name = (char *)(g->name ? g->name : UNNAMED_GRAPH);
    message->doc_string = (char *)g->doc;
    message->n_input = g->inputs.count;
    message->input = port_list(w, &g->inputs);
    message->n_output = g->outputs.count;
    message->output = port_list(w, &g->outputs);
    return TN_OK;
}

static int64_t lowest_ir_version(int opset) {
    static const int last_opsets[] = {14, 18, 20, 22, 23, 24}; /* Of IR versions 7 and on. */
    size_t later = 0;
    while (later < COUNT_OF(last_opsets) && opset > last_opsets[later])
        later++;
    return 7 + (int64_t)later;
}

static tn_status describe_model(writer *w, Onnx__ModelProto *model, metadata_entry extra) {
    const graph *g = w->graph;
    TRY(opset_needed(&w->opset, g));
    TRY(describe_graph(w, model->graph));
    model->has_ir_version = true;
    model->ir_version = lowest_ir_version(w->opset);
    model->producer_name = PRODUCER;
    model->producer_version = THINNET_VERSION;
    model->domain = (char *)g->model_domain;
    model->doc_string = (char *)g->model_doc;
    model->has_model_version = g->model_version != 0;
    model->model_version = g->model_version;
    model->opset_import = new_list(w, 1);
    model->metadata_props = new_list(w, g->metadata_count + 1);
    if (!model->opset_import || !model->metadata_props)
        return TN_ERROR_MEMORY;
    Onnx__OperatorSetIdProto import = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    import.domain = "";
    import.has_version = true;
    import.version = w->opset;
    model->opset_import[model->n_opset_import++] = KEEP(w, import);
    for (size_t i = 0; i <= g->metadata_count; i++) {
        metadata_entry entry = i < g->metadata_count ? g->metadata[i] : extra;
        if (entry.text)
            model->metadata_props[model->n_metadata_props++] =
                entry_message(w, entry.key, entry.text);
    }
    return w->out_of_memory ? TN_ERROR_MEMORY : TN_OK;
}

static tn_status write_external(writer *w, atomic_file *file, Onnx__TensorProto *tensor,
                                const edge *e) {
    static const char padding[EXTERNAL_ALIGNMENT];
    atomic_file_write(file, padding, round_up(file->bytes, sizeof padding) - file->bytes);
    const char *offset = region_format(&w->memory, "%" PRIu64, file->bytes);
    const char *length = region_format(&w->memory, "%zu", edge_file_bytes(e));
    tensor->external_data = new_list(w, 3);
    if (!offset || !length || !tensor->external_data)
        return TN_ERROR_MEMORY;
    tensor->n_external_data = 3;
    tensor->external_data[0] = entry_message(w, "location", path_name(file->path));
    tensor->external_data[1] = entry_message(w, "offset", offset);
    tensor->external_data[2] = entry_message(w, "length", length);
    tensor->has_data_location = true;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    region briefly = {0};
    const void *contents = edge_file_contents(&briefly, e);
    if (contents)
        atomic_file_write(file, contents, edge_file_bytes(e));
    region_release(&briefly);
    return contents && !w->out_of_memory ? TN_OK : TN_ERROR_MEMORY;
}

/* A shape takes a byte or two for each size as varints, and eight as raw data. */
static bool embed_as_varints(Onnx__TensorProto *tensor, const void *data, size_t bytes) {
    if (tensor->data_type != TN_INT64)
        return false;
    Onnx__TensorProto raw = *tensor, listed = *tensor;
    embed(&raw, data, bytes);
    listed.n_int64_data = bytes / sizeof(int64_t);
    listed.int64_data = (int64_t *)data;
    if (onnx__tensor_proto__get_packed_size(&listed) >= onnx__tensor_proto__get_packed_size(&raw))
        return false;
    *tensor = listed;
    return true;
}

/* Large tensors go to `data`, unless that is NULL. */
static tn_status add_contents(writer *w, atomic_file *data) {
    Onnx__GraphProto *message = w->model->graph;
    for (size_t i = 0; i < message->n_initializer; i++) {
        const edge *e = w->initializers[i];
        if (data && edge_file_bytes(e) >= FEWEST_EXTERNAL_BYTES) {
            TRY(write_external(w, data, message->initializer[i], e));
            continue;
        }
        const void *contents = edge_file_contents(&w->memory, e);
        if (!contents)
            return TN_ERROR_MEMORY;
        Onnx__TensorProto *tensor = message->initializer[i];
        if (!w->is_packed || !embed_as_varints(tensor, contents, edge_file_bytes(e)))
            embed(tensor, contents, edge_file_bytes(e));
    }
    return TN_OK;
}

static bool fits_one_file(const writer *w) {
    uint64_t bytes = onnx__model_proto__get_packed_size(w->model);
    for (size_t i = 0; i < w->model->graph->n_initializer; i++)
        bytes += edge_file_bytes(w->initializers[i]) + MOST_TENSOR_OVERHEAD;
    return bytes < INT_MAX;
}

typedef struct file_buffer {
    ProtobufCBuffer base;
    atomic_file *file;
} file_buffer;

static void append(ProtobufCBuffer *buffer, size_t bytes, const uint8_t *data) {
    atomic_file_write(((file_buffer *)buffer)->file, data, bytes);
}

static tn_status write_files(atomic_file *model, atomic_file *data, void *payload) {
    writer *w = payload;
    TRY(add_contents(w, data));
    if (onnx__model_proto__get_packed_size(w->model) > INT_MAX)
        return FAIL(TN_ERROR_UNSUPPORTED, "cannot write %s: the graph alone is over 2 GiB",
                    model->path);
    file_buffer buffer = {{append}, model};
    onnx__model_proto__pack_to_buffer(w->model, &buffer.base);
    return TN_OK;
}

/* `copy` may be NULL. */
static tn_status measure(writer *w, uint64_t *bytes, uint8_t **copy) {
    TRY(add_contents(w, NULL));
    *bytes = onnx__model_proto__get_packed_size(w->model);
    if (!copy)
        return TN_OK;
    if (*bytes > INT_MAX)
        return FAIL(TN_ERROR_UNSUPPORTED, "the model is over 2 GiB");
    if (!(*copy = mem_alloc_aligned(*bytes, 1)))
        return TN_ERROR_MEMORY;
    onnx__model_proto__pack(w->model, *copy);
    return TN_OK;
}

static tn_status describe_export(writer *w, graph **exported, metadata_entry extra,
                                 const tn_save_options *options) {
    FOR_EACH_NODE (n, w->graph)
        TRY(check_writable(n));
    TRY(onnx_export(exported, w->graph, options));
    if (*exported)
        w->graph = *exported;
    return describe_model(w, w->model, extra);
}

static tn_status write_graph(const graph *g, const char *path, metadata_entry extra,
                             const tn_save_options *options, uint64_t *bytes, uint8_t **copy) {
    graph *exported = NULL;
    Onnx__GraphProto graph_message = ONNX__GRAPH_PROTO__INIT;
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.graph = &graph_message;
    writer w = {.graph = g, .is_packed = options->packed, .model = &model};
    tn_status status = describe_export(&w, &exported, extra, options);
    if (status != TN_OK)
        error_prefix("cannot write %s", path ? path : "the model");
    else if (path)
        status = replace_model(path, options->external_data || !fits_one_file(&w), write_files, &w);
    else
        status = measure(&w, bytes, copy);
    name_map_release(&w.node_names);
    region_release(&w.memory);
    graph_free(exported);
    return status;
}

tn_status onnx_write(const graph *g, const char *path, metadata_entry extra,
                     const tn_save_options *options, uint64_t *bytes) {
    return write_graph(g, path, extra, options, bytes, NULL);
}

tn_status onnx_write_memory(uint8_t **bytes, size_t *length, const graph *g, metadata_entry extra,
                            const tn_save_options *options) {
    uint64_t written = 0;
    tn_status status = write_graph(g, NULL, extra, options, &written, bytes);
    *length = (size_t)written;
    return status;
}
