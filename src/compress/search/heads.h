/* The outputs that the search's models learn from the original, and running a model for them. */
#ifndef COMPRESS_SEARCH_HEADS_H
#define COMPRESS_SEARCH_HEADS_H

#include "metrics/sample.h"
#include "metrics/score.h"
#include "plan/plan.h"

typedef struct head {
    const output *output;
    tn_loss_kind kind;
    int class_axis;
    /* A first sample has `width` scores of this head, after `offset` of the heads before it. */
    size_t width, offset;
} head;

typedef struct heads {
    head *items;
    size_t count;
    size_t width;   /* Of all together. */
    float *scratch; /* For score(). */
    size_t scratch_capacity;
} heads;

/* One for each float output with a row for each sample. Release them whatever the outcome. */
tn_status heads_find(heads *all, const tn_model *model, const outputs *described, const answers *a);
void heads_release(heads *all);

/* What a head's loss reads, in the original or in any model made from it. */
const edge *head_scores(const head *h, const tn_model *model);
/* Readies a call of score() with the head's labels, if it has any, at equal weight with others. */
tn_status head_prepare(scoring *job, tn_loss_options *options, heads *all, const head *h,
                       const tn_tensor *scores, const tn_batch *batch);

/* Plans whose taps are the heads' scores, in order. */
tn_status heads_new_plans(plan_cache **out, const heads *all, const tn_model *model);

#endif
