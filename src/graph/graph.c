#include "graph/graph.h"

#include <string.h>

#include "base/memory.h"
#include "graph/dtype.h"

tn_status graph_new(graph **out) {
    *out = mem_alloc(1, sizeof **out);
    return *out ? TN_OK : TN_ERROR_MEMORY;
}

void graph_free(graph *g) {
    if (!g)
        return;
    for (size_t i = 0; i < g->edges.count; i++)
        mem_free(g->edges.items[i]->data);
    for (size_t i = 0; i < g->metadata_count; i++) {
        mem_free(g->metadata[i].key);
        mem_free(g->metadata[i].text);
    }
    mem_free(g->metadata);
    mem_free(g->edges.items);
    mem_free(g->inputs.items);
    mem_free(g->outputs.items);
    name_map_release(&g->edges_by_name);
    region_release(&g->memory);
    mem_free(g);
}

tn_status edge_list_append(edge_list *list, edge *e) {
    TRY(mem_reserve(&list->items, &list->capacity, list->count + 1, sizeof *list->items));
    list->items[list->count++] = e;
    return TN_OK;
}

edge *graph_find_edge(const graph *g, const char *name) {
    return name_map_get(&g->edges_by_name, name);
}

tn_status graph_add_edge(edge **out, graph *g, const char *name) {
    const char *unused = region_copy_text(&g->memory, name);
    for (size_t suffix = 1; unused && graph_find_edge(g, unused); suffix++)
        unused = region_format(&g->memory, "%s_%zu", name, suffix);
    edge *e = unused ? region_alloc(&g->memory, 1, sizeof *e) : NULL;
    if (!e)
        return TN_ERROR_MEMORY;
    *e = (edge){.name = unused, .index = g->edges.count, .shape.rank = -1};
    TRY(edge_list_append(&g->edges, e));
    TRY(name_map_put(&g->edges_by_name, e->name, e));
    *out = e;
    return TN_OK;
}

tn_status graph_rename_edge(graph *g, edge *e, const char *name) {
    if (graph_find_edge(g, name))
        return TN_OK;
    name = region_copy_text(&g->memory, name);
    TRY(name ? name_map_put(&g->edges_by_name, name, e) : TN_ERROR_MEMORY);
    name_map_forget(&g->edges_by_name, e->name);
    e->name = name;
    return TN_OK;
}

tn_status graph_add_initializer(edge **out, graph *g, const char *name, const tn_tensor *tensor) {
    edge *e;
    TRY(graph_add_edge(&e, g, name));
    size_t bytes = tensor_bytes(tensor);
    e->data = mem_alloc_aligned(bytes, 1);
    if (!e->data)
        return TN_ERROR_MEMORY;
    if (tensor->data)
        memcpy(e->data, tensor->data, bytes);
    else
        memset(e->data, 0, bytes);
    e->dtype = tensor->dtype;
    e->shape = tensor->shape;
    *out = e;
    return TN_OK;
}

tn_status graph_add_node(node **out, graph *g, node *before, const char *op_type, const char *name,
                         edge *const *inputs, int input_count, edge *const *outputs,
                         int output_count) {
    if (!name || !*name)
        name = output_count && outputs[0] ? outputs[0]->name : op_type;
    node *n = region_alloc(&g->memory, 1, sizeof *n);
    if (!n)
        return TN_ERROR_MEMORY;
    *n = (node){.previous = before ? before->previous : g->last,
                .next = before,
                .name = region_copy_text(&g->memory, name),
                .op_type = region_copy_text(&g->memory, op_type),
                .domain = "",
                .input_count = input_count,
                .output_count = output_count,
                .inputs = region_copy(&g->memory, inputs, (size_t)input_count, sizeof *inputs),
                .outputs = region_copy(&g->memory, outputs, (size_t)output_count, sizeof *outputs)};
    if (!n->name || !n->op_type || !n->inputs || !n->outputs)
        return TN_ERROR_MEMORY;
    *(n->previous ? &n->previous->next : &g->first) = n;
    *(n->next ? &n->next->previous : &g->last) = n;
    for (int i = 0; i < output_count; i++)
        if (outputs[i])
            outputs[i]->producer = n;
    *out = n;
    return TN_OK;
}

void graph_remove_node(graph *g, node *n) {
    *(n->previous ? &n->previous->next : &g->first) = n->next;
    *(n->next ? &n->next->previous : &g->last) = n->previous;
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i] && n->outputs[i]->producer == n)
            n->outputs[i]->producer = NULL;
}

tn_status node_set_input(graph *g, node *n, int position, edge *e) {
    if (position >= n->input_count) {
        edge **longer = region_alloc(&g->memory, (size_t)position + 1, sizeof *longer);
        if (!longer)
            return TN_ERROR_MEMORY;
        memcpy(longer, n->inputs, (size_t)n->input_count * sizeof *longer);
        n->inputs = longer;
        n->input_count = position + 1;
    }
    n->inputs[position] = e;
    return TN_OK;
}

tn_status graph_add_import(graph *g, const char *domain, int64_t version) {
    opset_import import = {NULL, region_copy_text(&g->memory, domain), version};
    opset_import **end = &g->imports;
    while (*end)
        end = &(*end)->next;
    *end = import.domain ? region_copy(&g->memory, &import, 1, sizeof import) : NULL;
    return *end ? TN_OK : TN_ERROR_MEMORY;
}

static metadata_entry *find_metadata(const graph *g, const char *key) {
    for (size_t i = 0; i < g->metadata_count; i++)
        if (strcmp(g->metadata[i].key, key) == 0)
            return &g->metadata[i];
    return NULL;
}

const char *graph_metadata(const graph *g, const char *key) {
    const metadata_entry *entry = find_metadata(g, key);
    return entry ? entry->text : NULL;
}

static void remove_metadata(graph *g, metadata_entry *entry) {
    mem_free(entry->key);
    mem_free(entry->text);
    size_t following = --g->metadata_count - (size_t)(entry - g->metadata);
    memmove(entry, entry + 1, following * sizeof *entry);
}

tn_status graph_set_metadata(graph *g, const char *key, const char *text) {
    TRY(mem_reserve(&g->metadata, &g->metadata_capacity, g->metadata_count + 1,
                    sizeof *g->metadata));
    metadata_entry *entry = find_metadata(g, key);
    if (!text) {
        if (entry)
            remove_metadata(g, entry);
        return TN_OK;
    }
    metadata_entry fresh = {mem_copy_text(key), mem_copy_text(text)}, replaced = fresh;
    bool copied = fresh.key && fresh.text;
    if (copied) {
        replaced = entry ? *entry : (metadata_entry){0};
        *(entry ? entry : &g->metadata[g->metadata_count++]) = fresh;
    }
    mem_free(replaced.key);
    mem_free(replaced.text);
    return copied ? TN_OK : TN_ERROR_MEMORY;
}
