/* Outputs that have a row for each token of an input. */
#ifndef METRICS_TOKENS_H
#define METRICS_TOKENS_H

#include "metrics/output.h"

/* Sets `padding` and `tokens`, with names that the model owns. */
void tokens_describe(output *o, const tn_model *model, const tn_batch *batch);

#endif
