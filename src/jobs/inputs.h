/* How the data becomes the model's input, and whether its labels are the model's. */
#ifndef JOBS_INPUTS_H
#define JOBS_INPUTS_H

#include "jobs/job.h"

/* Comes before any other use of the data. It stores the preprocessing and the names in the model,
 * and fills `is_untrained`, `preprocessing` and `labels`. It may set `without_labels`. A job that
 * `shares_model` stores nothing: it returns TN_END where it would have to. */
tn_status settle_inputs(tn_job *job);
/* Before that, for a comparison: the original takes the preprocessing and the class names that only
 * `other` stores, as a job's output does. */
tn_status adopt_inputs(tn_job *job, const tn_model *other);

#endif
