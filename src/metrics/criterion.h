/* The built-in losses, on one row of scores at a time. */
#ifndef METRICS_CRITERION_H
#define METRICS_CRITERION_H

#include <thinnet/loss.h>

typedef struct criterion {
    const char *name;
    /* The sum of the row's losses, whose gradient it writes. `weights` may be NULL. */
    double (*loss)(const float *scores, const float *targets, const float *weights, size_t count,
                   float *gradient);
    /* Turns logits into probabilities. NULL where the scores are not logits. */
    void (*activate)(const float *scores, size_t count, float *probabilities);
    bool mean_over_classes; /* Whether each score is a term of the mean, or only each row. */
} criterion;

/* For a built-in kind. */
const criterion *criterion_for(tn_loss_kind kind);

#endif
