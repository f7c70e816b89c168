/* How these kernels share their work among threads. */
#ifndef CPU_SIMD_JOB_H
#define CPU_SIMD_JOB_H

#include "backend/backend.h"

/* Tasks [begin, end), which make up one part of a job. */
typedef struct share {
    int64_t begin, end;
    int part;
} share;

typedef void job_body(const kernel_call *call, share mine);

/* The parts are fixed beforehand, so results do not depend on how many threads are free. */
typedef struct job {
    job_body *body;
    int64_t tasks;
    int parts;
} job;

/* `cost` is that of all the tasks, in additions of one element. A cheap job gets fewer parts. */
job job_plan(job_body *body, int64_t tasks, int64_t cost, int threads);
void job_run(const job *work, const kernel_call *call);

/* Gives `out` a copy of the first `size` bytes of `state`, followed by `extra` zeros. The state
 * starts with a job, and the kernel runs that unless the caller then replaces out->run. */
tn_status job_install(kernel *out, const char *name, const void *state, size_t size, size_t extra);

#endif
