/* A first look at a model on its data. */
#ifndef METRICS_GLANCE_H
#define METRICS_GLANCE_H

#include "metrics/sample.h"
#include "metrics/stash.h"

/* A few samples with a model's results for them. */
typedef struct glance {
    stash batch, results;
    answers answers;
} glance;

/* Of the first `samples` of the loader's epoch, or of as many as fit a little memory. The loader
 * stays where it is. Release it whatever the outcome. */
tn_status glance_take(glance *g, tn_model *model, tn_loader *loader, size_t samples);
void glance_release(glance *g);

#endif
