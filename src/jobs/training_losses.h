/* The losses that a job trains with: the labels where there are any, each target by its own scale,
 * and the original as the teacher of every other output. */
#ifndef JOBS_TRAINING_LOSSES_H
#define JOBS_TRAINING_LOSSES_H

#include "jobs/job.h"
#include "train/trainer.h"

/* What the trainer had before. */
typedef struct own_losses {
    objective goal;
    plan_spec mode;
} own_losses;

/* Whether the trainer has one built-in loss, on the main output. */
bool has_plain_loss(const tn_trainer *trainer);

/* End it whatever the outcome, which gives the job's trainer its own losses back. */
tn_status training_losses_begin(own_losses *kept, tn_job *job);
void training_losses_end(own_losses *kept, tn_job *job);

#endif
