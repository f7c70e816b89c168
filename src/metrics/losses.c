#include "metrics/losses.h"

#include "base/error.h"
#include "graph/dtype.h"
#include "metrics/tokens.h"

/* As floats, and for a cross-entropy as logits. */
static const float *scores_of(const output *o, const tn_batch *results, region *memory) {
    const tn_tensor *t = tn_batch_get(results, o->name);
    bool inverts = o->activation && o->loss != TN_LOSS_MEAN_SQUARED_ERROR;
    if (t->dtype == TN_FLOAT32 && !inverts)
        return t->data;
    size_t count = tn_shape_count(&t->shape);
    float *scores = region_alloc(memory, count, sizeof *scores);
    if (scores)
        elements_convert(TN_FLOAT32, scores, t->dtype, t->data, count);
    for (size_t i = 0; scores && inverts && i < count; i++)
        scores[i] = logit_of(o->activation, scores[i]);
    return scores;
}

static tn_status prepare(scoring *job, const output *o, const tn_batch *results,
                         const tn_tensor *labels, region *memory) {
    int axis = output_class_axis(o);
    TRY(targets_match(&job->targets, &tn_batch_get(results, o->name)->shape, labels, axis));
    job->scores = scores_of(o, results, memory);
    job->scratch = region_alloc(memory, job->targets.classes, SCORE_SCRATCH_ROWS * sizeof(float));
    if (!job->scores || !job->scratch)
        return TN_ERROR_MEMORY;
    return labels ? targets_check(&job->targets, o->loss, IGNORED_LABEL) : TN_OK;
}

tn_status output_add_loss(const output *o, const answers *a, const tn_batch *results, bool counts,
                          tally *total) {
    if (!o->target || o->kind == OUTPUT_BOXES || o->kind == OUTPUT_INDICES)
        return TN_OK;
    tn_loss_options options = LOSS_DEFAULTS;
    options.kind = o->loss;
    scoring job = {&options};
    region memory = {0};
    tn_status status = prepare(&job, o, results, tn_batch_get(a->batch, o->target), &memory);
    if (status == TN_OK)
        total->loss += (double)a->samples * score(&job, counts ? total : &(tally){0});
    region_release(&memory);
    return status;
}

void output_loss_options(const output *o, tn_loss_options *options) {
    *options = LOSS_DEFAULTS;
    options->kind = o->loss;
    options->weight = 1 / o->variance;
    options->class_weights = o->weights;
    options->class_count = o->weight_count;
}
