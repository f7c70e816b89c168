#include "model/standardize.h"

#include "base/memory.h"
#include "query/editor.h"
#include "query/layers.h"

static bool is_copy(const node *n) {
    return node_is(n, "Identity") || (node_is(n, "Flatten") && node_int(n, "axis", 1) == 1) ||
           (node_is(n, "Cast") && node_int(n, "to", 0) == TN_FLOAT32);
}

/* Whether `n` is a dense layer whose rows are those of `input`. */
static bool find_first_layer(weight_layer *l, const node *n, const edge *input,
                             const edge_usage *usage) {
    if (!layer_of(l, n, usage, NULL) || layer_is_convolution(l))
        return false;
    const edge *e = l->input;
    while (e && is_copy(e->producer))
        e = node_input(e->producer, 0);
    return e == input;
}

static bool may_change(const parameter *p, const edge *operand) {
    return p && parameter_trains(p) && !p->info.clusters && !view_of(operand).stored->stored_dtype;
}

static bool can_shift(const weight_layer *l) {
    return may_change(l->bias, l->addend) && l->beta != 0;
}

static standardizing find_what_is_possible(const edge_usage *usage, const graph *g,
                                           const edge *input) {
    size_t layers = 0;
    standardizing found = STANDARDIZE_BOTH;
    FOR_EACH_NODE (n, g) {
        weight_layer l;
        if (!find_first_layer(&l, n, input, usage))
            continue;
        if (!layer_has_matrix(&l) || !may_change(l.weights, l.weight) || l.input_trailing != 0 ||
            l.inputs != input->shape.dims[1])
            return STANDARDIZE_NOT;
        if (!can_shift(&l))
            found = STANDARDIZE_SCALE;
        layers++;
    }
    return layers ? found : STANDARDIZE_NOT;
}

tn_status model_can_standardize(standardizing *out, const tn_model *model, size_t input) {
    const edge *e = model->graph->inputs.items[input];
    *out = STANDARDIZE_NOT;
    if (edge_file_dtype(e) != TN_FLOAT32 || e->shape.rank != 2 || e->shape.dims[1] < 1)
        return TN_OK;
    edge_usage *usage = graph_usage(model->graph);
    if (!usage)
        return TN_ERROR_MEMORY;
    *out = find_what_is_possible(usage, model->graph, e);
    mem_free(usage);
    return TN_OK;
}

/* W x + b = (W / gains) ((x - means) * gains) + (b + W means) */
static tn_status compensate(const weight_layer *l, const float *means, const float *gains) {
    double *shifts = mem_alloc((size_t)l->outputs, sizeof *shifts);
    if (!shifts)
        return TN_ERROR_MEMORY;
    float *weights = parameter_edit(l->weights);
    for (size_t i = 0; i < l->weights->info.survivors; i++) {
        matrix_place at = layer_place(l, i);
        shifts[at.output] += means ? (double)weights[i] * means[at.input] : 0;
        weights[i] /= gains[at.input];
    }
    float *bias = means && can_shift(l) ? parameter_edit(l->bias) : NULL;
    double factor = l->alpha / (l->result == l->product ? (double)l->beta : 1);
    for (int64_t o = 0; bias && o < l->outputs; o++)
        bias[o] = (float)(bias[o] + factor * shifts[o]);
    mem_free(shifts);
    return TN_OK;
}

static edge *named(edge *e) {
    if (e)
        e->producer->name = e->name;
    return e;
}

/* A Constant node, since an initializer that is added to a layer's result would train. */
static edge *add_numbers(editor *e, const char *suffix, const float *numbers, size_t count) {
    edge *y = named(edit_node(e, edit_edge(e, suffix), "Constant", NULL, 0));
    attribute contents = {.name = "value",
                          .kind = ATTRIBUTE_TENSOR,
                          .count = 1,
                          .tensor = {TN_FLOAT32, .shape = SHAPE((int64_t)count), (void *)numbers}};
    return y && edit_ok(e, node_set_attribute(e->graph, y->producer, &contents)) ? y : NULL;
}

static tn_status insert_nodes(graph *g, const edge *input, const float *means, const float *gains) {
    editor e = {g, .stem = input->name};
    size_t width = (size_t)input->shape.dims[1];
    FOR_EACH_NODE (n, g) {
        weight_layer l;
        if (!find_first_layer(&l, n, input, NULL))
            continue;
        e.before = n;
        edge *x = l.input;
        if (means) {
            edge *mean = add_numbers(&e, "mean", means, width);
            x = named(EDIT(&e, edit_edge(&e, "centred"), "Sub", x, mean));
        }
        edge *gain = add_numbers(&e, "gain", gains, width);
        x = named(EDIT(&e, edit_edge(&e, "standardized"), "Mul", x, gain));
        n->inputs[1 - l.weight_input] = x ? x : l.input;
    }
    return editor_finish(&e);
}

static tn_status end_edit(tn_model *model, bool keeps_outputs) {
    TRY(model_graph_changed(model));
    model->rescaled_at = keeps_outputs ? model->revision : model->rescaled_at;
    return TN_OK;
}

tn_status model_standardize(tn_model *model, size_t input, const float *means, const float *gains,
                            bool keeps_outputs) {
    graph *g = model->graph;
    const edge *e = g->inputs.items[input];
    edge_usage *usage = graph_usage(g);
    tn_status status = usage ? TN_OK : TN_ERROR_MEMORY;
    weight_layer l;
    for (const node *n = g->first; n && keeps_outputs && status == TN_OK; n = n->next)
        if (find_first_layer(&l, n, e, usage))
            status = compensate(&l, means, gains);
    mem_free(usage);
    TRY(status);
    TRY(insert_nodes(g, e, means, gains));
    return end_edit(model, keeps_outputs);
}

tn_status model_scale_output(tn_model *model, edge *result, const float *means, const float *sizes,
                             size_t count, bool keeps_outputs) {
    node *layer = result->producer;
    editor e = {model->graph, layer->next, result->name};
    edge *standard = edit_edge(&e, "standardized");
    edge *size = add_numbers(&e, "deviation", sizes, count);
    edge *mean = add_numbers(&e, "mean", means, count);
    edge *scaled = named(EDIT(&e, edit_edge(&e, "scaled"), "Mul", standard, size));
    const char *name = scaled ? region_format(&e.graph->memory, "%s_shifted", scaled->name) : NULL;
    if (edit_ok(&e, name ? TN_OK : TN_ERROR_MEMORY) && EDIT(&e, result, "Add", scaled, mean)) {
        result->producer->name = name;
        layer->outputs[0] = standard;
        standard->producer = layer;
    }
    TRY(editor_finish(&e));
    return end_edit(model, keeps_outputs);
}
