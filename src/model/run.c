/* Inference. It changes nothing of the model but its caches, so threads may share one. */
#include "base/memory.h"
#include "graph/batch.h"
#include "model/survey.h"
#include "model/text_inputs.h"

/* `mode` is a spec without its graph and taps. */
static tn_status plan_outputs(plan_cache **out, tn_model *model, plan_spec mode) {
    TRY(model_check_operators(model));
    const edge_list *outputs = &model->graph->outputs;
    tap *taps = mem_alloc(outputs->count, sizeof *taps);
    if (!taps)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < outputs->count; i++) {
        final_activation ignored;
        const edge *output = outputs->items[i];
        taps[i] = (tap){.edge = mode.training ? model_logits(output, &ignored) : output,
                        .differentiated = mode.training && output->dtype == TN_FLOAT32,
                        .as_exported = !mode.as_runtime};
    }
    mode.graph = model->graph;
    mode.taps = taps;
    mode.tap_count = outputs->count;
    tn_status status = plan_cache_new(out, model->backend, &mode);
    mem_free(taps);
    return status;
}

tn_status model_new_plan_cache(plan_cache **out, tn_model *model, bool training) {
    return plan_outputs(
        out, model, (plan_spec){.training = training, .dropout = training, .without_data = true});
}

/* What tn_model_run() last gave to one thread. */
typedef struct thread_outputs {
    struct thread_outputs *next;
    pthread_t thread;
    tn_batch *batch;
} thread_outputs;

void model_rest(tn_model *model) {
    plan_cache_free(model->inference);
    plan_cache_free(model->as_runtime);
    model->inference = model->as_runtime = NULL;
    for (thread_outputs *each; (each = model->outputs_by_thread);) {
        model->outputs_by_thread = each->next;
        tn_batch_free(each->batch);
        mem_free(each);
    }
}

/* Needs the `bookkeeping` lock. */
static tn_status find_own_outputs(tn_batch **out, tn_model *model) {
    thread_outputs *own = model->outputs_by_thread;
    while (own && !pthread_equal(own->thread, pthread_self()))
        own = own->next;
    if (!own) {
        own = mem_alloc(1, sizeof *own);
        if (!own)
            return TN_ERROR_MEMORY;
        *own = (thread_outputs){model->outputs_by_thread, pthread_self()};
        model->outputs_by_thread = own;
    }
    if (!own->batch)
        TRY(tn_batch_new(&own->batch));
    *out = own->batch;
    return TN_OK;
}

static tn_status forward(const tn_model *model, plan_cache *plans, const tn_batch *inputs,
                         tn_batch *outputs, bool only_answers) {
    const graph *g = model->graph;
    plan *p;
    TRY(plan_cache_borrow(&p, plans, inputs));
    tn_status status = plan_forward(p, inputs, 0);
    for (size_t i = 0; i < g->outputs.count && status == TN_OK; i++)
        if (!only_answers || !output_is_cache(model, i))
            status = batch_set_copy(outputs, g->outputs.items[i]->name, plan_tap(p, i));
    plan_give_back(p);
    return status;
}

/* With no batch in `outputs`, it gets the calling thread's. */
static tn_status run(tn_model *model, const tn_batch *inputs, tn_batch **outputs, bool as_runtime) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(inputs);
    bool only_answers = as_runtime && *outputs; /* See model_run_as_runtime_into(). */
    plan_cache **plans = as_runtime ? &model->as_runtime : &model->inference;
    lock_take(&model->backend->bookkeeping);
    tn_status status = *outputs ? TN_OK : find_own_outputs(outputs, model);
    if (status == TN_OK && !*plans)
        status = plan_outputs(plans, model, (plan_spec){.as_runtime = as_runtime});
    lock_give(&model->backend->bookkeeping);
    TRY(status);
    status = forward(model, *plans, inputs, *outputs, only_answers);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", model->label);
}

static tn_status run_for_thread(tn_model *model, const tn_batch *inputs, const tn_batch **outputs,
                                bool as_runtime) {
    REQUIRE_ARGUMENT(outputs);
    tn_batch *own = NULL;
    tn_status status = run(model, inputs, &own, as_runtime);
    *outputs = status == TN_OK ? own : NULL;
    return status;
}

tn_status tn_model_run(tn_model *model, const tn_batch *inputs, const tn_batch **outputs) {
    return run_for_thread(model, inputs, outputs, false);
}

tn_status tn_model_run_into(tn_model *model, const tn_batch *inputs, tn_batch *outputs) {
    REQUIRE_ARGUMENT(outputs);
    return run(model, inputs, &outputs, false);
}

tn_status tn_model_run_as_runtime(tn_model *model, const tn_batch *inputs,
                                  const tn_batch **outputs) {
    return run_for_thread(model, inputs, outputs, true);
}

/* This is for judging, so it leaves a decoder's cache out. */
tn_status model_run_as_runtime_into(tn_model *model, const tn_batch *inputs, tn_batch **outputs) {
    if (!*outputs)
        TRY(tn_batch_new(outputs));
    return run(model, inputs, outputs, true);
}
