/* Outputs that have a row for each token of an input. */
#ifndef METRICS_TOKENS_H
#define METRICS_TOKENS_H

#include "metrics/output.h"
#include "metrics/score.h"

/* Sets `padding` and `tokens`, with names that the model owns. */
void tokens_describe(output *o, const tn_model *model, const tn_batch *batch);

/* Once the job's targets are matched: gives it the batch's mask, if that marks padding among the
 * rows of `scores`. */
void tokens_mask_scoring(scoring *job, const tn_model *model, const tn_batch *batch,
                         const tn_shape *scores);

#endif
