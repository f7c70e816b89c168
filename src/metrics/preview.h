/* Runs a model on its first samples, to find out what its outputs are. */
#ifndef METRICS_PREVIEW_H
#define METRICS_PREVIEW_H

#include "metrics/sample.h"

/* Describes the outputs from the first `samples` of the loader's epoch, or from as many as fit a
 * little memory. The loader stays where it is. Release `all` whatever the outcome. */
tn_status preview_outputs(outputs *all, tn_model *model, tn_loader *loader, size_t samples,
                          const output_request *request);

#endif
