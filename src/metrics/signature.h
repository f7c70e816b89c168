/* What an output's values say of it, where neither the graph nor labels do. */
#ifndef METRICS_SIGNATURE_H
#define METRICS_SIGNATURE_H

#include "metrics/sample.h"

/* Sums over the rows of the original's answers. */
typedef struct signature {
    size_t width;
    double rows, rows_of_sample;
    /* For each column, of the targets if there are any. The first row is taken off, so that a large
     * offset costs no digits. */
    double *pivots, *sums, *squares;
    double row_sums, row_squares;
    double *wins;      /* How often each column is the best. */
    double leads;      /* Of a row's best over its second best, in the row's deviations. */
    double confidence; /* The best's share of a softmax. */
    double normalized; /* Rows that sum to 1 as they are. */
    double positive, several_positive; /* Values above 0; rows with two that are alike. */
    double decided;                    /* Probabilities near 0 or 1. */
    double affirmed;                   /* Probabilities above a half. */
    double largest;
    region *memory;
} signature;

/* Its arrays lie in `memory`. */
tn_status signature_take(signature *s, const output *o, const answers *a, region *memory);

double signature_variance(const signature *s, size_t column);
/* Whether a linear layer's outputs are the logits of one class in each row, or of several tags. */
bool signature_is_of_classes(const signature *s);
bool signature_is_of_tags(const signature *s);
/* Whether probabilities say yes or no, and are not some quantity between 0 and 1. */
bool signature_is_decided(const signature *s);

#endif
