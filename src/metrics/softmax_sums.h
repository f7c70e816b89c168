/* Sums over the softmax of a row of scores, as wide as a vocabulary. A score may be minus infinity.
 */
#ifndef METRICS_SOFTMAX_SUMS_H
#define METRICS_SOFTMAX_SUMS_H

#include <stdint.h>

#include "cpu/isa.h"

typedef double log_sum_exp_function(const float *scores, int64_t count);
ISA_DECLARE(log_sum_exp_function, log_sum_exp);

/* Means, with the probabilities exp(scores - total) as weights. */
typedef struct softmax_means {
    double surprise; /* total - scores */
    double lead;     /* scores - others */
} softmax_means;

typedef softmax_means softmax_means_function(const float *scores, const float *others,
                                             int64_t count, float total);
ISA_DECLARE(softmax_means_function, softmax_means_of);

#endif
