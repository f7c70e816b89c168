/* Upper confidence bounds on a sum of one term for each sample. They are Fay and Feuer's gamma
 * intervals, which hold for few samples and for terms that are nearly all zero. */
#ifndef METRICS_MARGIN_H
#define METRICS_MARGIN_H

#include <stddef.h>

/* Of terms that are losses if positive, and gains if negative. Zeros need not be added. */
typedef struct spread {
    double sum, squares, losses, worst;
} spread;

void spread_add(spread *s, double term);

/* By how much the sum over as many other samples may be greater, at `z` standard deviations. It
 * allows for one more sample that loses `unseen`, or as much as the worst so far. */
double spread_margin(const spread *s, size_t samples, double unseen, double z);

/* By how much the sum over as many other samples may be greater, if those are like the worse half
 * of these. For terms that are never gains. */
double spread_drift(const spread *s, size_t samples);

#endif
