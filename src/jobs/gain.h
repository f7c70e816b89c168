/* Where a change to a model will show: in any runtime, in ONNX Runtime, in the file's size, or
 * only in thinnet. */
#ifndef JOBS_GAIN_H
#define JOBS_GAIN_H

#include "jobs/job.h"

enum {
    GAIN_PLACES = 4
};

typedef struct gain {
    const char *place;
    phrase what;
} gain;

/* These need both ends of the job's history. */
void gain_describe(const tn_job *job, gain gains[GAIN_PLACES]);
void summary_add_gains(tn_job *job);

#endif
