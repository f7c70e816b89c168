/* The inside of a tn_model, for the layers above it. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include <thinnet/model.h>

#include "base/context.h"
#include "plan/plan.h"

struct tn_model {
    tn_context *context;
    backend *backend;
    graph *graph;
    store store;
    char *label;            /* The file's path, or "the model": messages start with it. */
    bool is_preprocess_new; /* It was set since the model was read. */
    tn_port *inputs, *outputs;
    size_t main_output;
    uint64_t revision;    /* Grows with each edit of the graph. */
    uint64_t rescaled_at; /* The revision at which weights made up for standardizing, or 0. */
    /* The trainer whose gradients and optimizer state the store holds, or NULL. */
    const void *trainer;
    double unmet_sparsity; /* The target of a pruning schedule that has not reached it, or 0. */
    bool has_computed_weights, has_folded_weights; /* See computed.h. A clone has folded none. */
    plan_cache *inference, *as_runtime;            /* Made by the first run; an edit frees them. */
    struct thread_outputs *outputs_by_thread;
};

/* Takes the graph, even on failure, and calls model_graph_changed(). */
tn_status model_from_graph(tn_model **out, tn_context *context, graph *g, const char *label);

/* After an edit: initializers that should train become parameters, unused parameters go, and the
 * ports and plans are renewed. Unused edges go too, which renumbers the rest. */
tn_status model_graph_changed(tn_model *model);

/* tn_model_run_as_runtime() into the caller's own batch, which it makes if that is NULL. */
tn_status model_run_as_runtime_into(tn_model *model, const tn_batch *inputs, tn_batch **outputs);

/* Frees what inference has prepared, which the next run makes again, and the last results. */
void model_rest(tn_model *model);

/* The size of the one file that tn_model_save() would write. `options` is whole, or NULL. */
tn_status model_saved_bytes(const tn_model *model, const tn_save_options *options, uint64_t *bytes);

/* What it would write by default, for mem_free(). */
tn_status model_save_to_memory(uint8_t **bytes, size_t *length, const tn_model *model);

/* Fails unless there is a parameter of that name with `count` elements. */
tn_status model_find_parameter(parameter **out, const tn_model *model, const char *name,
                               size_t count);
tn_status parameter_require_finite(const tn_model *model, const parameter *p);
/* Pruned elements, and survivors that are exactly zero. */
size_t parameter_zeros(const parameter *p);

/* Whether tn_model_new() or tn_model_new_architecture() made the network. */
bool model_was_built_here(const tn_model *model);

/* See tn_model_main_output(). */
tn_status model_find_main_output(tn_model *model);

static inline edge *model_main_edge(const tn_model *model) {
    const edge_list *outputs = &model->graph->outputs;
    return outputs->count ? outputs->items[model->main_output] : NULL;
}

typedef enum final_activation {
    FINAL_NONE,
    FINAL_SOFTMAX, /* Like the next, along the classes: axis 1 or the last one. */
    FINAL_LOG_SOFTMAX,
    FINAL_SIGMOID
} final_activation;

/* The logits behind an output, if their elements are in its order; else the output itself. */
const edge *model_logits(const edge *output, final_activation *activation);
/* The same activation, and one whose results are then transposed, cut up or joined. */
final_activation model_activation(const edge *output);

/* The length of the inputs' first axis. */
size_t batch_samples(const tn_model *model, const tn_batch *batch);

#endif
