#include "model/standardize.h"

#include "base/memory.h"
#include "model/weight_layout.h"
#include "query/editor.h"
#include "query/usage.h"

/* Sets of a matrix's axes. */
enum {
    ROWS = 1,
    COLUMNS = 2
};

typedef struct graph_facts {
    edge_usage *usage;
    size_t *uses;
} graph_facts;

static tn_status facts_take(graph_facts *f, const graph *g) {
    *f = (graph_facts){graph_usage(g), graph_count_uses(g)};
    return f->usage && f->uses ? TN_OK : TN_ERROR_MEMORY;
}

static void facts_release(graph_facts *f) {
    mem_free(f->usage);
    mem_free(f->uses);
}

static bool is_copy(const node *n) {
    return node_is(n, "Identity") || (node_is(n, "Flatten") && node_int(n, "axis", 1) == 1) ||
           (node_is(n, "Cast") && node_int(n, "to", 0) == TN_FLOAT32);
}

static bool is_first_layer(const node *n, const edge *input) {
    if (!node_is_any(n, "Gemm MatMul") || !node_input(n, 1) || !node_first_output(n))
        return false;
    const edge *e = n->inputs[0];
    while (e && is_copy(e->producer))
        e = node_input(e->producer, 0);
    return e == input;
}

/* NULL unless only this use reads it, and it may change. */
static parameter *own_parameter(const graph_facts *f, const edge *e) {
    parameter *p = e ? operand_parameter(e) : NULL;
    for (const edge *at = e; p && at; at = at->producer ? node_input(at->producer, 0) : NULL)
        if (f->uses[at->index] != 1 || at->stored_dtype)
            return NULL;
    return p && parameter_trains(p) && !p->info.clusters ? p : NULL;
}

static int output_axis(const node *n) {
    return node_int(n, "transB", 0) ? ROWS : COLUMNS;
}

static parameter *weight_of(const graph_facts *f, const node *n, size_t width) {
    parameter *p = own_parameter(f, n->inputs[1]);
    bool fits = p && p->info.shape.rank == 2 && p->info.count && p->info.count % width == 0;
    return fits && !node_int(n, "transA", 0) ? p : NULL;
}

/* A Gemm's third operand, or what is added to the product. `factor` gets how much of it makes up
 * for 1 in the product. */
static parameter *bias_of(const graph_facts *f, const node *n, size_t outputs, double *factor) {
    const edge *bias = node_input(n, 2);
    const edge_usage *next = &f->usage[n->outputs[0]->index];
    double beta = bias ? node_float(n, "beta", 1) : 1;
    if (!bias && f->uses[n->outputs[0]->index] == 1 && node_is(next->consumer, "Add") &&
        node_is_arithmetic(next->consumer) && next->consumer->inputs[next->input] == n->outputs[0])
        bias = next->consumer->inputs[1 - next->input];
    parameter *p = own_parameter(f, bias);
    if (!p || p->positions || beta == 0 || p->info.count != outputs ||
        (p->info.shape.rank > 0 && (size_t)shape_last(&p->info.shape) != outputs))
        return NULL;
    *factor = node_float(n, "alpha", 1) / beta;
    return p;
}

static standardizing find_what_is_possible(const graph_facts *f, const graph *g,
                                           const edge *input) {
    size_t width = (size_t)input->shape.dims[1], layers = 0;
    standardizing found = STANDARDIZE_BOTH;
    FOR_EACH_NODE (n, g) {
        if (!is_first_layer(n, input))
            continue;
        const parameter *weight = weight_of(f, n, width);
        double ignored;
        if (!weight)
            return STANDARDIZE_NOT;
        if (!bias_of(f, n, weight->info.count / width, &ignored))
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
    graph_facts f;
    tn_status status = facts_take(&f, model->graph);
    if (status == TN_OK)
        *out = find_what_is_possible(&f, model->graph, e);
    facts_release(&f);
    return status;
}

/* W x + b = (W / gains) ((x - means) * gains) + (b + W means) */
static void make_up(const graph_facts *f, const node *n, const weight_layout *layout, float *dense,
                    const float *means, const float *gains) {
    parameter *weight = layout->parameter;
    double factor = 0;
    parameter *bias = means ? bias_of(f, n, layout->outputs, &factor) : NULL;
    parameter_spread(weight, weight->values, dense);
    for (size_t o = 0; o < layout->outputs; o++) {
        double shift = 0;
        for (size_t i = 0; i < layout->inputs; i++) {
            float *w = &dense[layout->places[o * layout->inputs + i]];
            shift += bias ? (double)*w * means[i] : 0;
            *w /= gains[i];
        }
        if (bias)
            parameter_edit(bias)[o] = (float)(bias->values[o] + factor * shift);
    }
    parameter_assign(weight, dense);
}

static tn_status compensate(const graph_facts *f, const node *n, size_t width, const float *means,
                            const float *gains) {
    weight_layout layout;
    unsigned outputs = (unsigned)output_axis(n);
    tn_status status =
        weight_layout_along(&layout, n->inputs[1], outputs, outputs ^ (ROWS | COLUMNS));
    if (status == TN_OK && layout.inputs != width)
        status = FAIL(TN_ERROR_MISMATCH, "\"%s\" does not fit its input", n->name);
    float *dense =
        status == TN_OK ? mem_alloc_aligned(layout.parameter->info.count, sizeof *dense) : NULL;
    if (dense)
        make_up(f, n, &layout, dense, means, gains);
    else if (status == TN_OK)
        status = TN_ERROR_MEMORY;
    mem_free(dense);
    mem_free(layout.places);
    return status;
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
        if (!is_first_layer(n, input))
            continue;
        e.before = n;
        edge *x = n->inputs[0];
        if (means) {
            edge *mean = add_numbers(&e, "mean", means, width);
            x = named(EDIT(&e, edit_edge(&e, "centred"), "Sub", x, mean));
        }
        edge *gain = add_numbers(&e, "gain", gains, width);
        x = named(EDIT(&e, edit_edge(&e, "standardized"), "Mul", x, gain));
        n->inputs[0] = x ? x : n->inputs[0];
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
    graph_facts f;
    tn_status status = facts_take(&f, g);
    for (const node *n = g->first; n && keeps_outputs && status == TN_OK; n = n->next)
        if (is_first_layer(n, e))
            status = compensate(&f, n, (size_t)e->shape.dims[1], means, gains);
    facts_release(&f);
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
