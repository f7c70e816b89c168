/* Standardizes the columns of inputs and targets.
 *
 * Columns of very unlike sizes share one learning rate, one threshold for pruning and one grid of
 * integers, which can suit only the largest. A job therefore standardizes a table's columns, and a
 * regression's targets, inside the model. */
#ifndef JOBS_SCALING_H
#define JOBS_SCALING_H

#include "jobs/job.h"

/* Once the splits are cut and the original is measured. A trained model's outputs stay the same.
 * Where the caller's model is to keep its weights, the job goes on with a copy. */
tn_status standardize_columns(tn_job *job);

#endif
