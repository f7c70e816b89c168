#include "base/memory.h"
#include "model/survey.h"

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
    return plan_outputs(out, model, (plan_spec){.training = training, .dropout = training});
}

static tn_status forward(tn_model *model, plan_cache *plans, const tn_batch *inputs) {
    plan *p;
    TRY(plan_cache_get(&p, plans, inputs));
    TRY(plan_forward(p, inputs, 0));
    const edge_list *outputs = &model->graph->outputs;
    for (size_t i = 0; i < outputs->count; i++)
        TRY(tn_batch_set(model->results, outputs->items[i]->name, plan_tap(p, i)));
    return TN_OK;
}

static tn_status run(tn_model *model, const tn_batch *inputs, const tn_batch **outputs,
                     bool as_runtime) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(inputs);
    REQUIRE_ARGUMENT(outputs);
    *outputs = NULL;
    plan_cache **plans = as_runtime ? &model->as_runtime : &model->inference;
    if (!model->results)
        TRY(tn_batch_new(&model->results));
    if (!*plans)
        TRY(plan_outputs(plans, model, (plan_spec){.as_runtime = as_runtime}));
    tn_status status = forward(model, *plans, inputs);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "%s", model->label);
    *outputs = model->results;
    return TN_OK;
}

tn_status tn_model_run(tn_model *model, const tn_batch *inputs, const tn_batch **outputs) {
    return run(model, inputs, outputs, false);
}

tn_status tn_model_run_as_runtime(tn_model *model, const tn_batch *inputs,
                                  const tn_batch **outputs) {
    return run(model, inputs, outputs, true);
}
