/* The sum of a model's loss terms, and scoring data with it. */
#ifndef TRAIN_OBJECTIVE_H
#define TRAIN_OBJECTIVE_H

#include "train/term.h"

struct output;

/* The first term gives the accuracy and the errors. */
typedef struct objective {
    tn_model *model;
    term *terms;
    size_t count, capacity, tap_count;
    teacher *lent_teacher; /* One that outlives the objective, for the terms that name its model. */
    bool outputs_settled;  /* Whether a batch has shown which outputs have targets. */
} objective;

/* On failure there is nothing to release. */
tn_status objective_init(objective *goal, tn_model *model, const tn_loss_options *first);
void objective_release(objective *goal);
tn_status objective_add(objective *goal, const tn_loss_options *options);
/* The same for an output that has been described. It learns from labels only if it has any. */
tn_status objective_add_output(objective *goal, const struct output *o,
                               const tn_loss_options *options);

/* To be called with the first batch, before plans are made: it may add terms. */
tn_status objective_settle(objective *goal, const tn_batch *batch);
/* From a checkpoint: what an earlier first batch made of the automatic loss on `tensor`. */
tn_status objective_recall(objective *goal, const edge *tensor, tn_loss_kind kind, bool guessed);
/* The tensors that the terms read as they are now, for mem_free(); NULL if memory runs out. */
tap *objective_taps(const objective *goal, bool training, size_t *count);
/* Plans with those taps. `mode` has the spec's flags. */
tn_status objective_make_plans(const objective *goal, plan_spec mode, plan_cache **out);
/* After the plan's forward pass. If `training`, it writes the gradients of the plan's taps. */
tn_status objective_compute(objective *goal, const plan *p, const tn_batch *batch, bool training,
                            tally *result);

tn_status objective_evaluate(objective *goal, tn_loader *loader, tn_metrics *metrics);

/* See TN_FILLER. */
static inline bool batch_is_filler(const tn_model *model, const tn_batch *batch) {
    return model->context->group && tn_batch_get(batch, TN_FILLER);
}

#endif
