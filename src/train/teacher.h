/* The teacher of knowledge distillation (Hinton et al., 2015): the model whose scores a student
 * learns to imitate. All the losses that name one model share one teacher, which runs once for each
 * batch. The loss itself is in metrics/score.c. */
#ifndef TRAIN_TEACHER_H
#define TRAIN_TEACHER_H

#include "model/model.h"
#include "train/teacher_cache.h"

typedef struct teacher {
    tn_model *model;
    uint64_t revision;
    size_t users;
    tap *taps;
    size_t tap_count, tap_capacity;
    plan_cache *plans;
    tn_batch *inputs;    /* The student's, under the teacher's names. */
    teacher_cache cache; /* Off, unless its `most_rows` is set for a model that never changes. */

    tn_tensor *computed;
    const tn_tensor *scores; /* For each tap. Set it to NULL before each new batch. */
    bool ran;                /* They did not come from the cache. */
} teacher;

/* It has one user, and the last of those to release it frees it. NULL may be released. */
tn_status teacher_new(teacher **out, tn_model *model);
void teacher_release(teacher *t);

/* Finds the teacher's tensor for the student's `tensor`, or the logits behind it. */
tn_status teacher_add_tensor(size_t *index, teacher *t, const tn_model *student, const edge *tensor,
                             bool logits);

/* That tensor's elements for the batch. It must have `shape`. */
tn_status teacher_scores(const float **scores, teacher *t, size_t index, const tn_model *student,
                         const tn_batch *batch, const tn_shape *shape);

#endif
