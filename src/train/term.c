#include "train/term.h"

#include <math.h>
#include <string.h>

#include "base/callback.h"
#include "base/memory.h"
#include "base/options.h"
#include "graph/attribute.h"
#include "graph/dtype.h"
#include "metrics/criterion.h"
#include "metrics/sample.h"
#include "metrics/tokens.h"

void tn_loss_options_init(tn_loss_options *options, size_t size) {
    options_write_defaults(options, size, &LOSS_DEFAULTS, sizeof LOSS_DEFAULTS);
}

static tn_status check_options(const tn_loss_options *o) {
    if ((unsigned)o->kind > TN_LOSS_CUSTOM)
        return FAIL(TN_ERROR_ARGUMENT, "unknown loss %d", o->kind);
    if ((o->kind == TN_LOSS_CUSTOM) != (o->function != NULL))
        return FAIL(TN_ERROR_ARGUMENT, "a custom loss needs `function`, and no other takes one");
    if (o->function && (o->teacher || o->class_count || o->label_smoothing != 0))
        return FAIL(TN_ERROR_ARGUMENT,
                    "a custom loss takes no teacher, class weights or label smoothing");
    if (!isfinite(o->weight))
        return FAIL(TN_ERROR_ARGUMENT, "the weight of a loss is %g", o->weight);
    if (!(o->label_smoothing >= 0 && o->label_smoothing <= 1))
        return FAIL(TN_ERROR_ARGUMENT, "label smoothing %g must be between 0 and 1",
                    o->label_smoothing);
    if (!(o->teacher_share >= 0 && o->teacher_share <= 1))
        return FAIL(TN_ERROR_ARGUMENT, "the teacher's share %g must be between 0 and 1",
                    o->teacher_share);
    if (!(o->temperature > 0 && isfinite(o->temperature)))
        return FAIL(TN_ERROR_ARGUMENT, "the temperature %g must be above 0", o->temperature);
    if (!o->class_weights != !o->class_count)
        return FAIL(TN_ERROR_ARGUMENT, "`class_weights` and `class_count` go together");
    for (size_t c = 0; c < o->class_count; c++)
        if (!(o->class_weights[c] >= 0 && isfinite(o->class_weights[c])))
            return FAIL(TN_ERROR_ARGUMENT, "class %zu has weight %g; it must be at least 0", c,
                        o->class_weights[c]);
    return TN_OK;
}

static tn_status own_options(term *t) {
    tn_loss_options *o = &t->options;
    bool has_target = o->target != NULL;
    if (has_target)
        o->target = region_copy_text(&t->memory, o->target);
    if (o->class_count)
        o->class_weights = region_copy(&t->memory, o->class_weights, o->class_count, sizeof(float));
    bool lost = (has_target && !o->target) || (o->class_count && !o->class_weights);
    return lost ? TN_ERROR_MEMORY : TN_OK;
}

/* The axis of `logits` along which a softmax makes `activated` of them, or ANY_AXIS. */
static int softmax_axis(const edge *activated, const edge *logits) {
    for (const edge *e = activated; e != logits && e->producer; e = e->producer->inputs[0])
        if (strstr(e->producer->op_type, "Softmax"))
            return (int)node_int(e->producer, "axis", -1);
    return ANY_AXIS;
}

static bool reads_logits(const term *t) {
    return t->options.kind != TN_LOSS_MEAN_SQUARED_ERROR && t->options.kind != TN_LOSS_CUSTOM;
}

static tn_status bind(term *t) {
    tn_loss_options *o = &t->options;
    t->named = o->tensor != NULL;
    t->tensor = o->tensor ? graph_find_edge(t->model->graph, o->tensor) : model_main_edge(t->model);
    if (!t->tensor)
        return FAIL(TN_ERROR_ARGUMENT, "%s has no tensor \"%s\" for the loss", t->model->label,
                    o->tensor ? o->tensor : "");
    o->tensor = t->tensor->name;

    final_activation activation;
    const edge *logits = model_logits(t->tensor, &activation);
    if (!activation)
        t->undone = activation = model_activation(t->tensor);
    bool softmax = activation == FINAL_SOFTMAX || activation == FINAL_LOG_SOFTMAX;
    if (o->kind == TN_LOSS_AUTO && activation != FINAL_NONE)
        o->kind = softmax ? TN_LOSS_CROSS_ENTROPY : TN_LOSS_BINARY_CROSS_ENTROPY;
    if (o->kind == TN_LOSS_BINARY_CROSS_ENTROPY && softmax)
        return FAIL(
            TN_ERROR_MISMATCH,
            "%s: \"%s\" ends in a softmax, which takes cross-entropy and not the binary one",
            t->model->label, o->tensor);
    t->scores = reads_logits(t) ? logits : t->tensor;
    t->undone = reads_logits(t) ? t->undone : FINAL_NONE;
    t->class_axis = softmax ? softmax_axis(t->tensor, logits) : ANY_AXIS;
    return TN_OK;
}

tn_status term_take_teacher(term *t, teacher *shared) {
    t->teacher = shared;
    if (shared)
        shared->users++;
    else
        TRY(teacher_new(&t->teacher, t->options.teacher));
    return teacher_add_tensor(&t->teacher_tensor, t->teacher, t->model, t->tensor, reads_logits(t));
}

tn_status term_init(term *t, tn_model *model, const tn_loss_options *options) {
    *t = (term){.model = model, .options = LOSS_DEFAULTS};
    TRY(options_read(&t->options, sizeof t->options, options, "tn_loss_options"));
    if (t->options.kind == TN_LOSS_AUTO && t->options.function)
        t->options.kind = TN_LOSS_CUSTOM;
    t->asked_kind = t->options.kind;
    TRY(check_options(&t->options));
    tn_status status = own_options(t);
    if (status == TN_OK)
        status = bind(t);
    if (status != TN_OK)
        term_release(t);
    return status;
}

void term_release(term *t) {
    teacher_release(t->teacher);
    region_release(&t->memory);
    mem_free(t->scratch);
    *t = (term){0};
}

static tn_status reserve_scratch(term *t, size_t count) {
    return mem_reserve(&t->scratch, &t->scratch_capacity, count, sizeof *t->scratch);
}

static tn_status compute_custom(term *t, const tn_tensor *scores, const tn_batch *batch,
                                float *gradient, double *loss) {
    size_t count = gradient ? tn_shape_count(&scores->shape) : 0;
    TRY(reserve_scratch(t, count));
    if (count)
        memset(t->scratch, 0, count * sizeof *t->scratch);
    double own = 0;
    TRY(callback_result(
        t->options.function(scores, batch, &own, gradient ? t->scratch : NULL, t->options.payload),
        "the custom loss"));
    *loss += t->options.weight * own;
    for (size_t i = 0; i < count; i++)
        gradient[i] += (float)t->options.weight * t->scratch[i];
    return TN_OK;
}

static const tn_tensor *reconstructed_input(term *t, const tn_shape *scores,
                                            const tn_batch *batch) {
    const edge_list *inputs = &t->model->graph->inputs;
    const tn_tensor *input =
        inputs->count == 1 ? tn_batch_get(batch, inputs->items[0]->name) : NULL;
    if (!input || t->options.kind == TN_LOSS_CROSS_ENTROPY || !targets_cover(scores, input))
        return NULL;
    if (t->options.kind == TN_LOSS_AUTO)
        t->options.kind = TN_LOSS_MEAN_SQUARED_ERROR;
    if (!t->told_of_autoencoder)
        context_log(t->model->context, TN_LOG_NOTE,
                    "the data has no targets and the output is shaped like the input, so the "
                    "input is the target, as for an autoencoder");
    t->told_of_autoencoder = true;
    return input;
}

const tn_tensor *term_targets(const term *t, const tn_batch *batch) {
    if (t->ignores_labels)
        return NULL;
    const char *name = t->options.target;
    const tn_tensor *found = tn_batch_get(batch, name ? name : t->tensor->name);
    return found || name || t->implied ? found : tn_batch_get(batch, TN_TARGET);
}

/* Gives NULL where the teacher stands in for them. */
static tn_status find_targets(term *t, const tn_shape *scores, const tn_batch *batch,
                              const tn_tensor **found) {
    const char *name = t->options.target;
    *found = term_targets(t, batch);
    if (!*found && !name && !t->teacher)
        *found = reconstructed_input(t, scores, batch);
    if (*found || (!name && t->teacher))
        return TN_OK;
    if (name)
        return FAIL(TN_ERROR_MISMATCH, "the data has no labels: a batch needs a tensor \"%s\"",
                    name);
    return FAIL(TN_ERROR_MISMATCH,
                "the data has no labels: it needs an array \"y\" or one with this output's name "
                "(in a batch, \"%s\")",
                TN_TARGET);
}

static tn_status check_targets(term *t, const targets *given) {
    tn_loss_options *o = &t->options;
    if (o->class_count && o->class_count != given->classes && !t->has_column_weights)
        return FAIL(TN_ERROR_MISMATCH, "there are %zu class weights for %zu classes",
                    o->class_count, given->classes);
    tn_loss_kind kind = o->kind == TN_LOSS_AUTO ? targets_guess_loss(given) : o->kind;
    tn_status status = targets_check(given, kind, o->ignored_label);
    if (status != TN_OK && t->guessed && !given->labels)
        return FAIL_WITHIN(status, "the first batch suggested %s, so name the loss",
                           criterion_for(kind)->name);
    if (status != TN_OK || o->kind != TN_LOSS_AUTO)
        return status;
    o->kind = kind;
    t->guessed = true;
    if (kind == TN_LOSS_MEAN_SQUARED_ERROR && given->tensor &&
        !dtype_is_float(given->tensor->dtype))
        context_log(t->model->context, TN_LOG_NOTE,
                    "the targets are whole numbers, but \"%s\" has no score for each class, so "
                    "this is taken as regression with mean squared error",
                    o->tensor);
    return TN_OK;
}

/* Scores the logits that the probabilities stand for, and takes the gradient back through that.
 * The activation's own gradient then cancels the steep factor. */
static double score_probabilities(term *t, scoring job, size_t count, tally *counts) {
    const float *given = job.scores, *taught = job.teacher;
    float *gradient = job.gradient,
          *logits = job.scratch + SCORE_SCRATCH_ROWS * job.targets.classes;
    float *teacher_logits = logits + count, *slopes = teacher_logits + count;
    for (size_t i = 0; i < count; i++) {
        logits[i] = logit_of(t->undone, given[i]);
        teacher_logits[i] = taught ? logit_of(t->undone, taught[i]) : 0;
        slopes[i] = 0;
    }
    job.scores = logits;
    job.teacher = taught ? teacher_logits : NULL;
    job.gradient = gradient ? slopes : NULL;
    double loss = score(&job, counts);
    for (size_t i = 0; gradient && i < count; i++)
        gradient[i] += slopes[i] * logit_slope(t->undone, given[i]);
    return loss;
}

static tn_status compute(term *t, const tn_tensor *scores, const tn_batch *batch, float *gradient,
                         double *loss, tally *counts) {
    if (t->options.kind == TN_LOSS_CUSTOM)
        return compute_custom(t, scores, batch, gradient, loss);
    scoring job = {.options = &t->options, .scores = scores->data, .gradient = gradient};
    const tn_tensor *given;
    TRY(find_targets(t, &scores->shape, batch, &given));
    TRY(targets_match(&job.targets, &scores->shape, given, t->class_axis));
    TRY(check_targets(t, &job.targets));
    tokens_mask_scoring(&job, tokens_find_padding(t->model, batch), batch, &scores->shape);
    if (t->teacher && (gradient || !given))
        TRY(teacher_scores(&job.teacher, t->teacher, t->teacher_tensor, t->model, batch,
                           &scores->shape));
    size_t count = t->undone ? tn_shape_count(&scores->shape) : 0;
    TRY(reserve_scratch(t, SCORE_SCRATCH_ROWS * job.targets.classes + 3 * count));
    job.scratch = t->scratch;
    *loss += count ? score_probabilities(t, job, count, counts) : score(&job, counts);
    return TN_OK;
}

tn_status term_compute(term *t, const tn_tensor *scores, const tn_batch *batch, float *gradient,
                       double *loss, tally *counts) {
    tn_status status =
        scores->dtype == TN_FLOAT32
            ? compute(t, scores, batch, gradient, loss, counts)
            : FAIL(TN_ERROR_UNSUPPORTED, "it is %s, and a loss needs a tensor of float scores",
                   tn_dtype_name(scores->dtype));
    if (status == TN_OK)
        return TN_OK;
    return FAIL_WITHIN(status, "%s: the loss on \"%s\"", t->model->label, t->tensor->name);
}
