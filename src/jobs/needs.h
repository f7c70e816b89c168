/* The part of a job's summary that says what its file needs of a runtime. */
#ifndef JOBS_NEEDS_H
#define JOBS_NEEDS_H

#include "jobs/job.h"

/* Both do nothing before the job's result is measured. */
void summary_add_needs(tn_job *job);
void put_needs(json_t *object, const tn_job *job);

#endif
