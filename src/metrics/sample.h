/* One sample's share of an output, in the form that every metric reads. */
#ifndef METRICS_SAMPLE_H
#define METRICS_SAMPLE_H

#include "metrics/output.h"
#include "metrics/targets.h"

/* A batch with what two models make of it, each under the original's names. */
typedef struct answers {
    const tn_batch *batch, *original, *other;
    size_t samples;
} answers;

/* Rows of `width` floats, without those of padding. Scores are logits, whatever the model ends in,
 * and a detector's rows have their boxes in front. */
typedef struct sample {
    size_t rows, width;
    const float *original, *other;
    size_t other_rows;     /* Only a detector's may differ. */
    const size_t *places;  /* The number of each row, padding counted. */
    const int64_t *labels; /* A class for each row, negative where there is none; or NULL. */
    const double *targets; /* `target_rows` rows of numbers; or NULL. */
    size_t target_rows;
    size_t index; /* In the batch. */
} sample;

/* Where a tensor's rows lie. An output with no batch axis counts as one sample. */
typedef struct row_layout {
    size_t samples, rows, width, stride;
} row_layout;

row_layout layout_of(const tn_shape *shape, int axis, size_t samples);

static inline size_t layout_start(const row_layout *l, size_t index, size_t row) {
    return index * l->rows * l->width + row / l->stride * l->stride * l->width + row % l->stride;
}

/* The logit behind what an activation gave. */
float logit_of(final_activation activation, float activated);
/* Its derivative, kept finite. */
float logit_slope(final_activation activation, float activated);

typedef tn_status sample_visitor(const sample *s, void *payload);
tn_status visit_samples(const output *o, const answers *a, sample_visitor *visit, void *payload);

static inline size_t best_of(const float *scores, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Of at least two. */
static inline size_t second_best_of(const float *scores, size_t count, size_t best) {
    size_t second = best == 0;
    for (size_t i = second + 1; i < count; i++)
        second = i != best && scores[i] > scores[second] ? i : second;
    return second;
}

#endif
