/* The losses that a job trains with: the labels where there are any, each target by its own scale,
 * and the original as the teacher of every other output. */
#ifndef JOBS_TRAINING_LOSSES_H
#define JOBS_TRAINING_LOSSES_H

#include "jobs/job.h"
#include "train/trainer.h"

/* Whether the trainer has one built-in loss, on the main output. */
bool has_plain_loss(const tn_trainer *trainer);

/* Calls `fit` with those losses in the job's trainer, which then gets its own back. */
tn_status fit_with_training_losses(tn_job *job, bool without_labels, tn_status (*fit)(tn_job *job));

#endif
