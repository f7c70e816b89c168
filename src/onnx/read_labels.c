#include "onnx/read_labels.h"

#include <inttypes.h>

#include "base/memory.h"
#include "graph/dtype.h"
#include "onnx/metadata.h"
#include "query/facts.h"

#define CLASSES_KEY "thinnet.classes"

enum {
    MOST_VIEWS = 8
};

static bool is_ml(const node *n, const char *op_type) {
    return n && strcmp(n->domain, "ai.onnx.ml") == 0 && strcmp(n->op_type, op_type) == 0 &&
           node_input(n, 0);
}

static void stand_in(edge *e, tn_dtype dtype, tn_shape shape) {
    e->obstacle = NULL;
    e->dtype = dtype;
    e->shape = shape;
}

static void read_scores(edge *output) {
    const attribute *keys = node_attribute(output->producer, "classlabels_int64s", ATTRIBUTE_INTS);
    keys = keys ? keys : node_attribute(output->producer, "classlabels_strings", ATTRIBUTE_STRINGS);
    stand_in(output, TN_FLOAT32, SHAPE(-1, keys ? (int64_t)keys->count : -1));
}

/* The stored labels, if the output is the one of them that an ArgMax picks. Strings must have no
 * other use on the way, as only these nodes do to an index what they would to its string. */
static edge *labels_behind(const edge *output, const size_t *uses) {
    const edge *e = output;
    bool is_alone = uses[e->index] == 1;
    for (int i = 0; i < MOST_VIEWS && node_is_any(e->producer, "Cast Identity Reshape") &&
                    !e->producer->unsupported_reason && node_input(e->producer, 0);
         i++) {
        is_alone &= !node_is(e->producer, "Cast");
        e = e->producer->inputs[0];
        is_alone &= uses[e->index] == 1;
    }
    const node *pick = e->producer;
    if (!is_ml(pick, "ArrayFeatureExtractor") || !node_input(pick, 1) ||
        !node_is(pick->inputs[1]->producer, "ArgMax"))
        return NULL;
    edge *labels = pick->inputs[0];
    return !labels->obstacle || (is_alone && uses[labels->index] == 1) ? labels : NULL;
}

static const Onnx__TensorProto *stored_strings(const Onnx__GraphProto *source, const edge *e) {
    for (size_t i = 0; i < source->n_initializer; i++) {
        const Onnx__TensorProto *t = source->initializer[i];
        if (strcmp(text_or_empty(t->name), e->name) == 0)
            return t->data_type == ONNX__TENSOR_PROTO__DATA_TYPE__STRING && t->n_dims == 1 &&
                           t->dims[0] == (int64_t)t->n_string_data
                       ? t
                       : NULL;
    }
    return NULL;
}

/* Frees `names`. It has fewer than `count` if one was not valid text. */
static tn_status name_classes(graph *g, json_t *names, size_t count) {
    if (json_array_size(names) != count || graph_metadata(g, CLASSES_KEY)) {
        json_decref(names);
        return TN_OK;
    }
    json_t *entry = json_pack("{s:i, s:o}", "version", 1, "names", names);
    char *text = NULL;
    tn_status status = entry ? metadata_format(&text, entry) : TN_ERROR_MEMORY;
    if (status == TN_OK)
        status = graph_set_metadata(g, CLASSES_KEY, text);
    mem_free(text);
    json_decref(entry);
    return status;
}

static tn_status read_strings(graph *g, edge *output, edge *labels, const Onnx__TensorProto *t) {
    size_t count = t->n_string_data;
    int64_t *indices = labels->data = mem_alloc_aligned(count, sizeof *indices);
    if (!indices)
        return TN_ERROR_MEMORY;
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++) {
        ProtobufCBinaryData name = t->string_data[i];
        indices[i] = (int64_t)i;
        if (!name.len || !memchr(name.data, 0, name.len))
            json_array_append_new(names, json_stringn(text_or_empty((char *)name.data), name.len));
    }
    stand_in(labels, TN_INT64, SHAPE((int64_t)count));
    stand_in(output, TN_INT64, (tn_shape){.rank = -1});
    return name_classes(g, names, count);
}

/* Labels that count from 0 say nothing. */
static tn_status read_integers(graph *g, const edge *labels) {
    size_t count = tn_shape_count(&labels->shape), plain = 0;
    while (plain < count &&
           element_get_integer(labels->dtype, labels->data, plain) == (int64_t)plain)
        plain++;
    if (plain == count)
        return TN_OK;
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            names, json_sprintf("%" PRId64, element_get_integer(labels->dtype, labels->data, i)));
    return name_classes(g, names, count);
}

/* Only the first output of labels is looked at, since each takes a search of the initializers. */
tn_status read_labels(graph *g, const Onnx__GraphProto *source) {
    size_t *uses = graph_count_uses(g);
    if (!uses)
        return TN_ERROR_MEMORY;
    edge *chosen = NULL, *labels = NULL;
    for (size_t i = 0; i < g->outputs.count; i++) {
        edge *output = g->outputs.items[i];
        if (is_ml(output->producer, "ZipMap") && uses[output->index] == 1)
            read_scores(output);
        else if (!labels)
            labels = labels_behind(chosen = output, uses);
    }
    mem_free(uses);
    const Onnx__TensorProto *strings = labels ? stored_strings(source, labels) : NULL;
    if (strings)
        return read_strings(g, chosen, labels, strings);
    return labels && labels->data && !dtype_is_float(labels->dtype) ? read_integers(g, labels)
                                                                    : TN_OK;
}
