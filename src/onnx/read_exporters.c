/* Undoes what exporters do to a network's tensors that would change how it trains: it parts those
 * that were merged for being equal, and makes initializers of weights in Constant nodes. */
#include "base/memory.h"
#include "graph/dtype.h"
#include "onnx/reader.h"
#include "query/recurrent_layers.h"

enum {
    /* Copies may take this many times the initializers' bytes: enough for a fresh network whose
     * blocks are all clones of one, and a bound on what a small file can cost. */
    MOST_GROWTH = 64,
    SMALL_ALLOWANCE = 16 << 20
};

typedef struct tidier {
    graph *graph;
    size_t *uses; /* Of the edges there were at the start. */
    size_t edge_count;
    size_t spare_bytes;
    bool has_float_initializers, may_hide_merges;
} tidier;

static bool is_float_initializer(const edge *e) {
    return e && e->data && e->dtype == TN_FLOAT32;
}

static size_t bytes_of(const edge *e) {
    return tn_shape_count(&e->shape) * tn_dtype_size(e->dtype);
}

static bool is_uniform(const tn_tensor *tensor) {
    size_t size = tn_dtype_size(tensor->dtype), bytes = tensor_bytes(tensor);
    return bytes <= size || memcmp(tensor->data, (char *)tensor->data + size, bytes - size) == 0;
}

static bool may_copy(const tidier *t, const edge *e) {
    return is_float_initializer(e) && !e->quantizer && e->index < t->edge_count &&
           bytes_of(e) <= t->spare_bytes;
}

static tn_status copy_initializer(tidier *t, edge *copy, const edge *source) {
    t->spare_bytes -= bytes_of(source);
    t->uses[source->index]--;
    TRY(edge_set_contents(copy, &(tn_tensor){TN_FLOAT32, .shape = source->shape, source->data}));
    copy->stored_dtype = source->stored_dtype;
    return TN_OK;
}

/* PyTorch's legacy exporter keeps one of several equal tensors, and makes the rest Identity nodes.
 * Layers that really share a tensor name it directly. */
static tn_status unmerge_identities(tidier *t) {
    FOR_EACH_NODE (n, t->graph) {
        edge *source = node_input(n, 0), *copy = node_first_output(n);
        if (!node_is(n, "Identity") || n->unsupported_reason || !copy || copy->dtype ||
            !may_copy(t, source) || t->uses[source->index] < 2)
            continue;
        t->may_hide_merges = false;
        graph_remove_node(t->graph, n);
        TRY(copy_initializer(t, copy, source));
    }
    return TN_OK;
}

/* Other exporters merge equal tensors without a trace. What gives them away is that all their
 * elements are equal too, as in a fresh bias, scale or statistic. */
static tn_status unmerge_operand(tidier *t, node *n, int input) {
    const edge *source = n->inputs[input];
    input_role role = node_input_role(n, input);
    tn_tensor contents;
    if ((role != ROLE_BIAS && role != ROLE_SCALE && role != ROLE_STATISTIC) ||
        !may_copy(t, source) || t->uses[source->index] < 2 || !edge_constant(source, &contents) ||
        (tn_shape_count(&source->shape) == 1 && node_is_arithmetic(n)))
        return TN_OK;
    if (!is_uniform(&contents)) {
        t->uses[source->index] = 0; /* So that it is not searched again. */
        return TN_OK;
    }
    const char *name =
        region_format(&t->graph->memory, "%s_%zu", source->name, t->uses[source->index] - 1);
    TRY(name ? graph_add_edge(&n->inputs[input], t->graph, name) : TN_ERROR_MEMORY);
    return copy_initializer(t, n->inputs[input], source);
}

static tn_status unmerge_uniform_tensors(tidier *t) {
    FOR_EACH_NODE_REVERSED (n, t->graph)
        for (int i = n->input_count - 1; i >= 0; i--)
            TRY(unmerge_operand(t, n, i));
    return TN_OK;
}

/* An exporter that knows of initializers keeps Constant nodes for what does not train: the ones and
 * zeros of a normalization without scale and bias, or a table of positions that is added. */
static bool belongs_to_layer(const tidier *t, const edge_usage *use, const tn_tensor *contents) {
    if (!use->consumer || use->role == ROLE_DATA || use->role == ROLE_SETTING)
        return false;
    if (node_is_arithmetic(use->consumer))
        return !t->has_float_initializers && contents->shape.rank > 0;
    return use->role == ROLE_WEIGHT || node_is(use->consumer, "BatchNormalization") ||
           (contents->shape.rank > 0 && !t->has_float_initializers) || !is_uniform(contents);
}

/* PyTorch reorders the gates of an LSTMCell with Slice and Concat. */
static bool is_recurrent_part(const edge_usage *use, const edge_usage *usage) {
    int input = recurrent_input_of(use, usage);
    return input >= RECURRENT_W && input <= RECURRENT_B;
}

static tn_status promote_constants(tidier *t, const edge_usage *usage) {
    FOR_EACH_NODE (n, t->graph) {
        edge *e = node_first_output(n);
        tn_tensor contents;
        if (n->unsupported_reason || !edge_constant(e, &contents) ||
            (contents.dtype != TN_FLOAT32 && contents.dtype != TN_FLOAT16) ||
            !(belongs_to_layer(t, &usage[e->index], &contents) ||
              is_recurrent_part(&usage[e->index], usage)))
            continue;
        graph_remove_node(t->graph, n);
        TRY(edge_set_contents(e, &contents));
    }
    return TN_OK;
}

/* A network that was exported while training would go on dropping in any other runtime. */
static void drop_training_modes(graph *g) {
    tn_tensor mode;
    FOR_EACH_NODE (n, g)
        if (node_is(n, "Dropout") && n->input_count == 3 && edge_constant(n->inputs[2], &mode))
            n->input_count = n->inputs[1] ? 2 : 1;
}

/* A node goes by its first output, which a recurrent layer may leave out. */
static tn_status name_sequences(graph *g) {
    FOR_EACH_NODE (n, g) {
        if (!node_is_recurrent(n) || !n->output_count || n->outputs[0])
            continue;
        const char *name = region_format(&g->memory, "%s_sequence", n->name);
        TRY(name ? graph_add_edge(&n->outputs[0], g, name) : TN_ERROR_MEMORY);
        n->outputs[0]->producer = n;
    }
    return TN_OK;
}

static tn_status tidy_with(tidier *t) {
    for (size_t i = 0; i < t->edge_count; i++) {
        const edge *e = t->graph->edges.items[i];
        if (!is_float_initializer(e))
            continue;
        t->spare_bytes += MOST_GROWTH * bytes_of(e);
        t->has_float_initializers = t->has_float_initializers || tn_shape_count(&e->shape) > 1;
    }
    edge_usage *usage = graph_usage(t->graph);
    tn_status status = usage ? promote_constants(t, usage) : TN_ERROR_MEMORY;
    mem_free(usage);
    TRY(status);
    TRY(unmerge_identities(t));
    return t->may_hide_merges ? unmerge_uniform_tensors(t) : TN_OK;
}

tn_status undo_exporters_habits(graph *g) {
    drop_training_modes(g);
    TRY(name_sequences(g));
    tidier t = {g, graph_count_uses(g), g->edges.count, SMALL_ALLOWANCE,
                .may_hide_merges = !g->is_own_file};
    tn_status status = t.uses ? tidy_with(&t) : TN_ERROR_MEMORY;
    mem_free(t.uses);
    return status;
}
