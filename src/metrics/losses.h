/* The built-in losses, on outputs as a model gives them. */
#ifndef METRICS_LOSSES_H
#define METRICS_LOSSES_H

#include "metrics/sample.h"
#include "metrics/score.h"

/* Adds the loss of one model's `results` against the output's targets, and with `counts` the
 * accuracy or the errors too. It leaves the tally's samples to the caller. */
tn_status output_add_loss(const output *o, const answers *a, const tn_batch *results, bool counts,
                          tally *total);

/* For learning: each target is weighed by its variance, so that all count alike. */
void output_loss_options(const output *o, tn_loss_options *options);

#endif
