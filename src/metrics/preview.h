/* Runs a model on its first samples, to find out what its outputs are. */
#ifndef METRICS_PREVIEW_H
#define METRICS_PREVIEW_H

#include "collect/batch_copy.h"
#include "metrics/sample.h"

/* A few samples with a model's results for them. */
typedef struct preview {
    tn_model *model;
    size_t most_samples;
    batch_copy batch, results;
    answers answers;
} preview;

/* Describes the outputs from the first `samples` of the loader's epoch, or from as many as fit a
 * little memory. The loader stays where it is. Release `p` and `all` whatever the outcome. */
tn_status preview_outputs(preview *p, outputs *all, tn_model *model, tn_loader *loader,
                          size_t samples, const output_request *request);
void preview_release(preview *p);

#endif
