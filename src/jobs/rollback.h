/* Rolls default training back if it ends worse than it began. */
#ifndef JOBS_ROLLBACK_H
#define JOBS_ROLLBACK_H

#include <thinnet/snapshot.h>

#include "jobs/job.h"

/* False where the caller has asked for a run that may well cost accuracy, or there is nothing to
 * lose. `learning_rate` is 0 if automatic. */
bool may_roll_back(const tn_job *job, double learning_rate);

/* After the run. It leaves the model at `start`, under the zeros that the trainer's schedule has
 * reached, if that is better; and sets `kept_start`. */
tn_status roll_back_if_worse(tn_job *job, const tn_snapshot *start);

#endif
