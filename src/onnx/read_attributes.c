/* Reads the attributes of nodes, other than graphs. */
#include <string.h>

#include "base/memory.h"
#include "graph/attribute.h"
#include "onnx/reader.h"

static bool names_a_dtype(const char *name) {
    return !strcmp(name, "to") || !strcmp(name, "dtype") || !strcmp(name, "output_dtype");
}

static const char *text_obstacle(const ProtobufCBinaryData *texts, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (texts[i].len && memchr(texts[i].data, 0, texts[i].len))
            return "a string with a null character";
    return NULL;
}

static const char *attribute_obstacle(const Onnx__AttributeProto *a) {
    switch ((int)a->type) {
    case ATTRIBUTE_TENSOR: return a->t ? tensor_obstacle(a->t) : "a tensor that is missing";
    case ATTRIBUTE_STRING: return text_obstacle(&a->s, 1);
    case ATTRIBUTE_STRINGS: return text_obstacle(a->strings, a->n_strings);
    case ATTRIBUTE_INT:
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
    case ATTRIBUTE_INTS: return NULL;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__SPARSE_TENSOR: return "a sparse tensor";
    default: return "an attribute of a kind that thinnet does not read";
    }
}

/* These give NULL if memory runs out. */
static const char *read_text(reader *r, ProtobufCBinaryData text) {
    return region_format(&r->scratch, "%.*s", (int)text.len,
                         text_or_empty((const char *)text.data));
}

static const char **read_texts(reader *r, const Onnx__AttributeProto *source) {
    const char **texts = region_alloc(&r->scratch, source->n_strings, sizeof *texts);
    for (size_t i = 0; texts && i < source->n_strings; i++)
        if (!(texts[i] = read_text(r, source->strings[i])))
            return NULL;
    return texts;
}

static tn_status read_value(attribute *a, reader *r, const Onnx__AttributeProto *source) {
    switch (a->kind) {
    case ATTRIBUTE_INT: a->ints = &source->i; return TN_OK;
    case ATTRIBUTE_FLOAT: a->floats = &source->f; return TN_OK;
    case ATTRIBUTE_INTS:
        a->ints = source->ints;
        a->count = source->n_ints;
        return TN_OK;
    case ATTRIBUTE_FLOATS:
        a->floats = source->floats;
        a->count = source->n_floats;
        return TN_OK;
    case ATTRIBUTE_STRING:
        a->text = read_text(r, source->s);
        return a->text ? TN_OK : TN_ERROR_MEMORY;
    case ATTRIBUTE_STRINGS:
        a->texts = read_texts(r, source);
        a->count = source->n_strings;
        return a->texts ? TN_OK : TN_ERROR_MEMORY;
    default: return read_tensor(&a->tensor, r, source->t);
    }
}

tn_status read_attribute(reader *r, node *n, const char *name, const Onnx__AttributeProto *source) {
    const char *obstacle = attribute_obstacle(source);
    if (obstacle) {
        TRY(blame_node(r->graph, n, obstacle));
        return keep_attribute(r, n, name, source);
    }
    attribute a = {.name = name, .kind = (attribute_kind)source->type, .count = 1};
    if (a.kind == ATTRIBUTE_INT && source->i && names_a_dtype(name) && !*n->domain)
        TRY(blame_node(r->graph, n, dtype_obstacle(source->i)));
    if (!strcmp(name, "value_string") || !strcmp(name, "value_strings"))
        TRY(blame_node(r->graph, n, "strings"));
    TRY(read_value(&a, r, source));
    tn_status status = node_set_attribute(r->graph, n, &a);
    mem_free(a.tensor.data);
    return status;
}
