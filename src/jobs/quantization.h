/* A job of quantizing under way, and what it says at its end. */
#ifndef JOBS_QUANTIZATION_H
#define JOBS_QUANTIZATION_H

#include "compress/quantize/fallback.h"
#include "jobs/job.h"

typedef struct quantization {
    tn_quantize_method method; /* With `max_drop` settled: infinite where there is no limit. */
    tn_quantize_options options;
    tn_calibration_options calibration;
    tn_refine_options refining;
    bool has_own_budget; /* The caller gave one. */
    bool keeps;          /* The quantizers that the model has. */
    tn_loader *samples;
    tn_quantization *found;
    quantize_outcome outcome;
    tn_model *unrounded; /* For sensitivity. */
    size_t equalized, rounded, corrected;
} quantization;

void summarize_quantization(tn_job *job, const quantization *q);

#endif
