/* A built-in loss over a whole tensor, against targets and a teacher's scores, with its gradient
 * and the metrics. */
#ifndef METRICS_SCORE_H
#define METRICS_SCORE_H

#include "metrics/targets.h"

/* Sums, which add up over batches. */
typedef struct tally {
    uint64_t samples;
    double loss; /* Times the samples. */
    uint64_t judged, correct;
    bool regression; /* Some target was not a class. */
    uint64_t elements;
    double absolute_error, squared_error;
} tally;

void tally_add(tally *total, const tally *part);
tn_metrics tally_metrics(const tally *total);

extern const tn_loss_options LOSS_DEFAULTS;

enum {
    SCORE_SCRATCH_ROWS = 4
};

typedef struct scoring {
    /* With a built-in kind. Class weights count only if there is one for each class. */
    const tn_loss_options *options;
    targets targets;
    const float *scores;
    const float *teacher; /* Its scores, or NULL. */
    float *gradient;      /* Is added to; may be NULL. */
    float *scratch;       /* SCORE_SCRATCH_ROWS rows. */
    /* [samples, tokens], if the rows lie along those. A teacher has no say where it holds `pad`. */
    const tn_tensor *mask;
    double pad;
} scoring;

/* Gives the weighted loss. Adds to all of `counts` but its samples and loss. */
double score(const scoring *job, tally *counts);

#endif
