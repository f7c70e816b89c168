/* Cutting a network and adding to it. Each edit works on a copy, which then takes the model's
 * place. */
#include <string.h>

#include "base/memory.h"
#include "model/layers/probe.h"
#include "model/modules.h"
#include "query/facts.h"

#define CLASSES_KEY "thinnet.classes"

static tn_status begin_edit(tn_model **copy, const tn_model *model) {
    if (model->trainer)
        return FAIL(TN_ERROR_ARGUMENT, "%s cannot be edited while a trainer holds it",
                    model->label);
    return tn_model_clone(copy, model);
}

static tn_status end_edit(tn_model *model, tn_model *copy, tn_status status) {
    if (status == TN_OK) {
        model_rest(model);
        model_rest(copy);
        tn_model old = *model, edited = *copy;
        *model = edited;
        *copy = old;
        model->revision = old.revision + 1;
        /* The back end stays, since a student's trainer may have plans on it. */
        model->backend = model->store.backend = old.backend;
        copy->backend = copy->store.backend = edited.backend;
    }
    tn_model_free(copy);
    return status;
}

static tn_status drop_all_but(graph *g, edge *output) {
    g->outputs.items[0] = output;
    g->outputs.count = 1;
    TRY(graph_remove_dead_nodes(g));
    size_t *uses = graph_count_uses(g), inputs = 0;
    if (!uses)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->inputs.count; i++)
        if (uses[g->inputs.items[i]->index])
            g->inputs.items[inputs++] = g->inputs.items[i];
    g->inputs.count = inputs;
    mem_free(uses);
    return TN_OK;
}

/* The output of its last node, so that a bias that is added apart stays. */
static tn_status find_module_output(edge **out, const graph *g, const char *module) {
    edge_usage *usage = graph_usage(g);
    if (!usage)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, g)
        if (node_module(n, usage) && strcmp(node_module(n, usage), module) == 0)
            *out = node_first_output(n);
    mem_free(usage);
    return TN_OK;
}

/* A layer's name stands for its output. */
static tn_status find_cut(edge **out, const tn_model *model, const char *tensor) {
    const graph *g = model->graph;
    if (!tensor)
        return probe_classifier(out, g, model_main_edge(model));
    *out = graph_find_edge(g, tensor);
    FOR_EACH_NODE (n, g)
        if (!*out && n->output_count && strcmp(n->name, tensor) == 0)
            *out = n->outputs[0];
    TRY(*out ? TN_OK : find_module_output(out, g, tensor));
    if (!*out)
        return FAIL(TN_ERROR_ARGUMENT, "%s has no tensor or layer \"%s\"", model->label, tensor);
    return TN_OK;
}

static tn_status cut(tn_model *model, const char *tensor) {
    graph *g = model->graph;
    edge *output, *old = model_main_edge(model);
    TRY(find_cut(&output, model, tensor));
    if (!output)
        return FAIL(TN_ERROR_MISMATCH, "%s has no output to cut at", model->label);
    final_activation ignored;
    if (output != old && output != model_logits(old, &ignored))
        TRY(graph_set_metadata(g, CLASSES_KEY, NULL));
    TRY(drop_all_but(g, output));
    if (!g->inputs.count)
        return FAIL(TN_ERROR_ARGUMENT, "%s: \"%s\" does not depend on any input", model->label,
                    output->name);
    tail described;
    if (output != old && output->producer)
        TRY(probe_tensor(&described, model, output));
    return model_graph_changed(model);
}

tn_status tn_model_cut(tn_model *model, const char *tensor) {
    REQUIRE_ARGUMENT(model);
    tn_model *copy;
    TRY(begin_edit(&copy, model));
    return end_edit(model, copy, cut(copy, tensor));
}

static tn_status attach(network *net, const tn_model *model) {
    const graph *g = net->graph = model->graph;
    if (g->outputs.count != 1)
        return FAIL(TN_ERROR_ARGUMENT, "%s has %zu outputs; cut it at one before adding layers",
                    model->label, g->outputs.count);
    edge *old = g->outputs.items[0];
    TRY(probe_tensor(&net->tail, model, old));
    if (old->dtype != TN_FLOAT32 || old->shape.rank < 2)
        return FAIL(TN_ERROR_ARGUMENT,
                    "%s: layers need floats with a batch axis and more, but \"%s\" is %s %s",
                    model->label, old->name, tn_dtype_name(old->dtype),
                    shape_text(&old->shape).text);
    net->file_dtype = old->stored_dtype ? old->stored_dtype : old->dtype;
    net->batch_name = old->dim_names[0];
    net->prefix = "head.";
    if (old->producer)
        *old = (edge){old->name, old->index, .shape.rank = -1, .producer = old->producer};
    return TN_OK;
}

static tn_status extend(network *net, tn_model *model, const char *layers) {
    TRY(attach(net, model));
    TRY(network_add_layers(net, layers));
    TRY(network_end(net));
    if (net->penalties) /* It has new weights, so its outputs mean something new. */
        TRY(graph_set_metadata(model->graph, CLASSES_KEY, NULL));
    TRY(model_graph_changed(model));
    network_apply_penalties(net);
    return TN_OK;
}

tn_status tn_model_add_layers(tn_model *model, const char *layers,
                              const tn_layers_options *options) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(layers);
    network net;
    tn_model *copy;
    TRY(network_begin(&net, options));
    TRY(begin_edit(&copy, model));
    tn_status status = extend(&net, copy, layers);
    network_release(&net);
    return end_edit(model, copy, status);
}
