/* Makes a deep copy of a graph. */
#include "graph/clone.h"

#include "base/memory.h"
#include "graph/attribute.h"
#include "graph/subgraph.h"

static tn_status copy_text(graph *to, const char **copy, const char *text) {
    *copy = text ? region_copy_text(&to->memory, text) : NULL;
    return text && !*copy ? TN_ERROR_MEMORY : TN_OK;
}

static tn_status copy_message(graph *to, opaque *copy, opaque message) {
    if (!message.bytes)
        return TN_OK;
    *copy = (opaque){region_copy(&to->memory, message.bytes, message.size, 1), message.size};
    return copy->bytes ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status copy_type(graph *to, edge *e, const edge *source) {
    e->dtype = source->dtype;
    e->stored_dtype = source->stored_dtype;
    e->shape = source->shape;
    for (int axis = 0; axis < source->shape.rank; axis++)
        TRY(copy_text(to, &e->dim_names[axis], source->dim_names[axis]));
    TRY(copy_text(to, &e->obstacle, source->obstacle));
    return copy_message(to, &e->file_type, source->file_type);
}

static tn_status clone_edge(edge **out, graph *to, const edge *source) {
    edge *e;
    if (source->data)
        TRY(graph_add_initializer(
            &e, to, source->name,
            &(tn_tensor){.dtype = source->dtype, .shape = source->shape, .data = source->data}));
    else
        TRY(graph_add_edge(&e, to, source->name));
    TRY(copy_message(to, &e->file_tensor, source->file_tensor));
    TRY(copy_message(to, &e->file_sparse_tensor, source->file_sparse_tensor));
    *out = e;
    return copy_type(to, e, source);
}

static tn_status clone_subgraph(graph *to, node *entry, const subgraph *source) {
    size_t count = (size_t)source->argument_count + (size_t)source->result_count;
    subgraph *copy = region_copy(&to->memory, source, 1, sizeof *copy);
    if (!copy || !(copy->ports = region_alloc(&to->memory, count, sizeof *copy->ports)))
        return TN_ERROR_MEMORY;
    entry->subgraph = copy;
    for (size_t i = 0; i < count; i++) {
        TRY(copy_text(to, &copy->ports[i].name, source->ports[i].name));
        TRY(copy_type(to, &copy->ports[i], &source->ports[i]));
    }
    return copy_text(to, &copy->name, source->name);
}

static edge **twins_of(graph *to, edge *const *all, edge *const *edges, int count) {
    edge **twins = region_alloc(&to->memory, (size_t)count, sizeof *twins);
    for (int i = 0; twins && i < count; i++)
        twins[i] = edges[i] ? all[edges[i]->index] : NULL;
    return twins;
}

static tn_status clone_node(graph *to, edge *const *twins, const node *source) {
    edge **inputs = twins_of(to, twins, source->inputs, source->input_count);
    edge **outputs = twins_of(to, twins, source->outputs, source->output_count);
    if (!inputs || !outputs)
        return TN_ERROR_MEMORY;
    node *n;
    TRY(graph_add_node(&n, to, NULL, source->op_type, source->name, inputs, source->input_count,
                       outputs, source->output_count));
    TRY(copy_text(to, &n->domain, source->domain));
    TRY(copy_text(to, &n->module, source->module));
    TRY(copy_text(to, &n->unsupported_reason, source->unsupported_reason));
    for (const attribute *a = source->attributes; a; a = a->next)
        TRY(node_set_attribute(to, n, a));
    n->is_outdated = source->is_outdated;
    return source->subgraph ? clone_subgraph(to, n, source->subgraph) : TN_OK;
}

static tn_status clone_list(const graph *to, edge_list *list, const edge_list *source) {
    for (size_t i = 0; i < source->count; i++)
        TRY(edge_list_append(list, to->edges.items[source->items[i]->index]));
    return TN_OK;
}

tn_status graph_append(graph *to, const graph *from, edge **twins) {
    for (size_t i = 0; i < from->edges.count; i++)
        TRY(twins[i] ? TN_OK : clone_edge(&twins[i], to, from->edges.items[i]));
    FOR_EACH_NODE (n, from)
        TRY(clone_node(to, twins, n));
    return TN_OK;
}

static tn_status clone_into(graph *to, const graph *from) {
    edge **twins = mem_alloc(from->edges.count, sizeof *twins);
    tn_status status = twins ? graph_append(to, from, twins) : TN_ERROR_MEMORY;
    mem_free(twins);
    TRY(status);
    TRY(clone_list(to, &to->inputs, &from->inputs));
    TRY(clone_list(to, &to->outputs, &from->outputs));
    for (size_t i = 0; i < from->metadata_count; i++)
        TRY(graph_set_metadata(to, from->metadata[i].key, from->metadata[i].text));
    for (const opset_import *import = from->imports; import; import = import->next)
        TRY(graph_add_import(to, import->domain, import->version));
    to->model_version = from->model_version;
    to->file_opset = from->file_opset;
    to->is_own_file = from->is_own_file;
    to->file_bytes = from->file_bytes;
    TRY(copy_text(to, &to->name, from->name));
    TRY(copy_text(to, &to->doc, from->doc));
    TRY(copy_text(to, &to->model_doc, from->model_doc));
    return copy_text(to, &to->model_domain, from->model_domain);
}

tn_status graph_clone(graph **out, const graph *g) {
    TRY(graph_new(out));
    tn_status status = clone_into(*out, g);
    if (status != TN_OK) {
        graph_free(*out);
        *out = NULL;
    }
    return status;
}
