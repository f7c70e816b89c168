#include "model/model.h"

#include <string.h>

#include "base/memory.h"
#include "cpu/cpu.h"
#include "model/classify.h"
#include "model/computed.h"
#include "model/modules.h"
#include "model/parts.h"
#include "model/quantizers.h"
#include "onnx/metadata.h"
#include "query/facts.h"
#include "query/inputs.h"

void tn_model_free(tn_model *model) {
    if (!model)
        return;
    model_rest(model);
    store_release(&model->store);
    if (model->backend)
        model->backend->destroy(model->backend);
    graph_free(model->graph);
    mem_free(model->inputs);
    mem_free(model->outputs);
    mem_free(model->label);
    mem_free(model);
}

static tn_status renew_ports(tn_port **ports, const edge_list *edges) {
    tn_port *fresh = mem_alloc(edges->count, sizeof *fresh);
    if (!fresh)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < edges->count; i++) {
        const edge *e = edges->items[i];
        fresh[i] = (tn_port){.name = e->name, .dtype = e->dtype, .shape = e->shape};
    }
    mem_free(*ports);
    *ports = fresh;
    return TN_OK;
}

/* Frees the names too, for what a later edit adds. */
static tn_status drop_unused_edges(tn_model *model) {
    graph *g = model->graph;
    size_t *uses = graph_count_uses(g), kept = 0;
    if (!uses)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->inputs.count; i++)
        uses[g->inputs.items[i]->index]++;
    for (size_t i = 0; i < g->edges.count; i++) {
        edge *e = g->edges.items[i];
        if (uses[i] || e->producer) {
            e->index = kept;
            g->edges.items[kept++] = e;
            continue;
        }
        model_drop_ranges(model, e);
        if (e->parameter)
            store_forget(&model->store, e->parameter);
        mem_free(e->data);
        name_map_forget(&g->edges_by_name, e->name);
    }
    g->edges.count = kept;
    store_sweep(&model->store);
    mem_free(uses);
    return TN_OK;
}

tn_status model_graph_changed(tn_model *model) {
    model->revision++;
    model_rest(model);
    TRY(drop_unused_edges(model));
    TRY(renew_ports(&model->inputs, &model->graph->inputs));
    TRY(renew_ports(&model->outputs, &model->graph->outputs));
    TRY(model_find_main_output(model));
    TRY(model_adopt_parameters(model));
    TRY(model_find_modules(model));
    return model_note_computed_weights(model);
}

tn_status model_copy_parameter(tn_model *model, edge *e, parameter *source) {
    tn_parameter_info info = source->info;
    info.name = e->name;
    info.module = NULL; /* Until it is found anew. */
    info.layer = region_copy_text(&model->graph->memory, info.layer);
    return info.layer ? store_add_like(&e->parameter, &model->store, &info, source)
                      : TN_ERROR_MEMORY;
}

static tn_status set_up(tn_model *model, const char *label, const store *parameters) {
    model->label = mem_copy_text(label);
    if (!model->label)
        return TN_ERROR_MEMORY;
    TRY(cpu_backend_new(&model->backend, model->context->threads, cpu_isa_detect()));
    model->store.backend = model->backend;
    for (size_t i = 0; parameters && i < parameters->count; i++)
        if (parameters->items[i]->info.kind != TN_PARAMETER_RANGE)
            TRY(model_copy_parameter(model,
                                     graph_find_edge(model->graph, parameters->items[i]->info.name),
                                     parameters->items[i]));
    return model_graph_changed(model);
}

/* Takes the graph. `parameters` are those of the graph that it is a clone of, or NULL. */
static tn_status new_model(tn_model **out, tn_context *context, graph *g, const char *label,
                           const store *parameters) {
    tn_model *model = mem_alloc(1, sizeof *model);
    if (!model) {
        graph_free(g);
        return TN_ERROR_MEMORY;
    }
    model->context = context;
    model->graph = g;
    tn_status status = set_up(model, label, parameters);
    if (status == TN_OK)
        *out = model;
    else
        tn_model_free(model);
    return status;
}

tn_status model_from_graph(tn_model **out, tn_context *context, graph *g, const char *label) {
    return new_model(out, context, g, label, NULL);
}

tn_status tn_model_clone(tn_model **out, const tn_model *model) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    graph *g;
    TRY(graph_clone(&g, model->graph));
    TRY(new_model(out, model->context, g, model->label, &model->store));
    (*out)->unmet_sparsity = model->unmet_sparsity;
    (*out)->backend->decider = model->backend->decider;
    tn_status status = model_copy_quantizers(*out, model);
    if (status != TN_OK) {
        tn_model_free(*out);
        *out = NULL;
    }
    return status;
}

size_t tn_model_input_count(const tn_model *model) {
    return model ? model->graph->inputs.count : 0;
}

const tn_port *tn_model_input(const tn_model *model, size_t index) {
    return index < tn_model_input_count(model) ? &model->inputs[index] : NULL;
}

size_t tn_model_output_count(const tn_model *model) {
    return model ? model->graph->outputs.count : 0;
}

const tn_port *tn_model_output(const tn_model *model, size_t index) {
    return index < tn_model_output_count(model) ? &model->outputs[index] : NULL;
}

size_t tn_model_main_output(const tn_model *model) {
    return model ? model->main_output : 0;
}

size_t batch_samples(const tn_model *model, const tn_batch *batch) {
    const edge_list *inputs = &model->graph->inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        const tn_tensor *input = tn_batch_get(batch, inputs->items[i]->name);
        if (input && input->shape.rank > 0 && !input_is_setting(model->graph, inputs->items[i]))
            return (size_t)input->shape.dims[0];
    }
    return 1;
}

const char *tn_model_metadata(const tn_model *model, const char *key) {
    return model && key ? graph_metadata(model->graph, key) : NULL;
}

tn_status tn_model_set_metadata(tn_model *model, const char *key, const char *text) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(key);
    if (strcmp(key, CONSTRAINTS_KEY) == 0 || strcmp(key, QUANTIZERS_KEY) == 0 ||
        strcmp(key, PACKED_KEY) == 0 || strcmp(key, NAMES_KEY) == 0)
        return FAIL(TN_ERROR_ARGUMENT, "metadata \"%s\" is written by tn_model_save() alone", key);
    return graph_set_metadata(model->graph, key, text);
}
