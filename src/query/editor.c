#include "query/editor.h"

#include <inttypes.h>

#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"
#include "ops/operator.h"

enum {
    MOST_SHARED_BYTES = 8192
};

tn_status editor_finish(editor *e) {
    name_map_release(&e->constants);
    region_release(&e->scratch);
    return e->status;
}

bool edit_ok(editor *e, tn_status status) {
    if (e->status == TN_OK)
        e->status = status;
    return e->status == TN_OK;
}

static void *noted(editor *e, void *memory) {
    return edit_ok(e, memory ? TN_OK : TN_ERROR_MEMORY) ? memory : NULL;
}

void *edit_alloc(editor *e, size_t count, size_t size) {
    return noted(e, region_alloc(&e->scratch, count, size));
}

short_name short_name_of(size_t serial) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    short_name name = {0};
    char *next = name.text;
    for (size_t rest = serial + 1; rest; rest = (rest - 1) / (sizeof letters - 1))
        *next++ = letters[(rest - 1) % (sizeof letters - 1)];
    return name;
}

edge *edit_edge(editor *e, const char *suffix) {
    const char *name = noted(e, e->stem ? region_format(&e->scratch, "%s_%s", e->stem, suffix)
                                        : region_format(&e->scratch, "%c%s", PACKED_MARK,
                                                        short_name_of(e->serial++).text));
    edge *added;
    return name && edit_ok(e, graph_add_edge(&added, e->graph, name)) ? added : NULL;
}

void edit_swap_names(editor *e, edge *a, edge *b) {
    if (!a || !b)
        return;
    const char *name = a->name;
    a->name = b->name;
    b->name = name;
    edit_ok(e, name_map_put(&e->graph->edges_by_name, a->name, a));
    edit_ok(e, name_map_put(&e->graph->edges_by_name, b->name, b));
}

static const char *key_of(editor *e, const tn_tensor *contents, tn_dtype file_dtype) {
    uint64_t hash = 0;
    for (size_t i = 0, bytes = tensor_bytes(contents); i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)contents->data)[i]) * 0x100000001b3;
    return noted(e, region_format(&e->scratch, "%d %d%s%" PRIx64, e->stem != NULL, (int)file_dtype,
                                  shape_text(&contents->shape).text, hash));
}

static edge *add_constant(editor *e, const char *suffix, const tn_tensor *contents,
                          tn_dtype file_dtype) {
    bool shared = tensor_bytes(contents) <= MOST_SHARED_BYTES && contents->dtype != TN_FLOAT16 &&
                  strcmp(suffix, "quantized") != 0; /* A weight keeps its name and trains alone. */
    const char *key = shared ? key_of(e, contents, file_dtype) : NULL;
    edge *known = key ? name_map_get(&e->constants, key) : NULL;
    if (known && known->data && memcmp(known->data, contents->data, tensor_bytes(contents)) == 0)
        return known;
    edge *added = edit_edge(e, suffix);
    if (!added || !edit_ok(e, edge_set_contents(added, contents)))
        return NULL;
    if (is_sub_byte_type(file_dtype))
        added->stored_dtype = file_dtype;
    return !key || edit_ok(e, name_map_put(&e->constants, key, added)) ? added : NULL;
}

edge *edit_constant(editor *e, const char *suffix, const tn_tensor *contents) {
    return e->status == TN_OK ? add_constant(e, suffix, contents, contents->dtype) : NULL;
}

edge *edit_integers(editor *e, const char *suffix, tn_dtype dtype, const tn_shape *shape,
                    const int32_t *numbers) {
    tn_tensor contents = {.dtype = held_dtype(dtype), .shape = *shape};
    void *data = contents.data = mem_alloc(tensor_bytes(&contents), 1);
    edge *added = NULL;
    if (noted(e, data)) {
        elements_convert(contents.dtype, data, TN_INT32, numbers, tn_shape_count(shape));
        added = add_constant(e, suffix, &contents, dtype);
    }
    mem_free(data);
    return added;
}

edge *edit_scalar(editor *e, tn_dtype dtype, int64_t number) {
    int64_t element = 0;
    element_set_integer(dtype, &element, 0, number);
    return edit_constant(e, "constant", &(tn_tensor){.dtype = dtype, .data = &element});
}

edge *edit_list(editor *e, const int64_t *numbers, int count) {
    return edit_constant(e, "shape",
                         &(tn_tensor){TN_INT64, .shape = SHAPE(count), (void *)numbers});
}

edge *edit_node(editor *e, edge *output, const char *op_type, edge *const *inputs, int count) {
    output = output ? output : edit_edge(e, op_type);
    node *n;
    if (!output || e->status != TN_OK ||
        !edit_ok(e,
                 graph_add_node(&n, e->graph, e->before, op_type, NULL, inputs, count, &output, 1)))
        return NULL;
    n->name = "";
    mem_free(output->data);
    output->data = NULL;
    output->parameter = NULL;
    return output;
}

edge *edit_attribute(editor *e, edge *output, const char *name, int64_t number) {
    return output && edit_ok(e, node_set_int(e->graph, output->producer, name, number)) ? output
                                                                                        : NULL;
}

edge *edit_cast(editor *e, edge *x, tn_dtype dtype) {
    return edit_attribute(e, EDIT(e, NULL, "Cast", x), "to", dtype);
}

tn_status conv_absorb_pad(graph *g, node *conv, node *pad, const int *axes, int rank) {
    const char *rule = node_text(conv, "auto_pad", "NOTSET");
    const attribute *own = rule[0] == 'N' ? node_attribute(conv, "pads", ATTRIBUTE_INTS) : NULL;
    tn_tensor amounts;
    if (!node_is(pad, "Pad") || !node_keeps_grid(pad) || node_input(pad, 3) ||
        strcmp(node_text(pad, "mode", "constant"), "constant") != 0 ||
        (strcmp(rule, "NOTSET") != 0 && strcmp(rule, "VALID") != 0) || rank < 3 ||
        !edge_constant(node_input(pad, 1), &amounts) ||
        tn_shape_count(&amounts.shape) != 2 * (size_t)rank ||
        (own && own->count != 2 * (size_t)(rank - 2)))
        return TN_OK;
    int64_t pads[2 * TN_MAX_RANK];
    size_t count = 0;
    for (int i = 0; i < 2 * rank; i++) {
        int from = i / rank * rank + axes[i % rank];
        int64_t amount = element_get_integer(amounts.dtype, amounts.data, (size_t)from);
        bool spatial = i % rank >= 2;
        if (amount < 0 || (!spatial && amount) ||
            (spatial && __builtin_add_overflow(amount, own ? own->ints[count] : 0, &pads[count])))
            return TN_OK;
        count += spatial;
    }
    TRY(node_set_ints(g, conv, "pads", pads, count));
    node_remove_attribute(conv, "auto_pad");
    node_become_identity(pad, pad->inputs[0]);
    return TN_OK;
}

typedef struct copy_dropper {
    graph *graph;
    size_t *uses;
    edge **replacements;
} copy_dropper;

static void drop_copy(const copy_dropper *d, node *n) {
    edge *from = n->inputs[0], *to = n->outputs[0];
    bool is_output = graph_has_output(d->graph, to);
    bool merges = d->uses[from->index] == 1 && !(from->quantizer && to->quantizer);
    if (is_output ? !merges || !from->producer : to->quantizer && !merges)
        return;
    graph_remove_node(d->graph, n);
    edge *kept = is_output ? to : from, *gone = is_output ? from : to;
    if (gone->quantizer)
        kept->quantizer = gone->quantizer;
    gone->quantizer = NULL;
    if (is_output) {
        node_replace_output(from, to);
    } else {
        d->replacements[to->index] = from;
        d->uses[from->index] += d->uses[to->index] - 1;
    }
}

tn_status graph_drop_copies(graph *g, bool (*is_copy)(const node *n, const tn_dtype *file_dtypes)) {
    copy_dropper d = {g, graph_count_uses(g), mem_alloc(g->edges.count, sizeof *d.replacements)};
    tn_dtype *dtypes = graph_file_dtypes(g);
    bool ready = d.uses && d.replacements && dtypes;
    for (node *n = g->first; ready && n; n = n->next) {
        node_replace_inputs(n, d.replacements);
        if (node_input(n, 0) && node_first_output(n) && is_copy(n, dtypes))
            drop_copy(&d, n);
    }
    mem_free(d.uses);
    mem_free(d.replacements);
    mem_free(dtypes);
    return ready ? TN_OK : TN_ERROR_MEMORY;
}
