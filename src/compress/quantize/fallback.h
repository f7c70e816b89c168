/* All that `thinnet quantize` does by default. It is mixed precision under a budget: the layers
 * that lose most fall back to more bits, or to floats. */
#ifndef COMPRESS_QUANTIZE_FALLBACK_H
#define COMPRESS_QUANTIZE_FALLBACK_H

#include "compress/quantize/quantized_path.h"
#include "metrics/baseline.h"

typedef struct quantize_outcome {
    /* As expected on the reference's samples, or NaN without a budget. Only overrides can keep it
     * above the budget. */
    double drop;
    size_t rounded_layers, smoothed_layers;
    const tn_finding *const *raised; /* Worst first, each with what it got. */
    size_t raised_count;
} quantize_outcome;

/* Quantizes `model` in place. `reference` has the samples to choose by, and is not read without a
 * budget. The list of layers lies in `memory`. */
tn_status quantize_within_budget(quantize_outcome *out, tn_model *model,
                                 const quantize_request *request, baseline *reference,
                                 region *memory);

#endif
