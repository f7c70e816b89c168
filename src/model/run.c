#include "base/memory.h"
#include "model/survey.h"

tn_status model_new_plan_cache(plan_cache **out, tn_model *model, bool training) {
    TRY(model_check_operators(model));
    const edge_list *outputs = &model->graph->outputs;
    tap *taps = mem_alloc(outputs->count, sizeof *taps);
    if (!taps)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < outputs->count; i++) {
        final_activation ignored;
        const edge *output = outputs->items[i];
        taps[i] = (tap){.edge = training ? model_logits(output, &ignored) : output,
                        .differentiated = training && output->dtype == TN_FLOAT32,
                        .as_exported = true};
    }
    plan_spec spec = {.graph = model->graph,
                      .taps = taps,
                      .tap_count = outputs->count,
                      .training = training,
                      .dropout = training};
    tn_status status = plan_cache_new(out, model->backend, &spec);
    mem_free(taps);
    return status;
}

static tn_status run(tn_model *model, const tn_batch *inputs) {
    plan *p;
    TRY(plan_cache_get(&p, model->inference, inputs));
    TRY(plan_forward(p, inputs, 0));
    const edge_list *outputs = &model->graph->outputs;
    for (size_t i = 0; i < outputs->count; i++)
        TRY(tn_batch_set(model->results, outputs->items[i]->name, plan_tap(p, i)));
    return TN_OK;
}

tn_status tn_model_run(tn_model *model, const tn_batch *inputs, const tn_batch **outputs) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(inputs);
    REQUIRE_ARGUMENT(outputs);
    *outputs = NULL;
    if (!model->inference) {
        tn_batch_free(model->results);
        TRY(tn_batch_new(&model->results));
        TRY(model_new_plan_cache(&model->inference, model, false));
    }
    tn_status status = run(model, inputs);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "%s", model->label);
    *outputs = model->results;
    return TN_OK;
}
