/* Regularities that a formula leaves in a tensor, and training does not. Each test gives up on a
 * learned tensor after a small part of it, however large that is. */
#ifndef MODEL_REGULARITY_H
#define MODEL_REGULARITY_H

#include "graph/shape.h"

typedef struct float_tensor {
    const float *values;
    const tn_shape *shape;
    size_t count; /* At least 1. */
} float_tensor;

bool is_uniform(const float_tensor *t);
bool is_nonnegative(const float_tensor *t);

/* Sinusoids along some axis. Across its frequencies a Fourier or cosine basis is made of them
 * whatever its window, as is a table of positions across those. */
bool has_sinusoids(const float_tensor *t);
/* Along some axis all values are evenly spaced, and not all are constant. */
bool is_grid(const float_tensor *t);

/* These take the rows or the columns of a matrix for its filters. */

/* Each filter picks one input, or takes the mean of some. */
bool picks_or_averages(const float_tensor *t);
/* Each filter has one peak, and the peaks lie in order. */
bool is_filter_bank(const float_tensor *t);
/* It converts between RGB and a standard's luma, perhaps with the two colour differences. */
bool converts_colours(const float_tensor *t);

/* Each filter over the axes [first, end) reads the same backwards, or with its sign changed. */
bool has_symmetric_filters(const float_tensor *t, int first, int end);

/* Every value is a whole number of sixteenths. */
bool has_round_numbers(const float_tensor *t);
/* The values have so few decimals that somebody must have typed them. */
bool has_short_decimals(const float_tensor *t);
/* Many values equal the one a fixed number of places before, as in a list of anchor boxes. */
bool has_period(const float_tensor *t);

#endif
