/* Reading a detector's output. */
#ifndef METRICS_BOXES_H
#define METRICS_BOXES_H

#include "metrics/sample.h"

enum {
    BOX = 4,
    LABELLED_BOX = 5 /* x1, y1, x2, y2 and the class. Rows with no area are padding. */
};

/* The score from which a box counts as found. */
static const float FOUND = 0.3F;

typedef struct detection {
    float x1, y1, x2, y2, score;
    size_t class;
} detection;

/* `place` is the row's number. */
detection detection_of(const box_format *format, const float *row, size_t width, size_t place);

static inline bool holds_labelled_boxes(const tn_tensor *t, size_t samples) {
    return t->shape.rank == 3 && (size_t)t->shape.dims[0] == samples &&
           t->shape.dims[2] == LABELLED_BOX;
}

/* Tries `o`, with its axis and any `boxes` set, as a detector's output on the original's answers.
 * It is one if its scores are mostly low and it finds something, and then has its format. `picture`
 * is the input's shape. */
tn_status boxes_recognize(output *o, const answers *a, const tn_shape *picture, bool *found);

#endif
