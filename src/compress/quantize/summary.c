/* Counts a model's quantizers, and says why each node that stays float does. */
#include <thinnet/quantize.h>

#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/subgraph.h"
#include "model/model.h"
#include "ops/recurrent/operators.h"
#include "query/grids.h"

typedef struct summary {
    tn_quantization result; /* First, so that the two share an address. */
    region memory;
} summary;

static bool is_clamp(const node *n) {
    return node_is_any(n, "Clip Relu");
}

static bool output_is_quantized(const edge_usage *usage, const node *n) {
    while (!edge_is_quantized(n->outputs[0])) {
        n = usage[n->outputs[0]->index].consumer;
        if (!is_clamp(n) || !node_first_output(n))
            return false;
    }
    return true;
}

/* Whether the node adds the bias of a layer with dynamic activations, as a part of its kernel. */
static bool adds_dynamic_bias(const edge_usage *usage, const node *n) {
    for (int side = 0; node_is(n, "Add") && side < 2; side++)
        if (n->inputs[side]->producer && node_is_dynamic_layer(n->inputs[side]->producer) &&
            !usage[n->inputs[1 - side]->index].from_data)
            return true;
    return false;
}

static bool computes(const edge_usage *usage, const node *n) {
    const edge *output = node_first_output(n);
    if (!output || !usage[output->index].from_data ||
        !dtype_is_float(usage[output->index].file_dtype))
        return false;
    integer_layer biased;
    if ((node_is(n, "Add") && integer_bias_input(&biased, n) >= 0) || node_is_dynamic_layer(n) ||
        adds_dynamic_bias(usage, n))
        return false;
    return !node_keeps_grid(n) &&
           !node_is_any(n, "Cast CastLike DequantizeLinear " FLOW_OP_TYPES) &&
           !(is_clamp(n) && output_is_quantized(usage, n));
}

/* Why the node stays float, or NULL. */
static const char *float_reason(const edge_usage *usage, const node *n) {
    if (node_is_recurrent(n) && edge_is_quantized(n->inputs[RECURRENT_R]))
        return "only stores its weights as integers";
    if (!node_is_integer_layer(n) && !node_has_integer_form(n))
        return "has no integer form";
    for (int i = 0; i < (node_is_integer_layer(n) ? 2 : n->input_count); i++) {
        const edge *e = node_input(n, i);
        if (e && !grid_source(e))
            return usage[e->index].from_data ? "has a float input" : "has a float weight";
    }
    bool may_give_floats =
        node_is_kind(n, PRODUCT_DENSE) && !is_clamp(usage[n->outputs[0]->index].consumer);
    return may_give_floats || output_is_quantized(usage, n) ? NULL : "has a float output";
}

static tn_status fill(summary *out, const edge_usage *usage, const graph *g) {
    for (size_t i = 0; i < g->edges.count; i++)
        if (edge_is_quantized(g->edges.items[i]))
            ++*(usage[i].from_data ? &out->result.activation_count : &out->result.weight_count);
    tn_finding *findings = region_alloc(&out->memory, g->edges.count, sizeof *findings);
    const tn_finding **list = region_alloc(&out->memory, g->edges.count, sizeof *list);
    if (!findings || !list)
        return TN_ERROR_MEMORY;
    out->result.float_layers = list;
    FOR_EACH_NODE (n, g) {
        const char *reason = computes(usage, n) ? float_reason(usage, n) : NULL;
        if (!reason)
            continue;
        *findings = (tn_finding){region_copy_text(&out->memory, n->name),
                                 region_format(&out->memory, "%s %s", n->op_type, reason)};
        if (!findings->name || !findings->reason)
            return TN_ERROR_MEMORY;
        list[out->result.float_layer_count++] = findings++;
    }
    return TN_OK;
}

tn_status tn_quantization_new(tn_quantization **out, const tn_model *model) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    summary *made = mem_alloc(1, sizeof *made);
    edge_usage *usage = graph_usage(model->graph);
    tn_status status = made && usage ? fill(made, usage, model->graph) : TN_ERROR_MEMORY;
    mem_free(usage);
    if (status == TN_OK)
        *out = &made->result;
    else if (made)
        tn_quantization_free(&made->result);
    return status;
}

void tn_quantization_free(tn_quantization *quantization) {
    summary *whole = (summary *)quantization;
    if (whole)
        region_release(&whole->memory);
    mem_free(whole);
}
