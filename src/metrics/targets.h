/* How a batch's targets line up with a tensor of scores. */
#ifndef METRICS_TARGETS_H
#define METRICS_TARGETS_H

#include "graph/dtype.h"
#include <thinnet/loss.h>

enum {
    ANY_AXIS = TN_MAX_RANK,
    IGNORED_LABEL = -100 /* Unless a loss names another. */
};

/* The scores are `rows` rows of `classes` elements, which lie `stride` apart. */
typedef struct targets {
    const tn_tensor *tensor; /* NULL if there are none. */
    bool labels;             /* One class index for a row, and not a number for each score. */
    size_t rows, classes, stride;
} targets;

static inline double tensor_element(const tn_tensor *t, size_t index) {
    return t->dtype == TN_FLOAT32 ? ((const float *)t->data)[index]
                                  : element_get_real(t->dtype, t->data, index);
}

static inline size_t targets_row_start(const targets *t, size_t row) {
    return t->stride == 1 ? row * t->classes
                          : row / t->stride * t->stride * t->classes + row % t->stride;
}

/* `tensor` may be NULL. `class_axis` counts from the end if negative, or is ANY_AXIS. */
tn_status targets_match(targets *out, const tn_shape *scores, const tn_tensor *tensor,
                        int class_axis);
/* Whether the tensor has a number for each score. */
bool targets_cover(const tn_shape *scores, const tn_tensor *tensor);

tn_loss_kind targets_guess_loss(const targets *t);
/* Whether the loss can take these values. */
tn_status targets_check(const targets *t, tn_loss_kind kind, int64_t ignored_label);

/* These are for checked targets. */
int64_t targets_label(const targets *t, size_t row);
/* A label that is not ignored becomes a one-hot row. */
void targets_read_row(const targets *t, size_t row, float *numbers);

#endif
