#include "train/teacher.h"

#include "metrics/targets.h"

/* An output goes by its name among the teacher's outputs, or else by its role or place. */
static const edge *counterpart(const tn_model *student, const edge *tensor, const tn_model *model) {
    const graph *taught = student->graph, *g = model->graph;
    const edge *named = graph_find_edge(g, tensor->name);
    for (size_t i = 0; i < g->outputs.count; i++)
        if (g->outputs.items[i] == named)
            return named;
    if (tensor == model_main_edge(student))
        return model_main_edge(model);
    for (size_t i = 0; i < taught->outputs.count && i < g->outputs.count; i++)
        if (taught->outputs.items[i] == tensor)
            return g->outputs.items[i];
    return named;
}

tn_status teacher_init(teacher *t, tn_model *model, const tn_model *student, const edge *tensor,
                       bool logits) {
    *t = (teacher){.model = model, .revision = model->revision};
    if (model == student)
        return FAIL(TN_ERROR_ARGUMENT, "a model cannot be its own teacher: use a clone of it");
    TRY(tn_model_check(model));
    tap source = {counterpart(student, tensor, model), false};
    if (!source.edge)
        return FAIL(TN_ERROR_MISMATCH, "the teacher %s has no tensor \"%s\"", model->label,
                    tensor->name);
    final_activation activation;
    if (logits)
        source.edge = model_logits(source.edge, &activation);
    plan_spec spec = {.graph = model->graph, .taps = &source, .tap_count = 1};
    tn_status status = tn_batch_new(&t->inputs);
    if (status == TN_OK)
        status = plan_cache_new(&t->plans, model->backend, &spec);
    if (status != TN_OK)
        teacher_release(t);
    return status;
}

void teacher_release(teacher *t) {
    plan_cache_free(t->plans);
    tn_batch_free(t->inputs);
    *t = (teacher){0};
}

static tn_status pass_inputs(teacher *t, const edge_list *taught, const tn_batch *batch) {
    const edge_list *wanted = &t->model->graph->inputs;
    for (size_t i = 0; i < wanted->count; i++) {
        const char *name = wanted->items[i]->name;
        const tn_tensor *input = tn_batch_get(batch, name);
        if (!input && i < taught->count)
            input = tn_batch_get(batch, taught->items[i]->name);
        if (!input)
            return FAIL(TN_ERROR_MISMATCH, "the batch has nothing for its input \"%s\"", name);
        TRY(tn_batch_set(t->inputs, name, input));
    }
    return TN_OK;
}

static tn_status run(teacher *t, const tn_model *student, const tn_batch *batch,
                     const tn_shape *shape, const float **scores) {
    if (t->model->revision != t->revision)
        return FAIL(TN_ERROR_ARGUMENT, "its graph was edited after the loss was made");
    plan *p;
    TRY(pass_inputs(t, &student->graph->inputs, batch));
    TRY(plan_cache_get(&p, t->plans, t->inputs));
    TRY(plan_forward(p, t->inputs, 0));
    const tn_tensor *result = plan_tap(p, 0);
    if (result->dtype != TN_FLOAT32 || !targets_cover(shape, result))
        return FAIL(TN_ERROR_MISMATCH, "it gives %s %s, but the student float32 %s",
                    tn_dtype_name(result->dtype), shape_text(&result->shape).text,
                    shape_text(shape).text);
    *scores = result->data;
    return TN_OK;
}

tn_status teacher_run(teacher *t, const tn_model *student, const tn_batch *batch,
                      const tn_shape *shape, const float **scores) {
    tn_status status = run(t, student, batch, shape, scores);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "the teacher %s", t->model->label);
}
