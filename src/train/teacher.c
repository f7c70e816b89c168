#include "train/teacher.h"

#include "base/memory.h"
#include "collect/pass.h"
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

tn_status teacher_new(teacher **out, tn_model *model) {
    TRY(tn_model_check(model));
    if (!(*out = mem_alloc(1, sizeof **out)))
        return TN_ERROR_MEMORY;
    **out = (teacher){model, model->revision, .users = 1};
    return TN_OK;
}

void teacher_release(teacher *t) {
    if (!t || --t->users)
        return;
    plan_cache_free(t->plans);
    tn_batch_free(t->inputs);
    teacher_cache_release(&t->cache);
    mem_free(t->taps);
    mem_free(t->computed);
    mem_free(t);
}

tn_status teacher_add_tensor(size_t *index, teacher *t, const tn_model *student, const edge *tensor,
                             bool logits) {
    if (t->model == student)
        return FAIL(TN_ERROR_ARGUMENT, "a model cannot be its own teacher: use a clone of it");
    const edge *source = counterpart(student, tensor, t->model);
    if (!source)
        return FAIL(TN_ERROR_MISMATCH, "the teacher %s has no tensor \"%s\"", t->model->label,
                    tensor->name);
    final_activation activation;
    source = logits ? model_logits(source, &activation) : source;
    for (*index = 0; *index < t->tap_count; ++*index)
        if (t->taps[*index].edge == source)
            return TN_OK;
    TRY(mem_reserve(&t->taps, &t->tap_capacity, t->tap_count + 1, sizeof *t->taps));
    t->taps[t->tap_count++] = (tap){source};
    plan_cache_free(t->plans);
    t->plans = NULL;
    return TN_OK;
}

static tn_status make_plans(teacher *t) {
    mem_free(t->computed);
    if (!(t->computed = mem_alloc(t->tap_count, sizeof *t->computed)))
        return TN_ERROR_MEMORY;
    plan_spec spec = {.graph = t->model->graph, .taps = t->taps, .tap_count = t->tap_count};
    return plan_cache_new(&t->plans, t->model->backend, &spec);
}

static tn_status run(teacher *t, const tn_model *student, const tn_batch *batch) {
    if (t->model->revision != t->revision)
        return FAIL(TN_ERROR_ARGUMENT, "its graph was edited after the loss was made");
    TRY(batch_for_model(&t->inputs, t->model, student, batch));
    size_t samples = batch_samples(t->model, t->inputs);
    TRY(teacher_cache_recall(&t->scores, &t->cache, t->inputs, samples));
    t->ran = !t->scores;
    if (t->scores)
        return TN_OK;
    plan *p;
    TRY(t->plans ? TN_OK : make_plans(t));
    TRY(plan_cache_get(&p, t->plans, t->inputs));
    TRY(plan_forward(p, t->inputs, 0));
    for (size_t i = 0; i < t->tap_count; i++)
        t->computed[i] = *plan_tap(p, i);
    t->scores = t->computed;
    return teacher_cache_add(&t->cache, t->inputs, samples, t->scores, t->tap_count);
}

tn_status teacher_scores(const float **scores, teacher *t, size_t index, const tn_model *student,
                         const tn_batch *batch, const tn_shape *shape) {
    tn_status status = t->scores ? TN_OK : run(t, student, batch);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "the teacher %s", t->model->label);
    const tn_tensor *result = &t->scores[index];
    if (result->dtype != TN_FLOAT32 || !targets_cover(shape, result))
        return FAIL(TN_ERROR_MISMATCH, "the teacher %s: it gives %s %s, but the student float32 %s",
                    t->model->label, tn_dtype_name(result->dtype), shape_text(&result->shape).text,
                    shape_text(shape).text);
    *scores = result->data;
    return TN_OK;
}
