/* Writes a graph's messages to a file, or measures their size. */
#include <inttypes.h>
#include <limits.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/path.h"
#include "graph/dtype.h"
#include "onnx/export.h"
#include "onnx/onnx.h"
#include "onnx/opset.h"
#include "onnx/replace.h"
#include "onnx/writer.h"

enum {
    /* Smaller tensors stay in the model, where shape inference can read them. */
    FEWEST_EXTERNAL_BYTES = 1024,
    EXTERNAL_ALIGNMENT = 64,
    MOST_TENSOR_OVERHEAD = 16 /* The bytes that raw_data adds to a tensor's own. */
};

static Onnx__StringStringEntryProto *entry_message(writer *w, const char *key, const char *text) {
    Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
    entry.key = (char *)key;
    entry.value = (char *)text;
    return KEEP(w, entry);
}

static int64_t lowest_ir_version(int opset) {
    static const int last_opsets[] = {14, 18, 20, 22, 23, 24, 27}; /* Of IR versions 7 and on. */
    size_t later = 0;
    while (later < COUNT_OF(last_opsets) && opset > last_opsets[later])
        later++;
    return 7 + (int64_t)later;
}

static void add_import(writer *w, const char *domain, int64_t version) {
    Onnx__OperatorSetIdProto import = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    import.domain = (char *)domain;
    import.has_version = true;
    import.version = version;
    w->model->opset_import[w->model->n_opset_import++] = KEEP(w, import);
}

static void add_imports(writer *w) {
    add_import(w, "", w->opset);
    for (const opset_import *import = w->graph->imports; import; import = import->next)
        if (name_map_get(&w->domains, import->domain)) {
            add_import(w, import->domain, import->version);
            name_map_forget(&w->domains, import->domain);
        }
}

static tn_status describe_model(writer *w, Onnx__ModelProto *model, metadata_entry extra) {
    const graph *g = w->graph;
    int needed;
    TRY(opset_needed(&needed, g));
    w->opset = MAX(w->opset, needed);
    TRY(describe_graph(w, model->graph));
    model->has_ir_version = true;
    model->ir_version = lowest_ir_version(w->opset);
    model->producer_name = PRODUCER;
    model->producer_version = THINNET_VERSION;
    model->domain = (char *)g->model_domain;
    model->doc_string = (char *)g->model_doc;
    model->has_model_version = g->model_version != 0;
    model->model_version = g->model_version;
    model->opset_import = new_list(w, 1 + w->domains.count);
    model->metadata_props = new_list(w, g->metadata_count + 1);
    if (!model->opset_import || !model->metadata_props)
        return TN_ERROR_MEMORY;
    add_imports(w);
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
    for (size_t i = 0; i < w->tensor_count; i++) {
        const edge *e = w->tensors[i].edge;
        Onnx__TensorProto *tensor = w->tensors[i].message;
        if (data && edge_file_bytes(e) >= FEWEST_EXTERNAL_BYTES) {
            TRY(write_external(w, data, tensor, e));
            continue;
        }
        const void *contents = edge_file_contents(&w->memory, e);
        if (!contents)
            return TN_ERROR_MEMORY;
        if (!w->is_packed || !embed_as_varints(tensor, contents, edge_file_bytes(e)))
            embed(tensor, contents, edge_file_bytes(e));
    }
    return TN_OK;
}

static bool fits_one_file(const writer *w) {
    uint64_t bytes = onnx__model_proto__get_packed_size(w->model);
    for (size_t i = 0; i < w->tensor_count; i++)
        bytes += edge_file_bytes(w->tensors[i].edge) + MOST_TENSOR_OVERHEAD;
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
        if (n->is_outdated)
            return FAIL(TN_ERROR_UNSUPPORTED, "%s \"%s\" %s", n->op_type, n->name,
                        n->unsupported_reason);
    w->opset = opset_of_unknown_nodes(w->graph);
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
    name_map_release(&w.domains);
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
