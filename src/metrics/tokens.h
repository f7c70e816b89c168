/* Outputs that have a row for each token of an input. */
#ifndef METRICS_TOKENS_H
#define METRICS_TOKENS_H

#include "metrics/output.h"
#include "metrics/score.h"

/* Sets `padding` and `tokens`, with names that the model owns. */
void tokens_describe(output *o, const tn_model *model, const tn_batch *batch);

/* How the model's mask marks the padding in this batch; its input is NULL if there is none. */
padding tokens_find_padding(const tn_model *model, const tn_batch *batch);
/* Once the job's targets are matched: gives it the mask, if the rows of `scores` lie along that. */
void tokens_mask_scoring(scoring *job, padding marks, const tn_batch *batch,
                         const tn_shape *scores);

#endif
