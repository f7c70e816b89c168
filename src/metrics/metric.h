/* The table of functions behind each metric. */
#ifndef METRICS_METRIC_H
#define METRICS_METRIC_H

#include "metrics/sample.h"

/* How sure a margin is to be. */
typedef struct confidence {
    double z; /* In standard deviations. */
    /* The model differs from the original by noise that all samples share, as after rounding. Few
     * samples then prove more: see classes.c. */
    bool by_noise;
    bool allows_for_drift; /* Of cosine and noise: see spread_drift(). */
} confidence;

typedef struct finding {
    tn_fidelity shown;
    /* The drop with less noise in it, for choosing between models. NaN stands for the drop. */
    double expected;
} finding;

typedef struct metric {
    size_t state_size; /* The state starts as zeros. */
    tn_status (*add)(void *state, const output *o, const sample *s);
    /* Fills what applies of `out`, which has its metric and samples. `memory` outlives it. */
    tn_status (*conclude)(void *state, const output *o, confidence sure, finding *out,
                          region *memory);
    void (*release)(void *state); /* May be NULL. */
} metric;

extern const metric metric_classes, metric_cosine, metric_detections, metric_error,
    metric_perplexity, metric_spectrum;

/* As the command line spells it, such as "balanced-accuracy". NULL for an unknown one. */
const char *metric_name(tn_metric name);
/* For people, such as "balanced accuracy". */
const char *metric_title(tn_metric name);
/* Of a pair of options. */
tn_status metric_check(tn_metric name, tn_metric_function function);
const metric *metric_for(tn_metric name);

#endif
