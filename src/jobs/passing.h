/* A job on a model that cannot be run or judged to its end. It works on the front part alone
 * (model/parts.h), and the back part passes through to each file that it writes. */
#ifndef JOBS_PASSING_H
#define JOBS_PASSING_H

#include "jobs/job.h"
#include "model/parts.h"

typedef struct passing {
    tn_model *whole; /* The caller's. It changes only once the job has succeeded. */
    model_parts parts;
    tn_model *deciding; /* The front part as it was, for the decider. */
    struct decider *decider;
    tn_model *joined, *other_front; /* The latest of each. */
    /* The back part's weights that were changed, and how. */
    const tn_finding **changed;
    size_t changed_count;
    size_t choices,
        changed_choices; /* Elements of the decisions, where the result makes its own. */
    bool is_front_idle;  /* The job has nothing to do there. */
} passing;

/* If the job's model needs a cut, puts its front part in its place. */
tn_status passing_begin(tn_job *job);
/* Puts the whole back. */
tn_status passing_end(tn_job *job);
void passing_free(passing *p);

/* Each of these gives `model` itself if there is no cut. What they make lasts until their next
 * call. */
tn_status job_whole_of(tn_model **out, tn_job *job, tn_model *model);
tn_status job_front_of(tn_model **out, tn_job *job, tn_model *model);

/* Lets a front part make its own decisions on some scored samples, and counts those that change. */
tn_status passing_count_choices(tn_job *job, tn_model *front);

static inline bool job_front_is_idle(const tn_job *job) {
    return job->passing && job->passing->is_front_idle;
}

/* All that is left of such a job. */
tn_status passing_finish_idle(tn_job *job);

void summary_add_passing(tn_job *job);
void put_passing(json_t *object, const tn_job *job);

#endif
