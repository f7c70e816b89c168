/* Following one of the library's jobs: its progress, and when a signal may stop it. */
#ifndef CLI_FOLLOW_H
#define CLI_FOLLOW_H

#include "call.h"
#include "progress.h"

/* Start with only `call` set. */
typedef struct follower {
    const call *call;
    tn_stage stage;
    phrase label;
    progress bar;
    int64_t steps, resumed_steps; /* The latter is -1 until a run's first event. */
    bool has_written;
} follower;

/* A tn_job_callback, whose payload is a follower. */
tn_status follow_job(const tn_job_progress *now, void *payload);

#endif
