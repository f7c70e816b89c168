#include "compress/search/phases.h"

#include <string.h>

#include <thinnet/quantize.h>

#include "backend/store.h"
#include "base/memory.h"
#include "graph/attribute.h"
#include "query/editor.h"

enum {
    SIDE = 2,
    PHASES = SIDE * SIDE,
    MOST_CHANNELS = 4,
    /* Windows grow by a row and a column, which costs a smaller one more than it gains. */
    LEAST_WINDOW = 3
};

static bool all_are(const node *n, const char *name, int64_t wanted, int64_t fallback) {
    const attribute *a = node_attribute(n, name, ATTRIBUTE_INTS);
    for (size_t i = 0; a && i < a->count; i++)
        if (a->ints[i] != wanted)
            return false;
    return a || fallback == wanted;
}

static bool has_plain_window(const node *n, int64_t stride) {
    const char *rule = node_text(n, "auto_pad", "NOTSET");
    return (strcmp(rule, "NOTSET") == 0 || strcmp(rule, "VALID") == 0) &&
           all_are(n, "strides", stride, 1) && all_are(n, "dilations", 1, 1);
}

static bool is_halving_pool(const node *n) {
    return node_is(n, "MaxPool") && n->output_count == 1 && has_plain_window(n, SIDE) &&
           all_are(n, "kernel_shape", SIDE, 0) && all_are(n, "pads", 0, 0) &&
           !node_int(n, "ceil_mode", 0);
}

static bool is_float_parameter(const edge *e) {
    return e->parameter && edge_file_dtype(e) == TN_FLOAT32 && !e->parameter->info.clusters;
}

static bool is_narrow_convolution(const node *n) {
    if (!node_is(n, "Conv") || node_int(n, "group", 1) != 1 || !has_plain_window(n, 1))
        return false;
    const edge *weight = n->inputs[1], *bias = node_input(n, 2);
    const int64_t *dims = weight->shape.dims;
    return is_float_parameter(weight) && (!bias || is_float_parameter(bias)) &&
           weight->shape.rank == 4 && dims[0] <= MOST_CHANNELS && dims[2] >= LEAST_WINDOW &&
           dims[3] >= LEAST_WINDOW;
}

/* The convolution that only this pool reads, perhaps through a Relu; or NULL. */
static node *convolution_of(const node *pool, const size_t *uses) {
    const edge *x = pool->inputs[0];
    if (uses[x->index] == 1 && node_is(x->producer, "Relu"))
        x = x->producer->inputs[0];
    return uses[x->index] == 1 && is_narrow_convolution(x->producer) ? x->producer : NULL;
}

/* A copy for each phase. A window is shifted to that phase's place, in one that is larger. */
static edge *repeated(editor *e, const edge *source) {
    tn_shape shape = source->shape;
    size_t count = tn_shape_count(&shape), rows = 1, columns = 1, margin = 0;
    shape.dims[0] *= PHASES;
    if (shape.rank > 1) {
        margin = SIDE - 1;
        rows = (size_t)shape.dims[2]++;
        columns = (size_t)shape.dims[3]++;
    }
    float *from = edit_alloc(e, count, sizeof *from);
    float *to = edit_alloc(e, tn_shape_count(&shape), sizeof *to);
    if (!from || !to)
        return NULL;
    parameter_spread(source->parameter, source->parameter->values, from);
    size_t planes = count / (rows * columns);
    for (size_t phase = 0; phase < PHASES; phase++)
        for (size_t row = 0; row < planes * rows; row++) {
            size_t plane = phase * planes + row / rows;
            size_t place = plane * (rows + margin) + row % rows + margin * (phase / SIDE);
            memcpy(to + place * (columns + margin) + margin * (phase % SIDE), from + row * columns,
                   columns * sizeof *to);
        }
    const char *name = region_format(&e->scratch, "%s.phases", source->name);
    edge *result = NULL;
    edit_ok(e, name ? graph_add_initializer(&result, e->graph, name,
                                            &(tn_tensor){TN_FLOAT32, .shape = shape, to})
                    : TN_ERROR_MEMORY);
    return result;
}

static tn_status rewrite(editor *e, node *convolution, node *pool) {
    graph *g = e->graph;
    int64_t sizes[PHASES];
    edge *pooled = pool->inputs[0], *parts[PHASES];
    e->stem = pooled->name;
    for (int phase = 0; phase < PHASES; phase++) {
        sizes[phase] = convolution->inputs[1]->shape.dims[0];
        parts[phase] = edit_edge(e, "phase");
    }
    edge *inputs[] = {pooled, edit_list(e, sizes, PHASES)}, *bias = node_input(convolution, 2);
    edge *weights = repeated(e, convolution->inputs[1]), *biases = bias ? repeated(e, bias) : NULL;
    TRY(e->status);

    convolution->inputs[1] = weights;
    if (bias)
        convolution->inputs[2] = biases;
    node_remove_attribute(convolution, "kernel_shape");
    TRY(node_set_ints(g, convolution, "strides", (int64_t[]){SIDE, SIDE}, 2));
    node *split;
    TRY(graph_add_node(&split, g, pool, "Split", NULL, inputs, 2, parts, PHASES));
    TRY(node_set_int(g, split, "axis", 1));
    pool->op_type = "Max";
    pool->attributes = NULL;
    for (int phase = 0; phase < PHASES; phase++)
        TRY(node_set_input(g, pool, phase, parts[phase]));
    return TN_OK;
}

tn_status phases_fill_blocks(tn_model *model) {
    if (tn_model_quantizer_count(model))
        return TN_OK;
    editor e = {.graph = model->graph};
    size_t *uses = graph_count_uses(e.graph);
    if (!uses)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, e.graph) {
        node *convolution = is_halving_pool(n) ? convolution_of(n, uses) : NULL;
        if (convolution && e.status == TN_OK)
            edit_ok(&e, rewrite(&e, convolution, n));
    }
    mem_free(uses);
    TRY(editor_finish(&e));
    return model_graph_changed(model);
}
