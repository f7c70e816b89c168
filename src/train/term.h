/* One term of the loss, bound to a tensor of a model. */
#ifndef TRAIN_TERM_H
#define TRAIN_TERM_H

#include "metrics/score.h"
#include "train/teacher.h"

typedef struct term {
    tn_model *model;
    /* With its own strings and arrays. An automatic kind is replaced as soon as it is known. */
    tn_loss_options options;
    tn_loss_kind asked_kind;
    bool implied;        /* By the targets in the first batch, and not asked for. */
    bool guessed;        /* The kind came from the first batch's targets. */
    bool ignores_labels; /* Only its teacher counts. */
    bool named;          /* The options chose the tensor. */
    const edge *tensor;  /* As the user knows it. */
    const edge *scores;  /* What the loss reads: the tensor, or the logits behind it. */
    /* An activation that the scores have been through, where its logits are out of reach. */
    final_activation undone;
    int class_axis;
    size_t tap; /* Of `scores`, in the objective's plans. Terms that read one tensor share it. */
    bool told_of_autoencoder;
    /* Its class weights hold only for rows as long as the first batch's. */
    bool has_column_weights;
    teacher *teacher; /* Or NULL. */
    size_t teacher_tensor;
    region memory;
    float *scratch;
    size_t scratch_capacity;
} term;

/* `options` may be NULL. On failure there is nothing to release. */
tn_status term_init(term *t, tn_model *model, const tn_loss_options *options);
void term_release(term *t);

/* For a term whose options name a teacher. It uses `shared`, or a new one if that is NULL. */
tn_status term_take_teacher(term *t, teacher *shared);

/* NULL if the batch has none for it. */
const tn_tensor *term_targets(const term *t, const tn_batch *batch);

/* Adds to `gradient`, unless that is NULL, to `loss` and to `counts`. */
tn_status term_compute(term *t, const tn_tensor *scores, const tn_batch *batch, float *gradient,
                       double *loss, tally *counts);

#endif
