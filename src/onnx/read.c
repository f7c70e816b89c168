/* Reads an ONNX file into a graph: first as the file states it, and then through the rewrites that
 * interpret() lists. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/path.h"
#include "graph/integer_types.h"
#include "onnx/fused/fused.h"
#include "onnx/names.h"
#include "onnx/onnx.h"
#include "onnx/opset.h"
#include "onnx/read_labels.h"
#include "onnx/read_sequences.h"
#include "onnx/reader.h"
#include "query/facts.h"

enum {
    MOST_METADATA_ENTRIES = 4096,
    MOST_DOMAINS = 4096,
    MOST_READINGS = 100,
    GRAPH_BYTES_BEYOND_FILE = 512 << 20
};

tn_status check_name_length(const char *name) {
    if (strnlen(name, LONGEST_NAME + 1) > LONGEST_NAME)
        return FAIL(TN_ERROR_UNSUPPORTED, "the name \"%.40s...\" has more than %d bytes", name,
                    LONGEST_NAME);
    return TN_OK;
}

tn_status define_edge(edge **out, reader *r, const char *name) {
    if (!name || !*name)
        return FAIL(TN_ERROR_FORMAT, "an input or initializer has no name");
    TRY(check_name_length(name));
    if (graph_find_edge(r->graph, name))
        return FAIL(TN_ERROR_FORMAT, "\"%s\" is defined twice", name);
    return graph_add_edge(out, r->graph, name);
}

tn_status read_initializer(reader *r, edge *e, const Onnx__TensorProto *source) {
    bool is_narrow =
        is_sub_byte_type(source->data_type) && !source->segment && !rank_obstacle(source->n_dims);
    e->obstacle = is_narrow ? NULL : tensor_obstacle(source);
    tn_tensor tensor = {0};
    tn_status status = e->obstacle ? keep_tensor(&e->file_tensor, r, source)
                                   : (is_narrow ? read_sub_bytes : read_tensor)(&tensor, r, source);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "initializer \"%s\"", e->name);
    if (e->obstacle)
        return TN_OK;
    if (tensor.dtype == TN_FLOAT16) {
        status = edge_set_contents(e, &tensor);
        mem_free(tensor.data);
        return status;
    }
    e->dtype = tensor.dtype;
    e->stored_dtype = is_narrow ? (tn_dtype)source->data_type : TN_UNDEFINED;
    e->shape = tensor.shape;
    e->data = tensor.data;
    return TN_OK;
}

tn_status read_sparse_initializer(reader *r, edge *e, const Onnx__SparseTensorProto *source) {
    e->obstacle = "a sparse initializer";
    tn_status status = keep_sparse_tensor(&e->file_sparse_tensor, r, source);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "initializer \"%s\"", e->name);
}

static tn_status read_initializers(reader *r, const Onnx__GraphProto *source) {
    edge *e;
    for (size_t i = 0; i < source->n_initializer; i++) {
        TRY(define_edge(&e, r, source->initializer[i]->name));
        TRY(read_initializer(r, e, source->initializer[i]));
    }
    for (size_t i = 0; i < source->n_sparse_initializer; i++) {
        const Onnx__TensorProto *values = source->sparse_initializer[i]->values;
        TRY(define_edge(&e, r, values ? values->name : NULL));
        TRY(read_sparse_initializer(r, e, source->sparse_initializer[i]));
    }
    return TN_OK;
}

static tn_status keep_text(graph *g, const char **kept, const char *text) {
    if (!text || !*text)
        return TN_OK;
    *kept = region_copy_text(&g->memory, text);
    return *kept ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status read_shape(graph *g, edge *e, const Onnx__TensorShapeProto *source) {
    e->shape.rank = (int)source->n_dim;
    tn_shape smallest = e->shape;
    for (size_t axis = 0; axis < source->n_dim; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = source->dim[axis];
        bool fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        e->shape.dims[axis] = fixed ? MAX(dim->dim_value, -1) : -1;
        smallest.dims[axis] = MAX(e->shape.dims[axis], 1);
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            TRY(keep_text(g, &e->dim_names[axis], dim->dim_param));
    }
    if (!shape_is_valid(&smallest))
        return FAIL(TN_ERROR_FORMAT, "\"%s\" has the shape %s, which is too large", e->name,
                    shape_text(&e->shape).text);
    return TN_OK;
}

static const char *type_obstacle(const Onnx__TypeProto *type) {
    if (type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return "a sequence, map, optional or sparse tensor";
    const Onnx__TypeProto__Tensor *tensor = type->tensor_type;
    const char *obstacle = tensor->elem_type ? dtype_obstacle(tensor->elem_type) : NULL;
    return !obstacle && tensor->shape ? rank_obstacle(tensor->shape->n_dim) : obstacle;
}

tn_status read_port_type(reader *r, edge *e, const Onnx__TypeProto *type) {
    if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET)
        return TN_OK;
    e->obstacle = type_obstacle(type);
    if (e->obstacle)
        return keep_type(&e->file_type, r, type);
    e->file_type = (opaque){0};
    const Onnx__TypeProto__Tensor *tensor = type->tensor_type;
    edge_set_file_dtype(e, (tn_dtype)tensor->elem_type);
    return tensor->shape ? read_shape(r->graph, e, tensor->shape) : TN_OK;
}

static tn_status read_inputs(reader *r, const Onnx__GraphProto *source) {
    size_t initializers = r->graph->edges.count;
    for (size_t i = 0; i < source->n_input; i++) {
        edge *e = graph_find_edge(r->graph, text_or_empty(source->input[i]->name));
        if (e && e->index < initializers) /* Old files list them all as inputs. */
            continue;
        TRY(define_edge(&e, r, source->input[i]->name));
        TRY(read_port_type(r, e, source->input[i]->type));
        if (!e->dtype && !e->obstacle)
            return FAIL(TN_ERROR_FORMAT, "input \"%s\" has no type", e->name);
        TRY(edge_list_append(&r->graph->inputs, e));
    }
    return TN_OK;
}

static tn_status read_outputs(reader *r, const Onnx__GraphProto *source) {
    if (!source->n_output)
        return FAIL(TN_ERROR_FORMAT, "the graph has no output");
    for (size_t i = 0; i < source->n_output; i++) {
        const char *name = text_or_empty(source->output[i]->name);
        edge *e = graph_find_edge(r->graph, name);
        if (!e || e->index >= r->main_edges)
            return FAIL(TN_ERROR_FORMAT, "nothing defines the output \"%s\"", name);
        if (e->producer)
            TRY(read_port_type(r, e, source->output[i]->type));
        else if (e->obstacle)
            return FAIL(TN_ERROR_UNSUPPORTED, "output \"%s\" uses %s", name, e->obstacle);
        TRY(edge_list_append(&r->graph->outputs, e));
    }
    return TN_OK;
}

/* Nothing else may tell a runtime what an operator of another domain gives. */
static tn_status keep_foreign_types(reader *r, const Onnx__GraphProto *source) {
    for (size_t i = 0; i < source->n_value_info; i++) {
        const Onnx__ValueInfoProto *info = source->value_info[i];
        edge *e = graph_find_edge(r->graph, text_or_empty(info->name));
        if (e && e->producer && *e->producer->domain && info->type && !e->file_type.bytes)
            TRY(keep_type(&e->file_type, r, info->type));
    }
    return TN_OK;
}

tn_status blame_node(graph *g, node *n, const char *obstacle) {
    if (!obstacle || n->unsupported_reason)
        return TN_OK;
    n->unsupported_reason = region_format(&g->memory, "uses %s", obstacle);
    return n->unsupported_reason ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status blame_operands(graph *g, node *n, edge *const *operands, int count) {
    for (int i = 0; i < count; i++)
        TRY(blame_node(g, n, operands[i] ? operands[i]->obstacle : NULL));
    return TN_OK;
}

static tn_status blame_nodes(graph *g) {
    FOR_EACH_NODE (n, g) {
        if (n->subgraph) /* Its owner is blamed instead. */
            continue;
        TRY(blame_operands(g, n, n->inputs, n->input_count));
        TRY(blame_operands(g, n, n->outputs, n->output_count));
    }
    return TN_OK;
}

/* Operators that ONNX dropped, or changed beyond any rewrite, before the opsets that are written.
 */
static bool has_left_onnx(const node *n, int opset) {
    return (opset < 9 && node_is(n, "Scan")) ||
           (opset < 10 && node_is_any(n, "Affine Crop DynamicSlice GRUUnit GivenTensorFill "
                                         "ImageScaler ParametricSoftplus Scale ScaledTanh"));
}

/* A node that an upgrade gives up on keeps its old meaning, and so cannot be saved. */
static tn_status upgrade_opset(reader *r, int opset) {
    size_t count = 0;
    FOR_EACH_NODE (n, r->graph)
        count++;
    struct {
        node *node;
        const char *reason;
    } *before = region_alloc(&r->scratch, count, sizeof *before), *next = before;
    if (!before)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, r->graph) {
        next->node = n;
        next++->reason = n->unsupported_reason;
    }
    TRY(opset_upgrade(r->graph, opset));
    for (size_t i = 0; i < count; i++) {
        node *n = before[i].node;
        if (has_left_onnx(n, opset))
            n->unsupported_reason = "has a form that ONNX dropped by opset 10";
        n->is_outdated = n->unsupported_reason != before[i].reason;
    }
    return TN_OK;
}

static tn_status add_imports(graph *g, name_map *domains, Onnx__OperatorSetIdProto *const *imports,
                             size_t count) {
    for (size_t i = 0; i < count; i++) {
        const char *domain = canonical_domain(imports[i]->domain);
        if (!*domain || name_map_get(domains, domain))
            continue;
        if (domains->count == MOST_DOMAINS)
            return FAIL(TN_ERROR_UNSUPPORTED, "imports more than %d domains", MOST_DOMAINS);
        TRY(name_map_put(domains, domain, g));
        TRY(graph_add_import(g, domain, imports[i]->version));
    }
    return TN_OK;
}

static tn_status read_imports(graph *g, const Onnx__ModelProto *model) {
    name_map domains = {0};
    tn_status status = add_imports(g, &domains, model->opset_import, model->n_opset_import);
    for (size_t i = 0; status == TN_OK && i < model->n_functions; i++)
        status = add_imports(g, &domains, model->functions[i]->opset_import,
                             model->functions[i]->n_opset_import);
    name_map_release(&domains);
    return status;
}

static tn_status read_description(graph *g, const Onnx__ModelProto *model) {
    if (model->n_metadata_props > MOST_METADATA_ENTRIES)
        return FAIL(TN_ERROR_UNSUPPORTED, "has more than %d entries of metadata",
                    MOST_METADATA_ENTRIES);
    for (size_t i = 0; i < model->n_metadata_props; i++)
        TRY(graph_set_metadata(g, text_or_empty(model->metadata_props[i]->key),
                               text_or_empty(model->metadata_props[i]->value)));
    g->model_version = model->model_version;
    TRY(keep_text(g, &g->name, model->graph->name));
    TRY(keep_text(g, &g->doc, model->graph->doc_string));
    TRY(keep_text(g, &g->model_doc, model->doc_string));
    return keep_text(g, &g->model_domain, model->domain);
}

static const Onnx__OperatorSetIdProto *default_import(Onnx__OperatorSetIdProto *const *imports,
                                                      size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!*canonical_domain(imports[i]->domain))
            return imports[i];
    return NULL;
}

/* ONNX demands that a function's operators mean the same at its opset and at the model's. */
static tn_status read_opset(int *opset, const Onnx__ModelProto *model) {
    if (!model->n_opset_import)
        return FAIL(TN_ERROR_FORMAT, "names no opset: it is truncated, or too old to read");
    const Onnx__OperatorSetIdProto *import =
        default_import(model->opset_import, model->n_opset_import);
    for (size_t i = 0; !import && i < model->n_functions; i++)
        import =
            default_import(model->functions[i]->opset_import, model->functions[i]->n_opset_import);
    int64_t version = import ? import->version : GRAPH_OPSET;
    if (version < OLDEST_OPSET || version > GRAPH_OPSET)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "uses opset %" PRId64
                    ", which is too %s: thinnet reads opsets %d to %d. Export "
                    "it again, or convert it with onnx.version_converter",
                    version, version < OLDEST_OPSET ? "old" : "new", OLDEST_OPSET, GRAPH_OPSET);
    *opset = (int)version;
    return TN_OK;
}

static tn_status read_model(reader *r, const Onnx__ModelProto *model) {
    if (!model->graph)
        return FAIL(TN_ERROR_FORMAT, "has no graph: it is truncated, or is not an ONNX file");
    int opset;
    TRY(read_opset(&opset, model));
    TRY(graph_new(&r->graph));
    r->graph->is_own_file = strcmp(text_or_empty(model->producer_name), PRODUCER) == 0;
    TRY(read_description(r->graph, model));
    TRY(read_imports(r->graph, model));
    TRY(read_initializers(r, model->graph));
    TRY(read_inputs(r, model->graph));
    TRY(read_nodes(r, model));
    TRY(keep_foreign_types(r, model->graph));
    TRY(read_outputs(r, model->graph));
    TRY(read_labels(r->graph, model->graph));
    TRY(blame_nodes(r->graph));
    TRY(graph_sort(r->graph));
    return upgrade_opset(r, opset);
}

/* Some tools leave the types of outputs out. */
static tn_status complete_outputs(graph *g) {
    tn_dtype *dtypes = graph_file_dtypes(g);
    if (!dtypes)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->outputs.count; i++) {
        edge *e = g->outputs.items[i];
        if (!e->dtype && !e->producer->unsupported_reason)
            edge_set_file_dtype(e, dtypes[e->index]);
    }
    mem_free(dtypes);
    return TN_OK;
}

static tn_status interpret(graph *g) {
    TRY(read_sequences(g));
    TRY(expand_fused(g));
    TRY(complete_outputs(g));
    TRY(read_packed(g));
    TRY(read_layers(g));
    TRY(expand_integer_products(g));
    TRY(read_pairs(g));
    TRY(names_restore(g));
    return undo_exporters_habits(g);
}

/* `path` is where external data is looked for, or NULL. The caller frees the graph, even on
 * failure. */
static tn_status read_source(graph **out, byte_source from, const char *path) {
    Onnx__ModelProto *model;
    TRY(onnx_parse(&model, &from));
    reader r = {.source = from,
                .external.model_path = path,
                .most_graph_bytes = GRAPH_BYTES_BEYOND_FILE + 2 * from.length};
    tn_status status = read_model(&r, model);
    if (status == TN_OK) {
        r.graph->file_bytes = from.length + r.external.file_bytes;
        status = external_list_paths(&r.external, r.graph);
    }
    *out = r.graph;
    external_release(&r.external);
    name_map_release(&r.functions);
    name_map_release(&r.constants);
    region_release(&r.scratch);
    onnx_free_parsed(model);
    return status;
}

/* A writer replaces the model before it touches the data, so unless the model was replaced
 * meanwhile, the data that was read is its own. */
static tn_status read_one_version(graph **out, const char *path) {
    for (int attempt = 0; attempt < MOST_READINGS; attempt++) {
        int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not block. */
        if (descriptor < 0)
            return FAIL(TN_ERROR_IO, "%s", strerror(errno));
        byte_source from;
        tn_status status = source_from_file(&from, descriptor);
        if (status == TN_OK)
            status = read_source(out, from, path);
        bool is_stale =
            (status != TN_OK || (*out)->external_path_count) && !path_leads_to(path, descriptor);
        close(descriptor);
        if (!is_stale)
            return status;
        graph_free(*out);
        *out = NULL;
    }
    return FAIL(
        TN_ERROR_IO,
        "was replaced each of the %d times that it was read; stop the program that writes it",
        MOST_READINGS);
}

static tn_status finish_reading(graph **g, tn_status status, const char *label) {
    if (status == TN_OK)
        status = interpret(*g);
    if (status == TN_OK)
        return TN_OK;
    graph_free(*g);
    *g = NULL;
    return FAIL_WITHIN(status, "%s", label);
}

tn_status onnx_read(graph **out, const char *path) {
    *out = NULL;
    return finish_reading(out, read_one_version(out, path), path);
}

tn_status onnx_read_memory(graph **out, const void *bytes, size_t length, const char *label) {
    *out = NULL;
    byte_source from = {.memory = bytes, .length = length};
    return finish_reading(out, read_source(out, from, NULL), label);
}
