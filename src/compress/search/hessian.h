/* The diagonal of the loss's Hessian, by Hutchinson's estimator. A change to a weight raises the
 * loss by half its entry times the square of the change, which is one scale for pruning and
 * quantizing all layers. */
#ifndef SEARCH_HESSIAN_H
#define SEARCH_HESSIAN_H

#include "compress/search/distiller.h"

/* A weight is taken as a matrix whose rows lie along its first axis. An element's diagonal entry is
 * a factor for its row times one for its column, which a few batches suffice to estimate. */
typedef struct weight_hessian {
    parameter *weight;
    size_t rows, columns;
    double *of_row, *of_column;
} weight_hessian;

/* Of each prunable parameter that gets a gradient. */
typedef struct hessian {
    weight_hessian *items;
    size_t count;
    region memory;
} hessian;

/* Release the result whatever the outcome. */
tn_status hessian_measure(hessian *out, distiller *d, int64_t batches);
void hessian_release(hessian *h);

static inline double hessian_at(const weight_hessian *w, size_t survivor) {
    size_t position = survivor_position(w->weight, survivor);
    return w->of_row[position / w->columns] * w->of_column[position % w->columns];
}

#endif
