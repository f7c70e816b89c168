/* How much the loss minds a change to each weight: it rises by half the curvature times the square
 * of the change. This one scale lets the layers be pruned and quantized against each other. */
#ifndef SEARCH_CURVATURE_H
#define SEARCH_CURVATURE_H

#include "compress/search/distiller.h"

/* A weight is taken as a matrix whose rows lie along its first axis. An element's curvature is a
 * factor for its row times one for its column, which a few batches suffice to estimate. */
typedef struct weight_curvature {
    parameter *weight;
    size_t rows, columns;
    double *of_row, *of_column;
} weight_curvature;

/* Of each prunable parameter that gets a gradient. */
typedef struct curvature {
    weight_curvature *items;
    size_t count;
    region memory;
} curvature;

/* Release the result whatever the outcome. */
tn_status curvature_measure(curvature *out, distiller *d, int64_t batches);
void curvature_release(curvature *c);

static inline size_t survivor_position(const parameter *p, size_t survivor) {
    return p->positions ? p->positions[survivor] : survivor;
}

static inline double curvature_at(const weight_curvature *w, size_t survivor) {
    size_t position = survivor_position(w->weight, survivor);
    return w->of_row[position / w->columns] * w->of_column[position % w->columns];
}

#endif
