/* What a job says of its search. */
#ifndef JOBS_TRIALS_H
#define JOBS_TRIALS_H

#include "jobs/job.h"

/* Adds a copy to the result. */
tn_status keep_trial(tn_job *job, const tn_trial *t);
/* A line of news. */
phrase as_trial(const tn_trial *t, tn_goal goal);
tn_status summarize_search(tn_job *job, const tn_compress_options *options);

#endif
