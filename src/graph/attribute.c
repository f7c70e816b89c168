#include "graph/attribute.h"

#include <string.h>

#include "graph/dtype.h"

const attribute *node_attribute(const node *n, const char *name, attribute_kind kind) {
    for (const attribute *a = n->attributes; a; a = a->next)
        if (a->kind == kind && strcmp(a->name, name) == 0)
            return a;
    return NULL;
}

int64_t node_int(const node *n, const char *name, int64_t fallback) {
    const attribute *a = node_attribute(n, name, ATTRIBUTE_INT);
    return a ? a->ints[0] : fallback;
}

float node_float(const node *n, const char *name, float fallback) {
    const attribute *a = node_attribute(n, name, ATTRIBUTE_FLOAT);
    return a ? a->floats[0] : fallback;
}

const char *node_text(const node *n, const char *name, const char *fallback) {
    const attribute *a = node_attribute(n, name, ATTRIBUTE_STRING);
    return a ? a->text : fallback;
}

static const char **copy_texts(region *memory, const attribute *a) {
    const char **texts = region_alloc(memory, a->count, sizeof *texts);
    for (size_t i = 0; texts && i < a->count; i++)
        if (!(texts[i] = region_copy_text(memory, a->texts[i])))
            return NULL;
    return texts;
}

static const void *copy_contents(region *memory, attribute *a) {
    switch (a->kind) {
    case ATTRIBUTE_OPAQUE:
        return a->message.bytes = region_copy(memory, a->message.bytes, a->message.size, 1);
    case ATTRIBUTE_STRINGS: return a->texts = copy_texts(memory, a);
    case ATTRIBUTE_GRAPH:
    case ATTRIBUTE_GRAPHS:
    case ATTRIBUTE_INT:
    case ATTRIBUTE_INTS: return a->ints = region_copy(memory, a->ints, a->count, sizeof *a->ints);
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        return a->floats = region_copy(memory, a->floats, a->count, sizeof *a->floats);
    case ATTRIBUTE_STRING: return a->text = region_copy_text(memory, a->text);
    case ATTRIBUTE_TENSOR:
        return a->tensor.data = region_copy(memory, a->tensor.data, tensor_bytes(&a->tensor), 1);
    }
    return NULL;
}

tn_status node_set_attribute(graph *g, node *n, const attribute *source) {
    attribute *a = region_copy(&g->memory, source, 1, sizeof *a);
    if (!a || !copy_contents(&g->memory, a))
        return TN_ERROR_MEMORY;
    a->name = region_copy_text(&g->memory, source->name);
    if (!a->name)
        return TN_ERROR_MEMORY;
    a->next = NULL;
    node_remove_attribute(n, a->name);
    attribute **end = &n->attributes;
    while (*end)
        end = &(*end)->next;
    *end = a;
    return TN_OK;
}

tn_status node_set_int(graph *g, node *n, const char *name, int64_t number) {
    return node_set_attribute(
        g, n, &(attribute){.name = name, .kind = ATTRIBUTE_INT, .count = 1, .ints = &number});
}

tn_status node_set_ints(graph *g, node *n, const char *name, const int64_t *numbers, size_t count) {
    return node_set_attribute(
        g, n, &(attribute){.name = name, .kind = ATTRIBUTE_INTS, .count = count, .ints = numbers});
}

tn_status node_set_float(graph *g, node *n, const char *name, float number) {
    return node_set_attribute(
        g, n, &(attribute){.name = name, .kind = ATTRIBUTE_FLOAT, .count = 1, .floats = &number});
}

tn_status node_set_text(graph *g, node *n, const char *name, const char *text) {
    return node_set_attribute(g, n,
                              &(attribute){.name = name, .kind = ATTRIBUTE_STRING, .text = text});
}

void node_remove_attribute(node *n, const char *name) {
    for (attribute **link = &n->attributes; *link; link = &(*link)->next)
        if (strcmp((*link)->name, name) == 0) {
            *link = (*link)->next;
            return;
        }
}

static tn_tensor attribute_as_tensor(const attribute *a) {
    tn_shape list = SHAPE((int64_t)a->count);
    switch (a->kind) {
    case ATTRIBUTE_TENSOR: return a->tensor;
    case ATTRIBUTE_INT: return (tn_tensor){TN_INT64, .data = (void *)a->ints};
    case ATTRIBUTE_INTS: return (tn_tensor){TN_INT64, .shape = list, .data = (void *)a->ints};
    case ATTRIBUTE_FLOAT: return (tn_tensor){TN_FLOAT32, .data = (void *)a->floats};
    case ATTRIBUTE_FLOATS: return (tn_tensor){TN_FLOAT32, .shape = list, .data = (void *)a->floats};
    default: return (tn_tensor){0};
    }
}

bool edge_constant(const edge *e, tn_tensor *contents) {
    const node *n = e ? e->producer : NULL;
    *contents = (tn_tensor){0};
    if (e && e->data)
        *contents = (tn_tensor){.dtype = e->dtype, .shape = e->shape, .data = e->data};
    else if (n && !*n->domain && strcmp(n->op_type, "Constant") == 0 && n->attributes)
        *contents = attribute_as_tensor(n->attributes);
    return contents->data != NULL;
}
