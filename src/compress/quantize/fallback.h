/* Mixed precision under a budget: the layers that lose most fall back to more bits, or to floats.
 */
#ifndef COMPRESS_QUANTIZE_FALLBACK_H
#define COMPRESS_QUANTIZE_FALLBACK_H

#include <thinnet/quantize.h>
#include <thinnet/refine.h>

#include "metrics/baseline.h"

typedef struct fallback_request {
    const tn_quantize_options
        *options;                    /* That it was quantized with: whole, as is `calibration`. */
    const tn_refine_options *passes; /* Whole too. For the seed, the samples and the progress. */
    tn_loader *calibration;
    baseline *reference; /* On the samples to choose by. */
    double max_drop;     /* In points. */
    bool keeps_biases;   /* Rules out bias correction. */
} fallback_request;

typedef struct fallback {
    /* As expected on the reference's samples. Only overrides can keep it above the budget. */
    double drop;
    size_t corrected_count;          /* Of the layers whose biases were corrected. */
    const tn_finding *const *raised; /* Worst first, each with what it got. */
    size_t raised_count;
} fallback;

/* `model` is as tn_model_quantize() left it, and stays so if it is within the budget. The list of
 * layers lies in `memory`. */
tn_status fall_back(fallback *out, tn_model *model, const fallback_request *request,
                    region *memory);

#endif
