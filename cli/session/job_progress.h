/* Shows the progress of one of the library's jobs, and decides when a signal may stop it. */
#ifndef CLI_SESSION_JOB_PROGRESS_H
#define CLI_SESSION_JOB_PROGRESS_H

#include "arguments/command_line.h"
#include "terminal/progress.h"

/* Start with only `arguments` set. */
typedef struct job_progress {
    const command_line *arguments;
    tn_stage stage;
    phrase label;
    progress bar;
    int64_t steps, resumed_steps; /* The latter is -1 until a run's first event. */
    bool has_written;
} job_progress;

/* A tn_job_callback, whose payload is a follower. */
tn_status job_progress_show(const tn_job_progress *now, void *payload);

#endif
