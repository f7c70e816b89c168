#include "train/objective.h"

#include <math.h>
#include <string.h>

#include "base/group.h"
#include "base/memory.h"
#include "collect/pass.h"
#include "metrics/output.h"
#include "model/text_inputs.h"

tn_status objective_init(objective *goal, tn_model *model, const tn_loss_options *first) {
    *goal = (objective){.model = model};
    TRY(tn_model_check(model));
    tn_status status = objective_add(goal, first);
    if (status != TN_OK)
        objective_release(goal);
    return status;
}

void objective_release(objective *goal) {
    for (size_t i = 0; i < goal->count; i++)
        term_release(&goal->terms[i]);
    mem_free(goal->terms);
    *goal = (objective){0};
}

static teacher *find_teacher(const objective *goal, const tn_model *model) {
    for (size_t i = 0; i < goal->count; i++)
        if (goal->terms[i].options.teacher == model)
            return goal->terms[i].teacher;
    return goal->lent_teacher && goal->lent_teacher->model == model ? goal->lent_teacher : NULL;
}

tn_status objective_add(objective *goal, const tn_loss_options *options) {
    TRY(mem_reserve(&goal->terms, &goal->capacity, goal->count + 1, sizeof *goal->terms));
    term *added = &goal->terms[goal->count];
    TRY(term_init(added, goal->model, options));
    const tn_model *taught_by = added->options.teacher;
    tn_status status = taught_by ? term_take_teacher(added, find_teacher(goal, taught_by)) : TN_OK;
    if (status != TN_OK) {
        term_release(added);
        return status;
    }
    const term *first = goal->terms;
    while (first->scores != added->scores)
        first++;
    added->tap = first == added ? goal->tap_count++ : first->tap;
    goal->count++;
    return TN_OK;
}

tn_status objective_add_output(objective *goal, const output *o, const tn_loss_options *options) {
    TRY(objective_add(goal, options));
    term *added = &goal->terms[goal->count - 1];
    added->ignores_labels = !output_learns_labels(o);
    added->has_column_weights = options->class_weights == o->weights;
    if (added->class_axis == ANY_AXIS)
        added->class_axis = output_class_axis(o);
    goal->outputs_settled = true;
    return TN_OK;
}

static bool has_term(const objective *goal, const edge *tensor) {
    for (size_t i = 0; i < goal->count; i++)
        if (goal->terms[i].tensor == tensor)
            return true;
    return false;
}

static tn_status imply_term(objective *goal, const edge *tensor) {
    if (has_term(goal, tensor))
        return TN_OK;
    tn_loss_options options;
    tn_loss_options_init(&options, sizeof options);
    options.tensor = tensor->name;
    const tn_loss_options *first = &goal->terms[0].options;
    if (first->teacher && tensor->dtype == TN_FLOAT32) {
        options.teacher = first->teacher;
        options.teacher_share = first->teacher_share;
        options.temperature = first->temperature;
    }
    TRY(objective_add(goal, &options));
    goal->terms[goal->count - 1].implied = true;
    return TN_OK;
}

tn_status objective_recall(objective *goal, const edge *tensor, tn_loss_kind kind, bool guessed) {
    TRY(imply_term(goal, tensor));
    for (term *t = goal->terms; t < goal->terms + goal->count; t++)
        if (t->tensor == tensor && t->options.kind == TN_LOSS_AUTO) {
            t->options.kind = kind;
            t->guessed = guessed;
        }
    return TN_OK;
}

tn_status objective_settle(objective *goal, const tn_batch *batch) {
    if (goal->outputs_settled || goal->terms[0].named)
        return TN_OK;
    const edge_list *all = &goal->model->graph->outputs;
    const tn_model *taught_by = goal->terms[0].options.teacher;
    bool teaches_all = taught_by && tn_model_output_count(taught_by) == all->count;
    for (size_t i = 0; i < all->count; i++) {
        const edge *e = all->items[i];
        bool has_targets = tn_batch_get(batch, e->name);
        if (has_term(goal, e) || !(has_targets || (teaches_all && e->dtype == TN_FLOAT32 &&
                                                   !output_is_cache(goal->model, i))))
            continue;
        TRY(imply_term(goal, e));
        /* Without labels, scores cannot be told from boxes, and squared error suits both. */
        term *added = &goal->terms[goal->count - 1];
        if (!has_targets && added->options.kind == TN_LOSS_AUTO)
            added->options.kind = TN_LOSS_MEAN_SQUARED_ERROR;
    }
    goal->outputs_settled = true;
    return TN_OK;
}

tap *objective_taps(const objective *goal, bool training, size_t *count) {
    *count = goal->tap_count;
    tap *taps = mem_alloc(*count, sizeof *taps);
    for (size_t i = 0; taps && i < goal->count; i++)
        taps[goal->terms[i].tap] = (tap){goal->terms[i].scores, training};
    return taps;
}

tn_status objective_make_plans(const objective *goal, plan_spec mode, plan_cache **out) {
    tap *taps = objective_taps(goal, mode.training, &mode.tap_count);
    mode.graph = goal->model->graph;
    mode.taps = taps;
    tn_status status = taps ? plan_cache_new(out, goal->model->backend, &mode) : TN_ERROR_MEMORY;
    mem_free(taps);
    return status;
}

tn_status objective_compute(objective *goal, const plan *p, const tn_batch *batch, bool training,
                            tally *result) {
    *result = (tally){.samples = batch_samples(goal->model, batch)};
    double loss = 0;
    for (size_t i = 0; i < goal->count; i++)
        if (goal->terms[i].teacher)
            goal->terms[i].teacher->scores = NULL;
    size_t cleared = 0; /* Taps are numbered as the terms first name them. */
    for (size_t i = 0; i < goal->count; i++) {
        size_t index = goal->terms[i].tap;
        const tn_tensor *scores = plan_tap(p, index);
        float *gradient =
            training && scores->dtype == TN_FLOAT32 ? plan_tap_gradient(p, index) : NULL;
        if (gradient && index == cleared)
            memset(gradient, 0, tn_shape_count(&scores->shape) * sizeof *gradient);
        cleared += index == cleared;
        tally unreported = {0};
        TRY(term_compute(&goal->terms[i], scores, batch, gradient, &loss,
                         i == 0 ? result : &unreported));
    }
    result->loss = loss * (double)result->samples;
    if (batch_is_filler(goal->model, batch))
        *result = (tally){0};
    return TN_OK;
}

typedef struct evaluation {
    objective *goal;
    plan_cache *plans;
    tally total;
} evaluation;

static tn_status evaluate_batch(sample_pass *pass, void *payload) {
    evaluation *e = payload;
    const tn_batch *batch = pass->batch;
    if (!e->plans) {
        TRY(objective_settle(e->goal, batch));
        TRY(objective_make_plans(e->goal, (plan_spec){0}, &e->plans));
    }
    plan *p;
    tally part;
    TRY(plan_cache_get(&p, e->plans, batch));
    TRY(plan_forward(p, batch, 0));
    TRY(objective_compute(e->goal, p, batch, false, &part));
    tally_add(&e->total, &part);
    return TN_OK;
}

static tn_status add_other_ranks(const tn_context *context, tn_status status, tally *total) {
    if (!context->group)
        return status;
    TRY(group_meet(context, TOPIC_SCORE, status, total, sizeof *total));
    *total = (tally){0};
    for (int rank = 0; rank < context->ranks.count; rank++)
        tally_add(total, group_note(context, rank));
    return total->samples ? TN_OK
                          : FAIL(TN_ERROR_MISMATCH, "the data has no samples that can be read");
}

tn_status objective_evaluate(objective *goal, tn_loader *loader, tn_metrics *metrics) {
    evaluation e = {.goal = goal};
    tn_status status =
        pass_run(&(sample_pass){goal->model, loader, .own_part = true}, evaluate_batch, &e);
    plan_cache_free(e.plans);
    TRY(add_other_ranks(goal->model->context, status, &e.total));
    *metrics = tally_metrics(&e.total);
    if (!isfinite(metrics->loss))
        context_log(goal->model->context, TN_LOG_WARNING,
                    "%s: the loss is not finite: the data or the weights hold a NaN, or overflow",
                    goal->model->label);
    return TN_OK;
}

tn_status tn_model_evaluate(tn_model *model, tn_loader *loader, const tn_loss_options *loss,
                            tn_metrics *metrics) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(loader);
    REQUIRE_ARGUMENT(metrics);
    objective goal;
    TRY(objective_init(&goal, model, loss));
    tn_status status = objective_evaluate(&goal, loader, metrics);
    objective_release(&goal);
    return status;
}
