/* The original's answers to some samples, against which other models are held sample by sample.
 * Pairing takes out the noise that comes from some samples being harder than others. */
#ifndef METRICS_BASELINE_H
#define METRICS_BASELINE_H

#include "collect/batch_cache.h"
#include "metrics/metric.h"

typedef struct custom_metric {
    tn_metric_function function; /* May be NULL. */
    void *payload;
} custom_metric;

/* Start with the first five set. Each pass reads the loader's first epoch. */
typedef struct baseline {
    tn_model *original;
    const outputs *outputs;
    tn_loader *loader;
    size_t samples; /* The most that are read, rounded up to whole batches. */
    custom_metric custom;

    size_t spare_bytes;  /* If all the results fit in these, they are kept however large. */
    batch_cache results; /* The original's. */
} baseline;

void baseline_release(baseline *b);

/* Comes after each batch. `ran` is whether the original had to be run. TN_END ends the pass with
 * the samples so far, which later passes then keep to. */
typedef tn_status batch_observer(const answers *a, bool ran, void *payload);

typedef struct comparison {
    finding whole;
    finding *of_output;       /* By their place in the baseline's. */
    tn_metrics before, after; /* The loss is NaN without labels. */
    region memory;
} comparison;

/* `other` may be the original itself, and `observe` NULL. Its inputs and outputs go by their names,
 * or else by their order. Release the result whatever the outcome. */
tn_status baseline_compare(comparison *out, baseline *b, tn_model *other, confidence sure,
                           batch_observer *observe, void *payload);
void comparison_release(comparison *c);

#endif
