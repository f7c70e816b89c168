/* The course of every job that may fine-tune a model. Between these steps a job attaches its own
 * method to the trainer, or applies it at once if there is none. */
#ifndef JOBS_TUNING_H
#define JOBS_TUNING_H

#include "jobs/job.h"

/* The first step of a job that compresses. A search or a lottery goes on with a copy. */
tn_status tuning_fold_weights(tn_job *job);
/* Opens and cuts the data, and measures the original. `calibrated` is how many samples the method
 * fits to besides training. */
tn_status tuning_prepare(tn_job *job, size_t calibrated);
/* Does nothing unless the job trains. */
tn_status tuning_new_trainer(tn_job *job);
/* Trains, saves and measures. `encodings` may be NULL. */
tn_status tuning_complete(tn_job *job, const char *encodings);

/* For a job that trains in its own way: the steps of a run, with the loaders made. */
int64_t tuning_planned_steps(const tn_job *job);
/* The job's, with its validation data and its callback. */
tn_fit_options tuning_fit_options(tn_job *job);
/* A line for the user, such as "training on 900 samples: 500 steps at batch 24". */
tn_status tuning_announce(tn_job *job, phrase steps);

#endif
