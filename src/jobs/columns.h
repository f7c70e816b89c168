/* The means, deviations and ranges of a matrix's columns. */
#ifndef JOBS_COLUMNS_H
#define JOBS_COLUMNS_H

#include <thinnet/tensor.h>

typedef struct column {
    double count, mean, squares; /* As Welford's method keeps them. */
    double lowest, highest;
} column;

/* The items start zeroed. */
typedef struct columns {
    column *items;
    size_t count;
    column all;
} columns;

void column_add(column *c, double number);
/* Its elements are whole rows. */
void columns_add(columns *found, const tn_tensor *rows);
/* Many columns with like ranges are pixels or a signal. They then all become `all`. */
void columns_pool_if_alike(columns *found);

static inline double column_range(const column *c) {
    return c->highest - c->lowest;
}

/* What to divide it by. It is never 0. */
double column_deviation(const column *c);

#endif
