#include "compress/search/heads.h"

#include "base/error.h"
#include "base/memory.h"
#include "metrics/losses.h"
#include "train/term.h"

const edge *head_scores(const head *h, const tn_model *model) {
    const edge *e = model->graph->outputs.items[h->output->index];
    final_activation activation;
    return h->kind == TN_LOSS_MEAN_SQUARED_ERROR ? e : model_logits(e, &activation);
}

/* Probabilities whose logits cannot be reached are learnt as plain numbers. */
static head head_for(const output *o, const tn_model *model) {
    const edge *e = model->graph->outputs.items[o->index];
    final_activation activation;
    const edge *logits = model_logits(e, &activation);
    head h = {o, o->activation && !activation ? TN_LOSS_MEAN_SQUARED_ERROR : o->loss, ANY_AXIS};
    if (activation)
        h.class_axis = softmax_axis(e, logits);
    if (!activation || o->weights)
        h.class_axis = output_class_axis(o);
    return h;
}

tn_status heads_find(heads *all, const tn_model *model, const outputs *described,
                     const answers *a) {
    *all = (heads){mem_alloc(described->count, sizeof *all->items)};
    if (!all->items)
        return TN_ERROR_MEMORY;
    for (const output *o = described->items; o < described->items + described->count; o++) {
        const tn_tensor *given = tn_batch_get(a->original, o->name);
        size_t count = tn_shape_count(&given->shape);
        /* A denoiser looks like an autoencoder, and must not learn to copy its input. */
        if (o->reconstructs || given->dtype != TN_FLOAT32 || !count || !given->shape.rank ||
            (size_t)given->shape.dims[0] != a->samples)
            continue;
        head *h = &all->items[all->count++];
        *h = head_for(o, model);
        h->width = count / a->samples;
        h->offset = all->width;
        all->width += h->width;
    }
    if (!all->count)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s has no output with a row of floats for each sample",
                    model->label);
    return TN_OK;
}

void heads_release(heads *all) {
    mem_free(all->items);
    mem_free(all->scratch);
}

tn_status head_prepare(scoring *job, tn_loss_options *options, heads *all, const head *h,
                       const tn_tensor *scores, const tn_batch *batch) {
    const output *o = h->output;
    output_loss_options(o, options);
    options->kind = h->kind;
    *job = (scoring){.options = options, .scores = scores->data};
    const tn_tensor *labels =
        o->target && o->kind != OUTPUT_BOXES ? tn_batch_get(batch, o->target) : NULL;
    TRY(targets_match(&job->targets, &scores->shape, labels, h->class_axis));
    TRY(mem_reserve(&all->scratch, &all->scratch_capacity,
                    SCORE_SCRATCH_ROWS * job->targets.classes, sizeof *all->scratch));
    job->scratch = all->scratch;
    output_fit_loss_options(options, &job->targets);
    return labels ? targets_check(&job->targets, h->kind, options->ignored_label) : TN_OK;
}

tn_status heads_new_plans(plan_cache **out, const heads *all, const tn_model *model) {
    tap *taps = mem_alloc(all->count, sizeof *taps);
    if (!taps)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < all->count; i++)
        taps[i].edge = head_scores(&all->items[i], model);
    plan_spec spec = {.graph = model->graph, .taps = taps, .tap_count = all->count};
    tn_status status = plan_cache_new(out, model->backend, &spec);
    mem_free(taps);
    return status;
}
