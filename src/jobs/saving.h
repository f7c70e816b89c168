/* Writing a job's model. Without an `output` these write nothing. */
#ifndef JOBS_SAVING_H
#define JOBS_SAVING_H

#include "jobs/job.h"

/* For long work, whose best model should survive a kill. A device or a pipe takes only the last,
 * and a failure is left to that one too: both give false. */
bool save_interim(tn_job *job, const tn_model *model);

/* Saves the job's model. Costly work that cannot be written is left in the temporary folder. */
tn_status save_model(tn_job *job, const char *encodings);
/* Measures what the file gives back, or else the model itself. */
tn_status measure_saved(tn_job *job);

#endif
