/* The inside of a tn_job. It owns what the steps make, so that any of them may return early. */
#ifndef JOBS_JOB_H
#define JOBS_JOB_H

#include <thinnet/job.h>

#include "base/checked.h"
#include "base/context.h"
#include "base/error.h"
#include "data/dataset.h"
#include "jobs/history.h"
#include "metrics/baseline.h"
#include "model/drawn.h"
#include "text/json.h"

typedef enum job_kind {
    JOB_TRAIN,
    JOB_PRUNE,
    JOB_CLUSTER,
    JOB_QUANTIZE,
    JOB_COMPRESS,
    JOB_LOTTERY,
    JOB_EVALUATE,
    JOB_COMPARE
} job_kind;

/* The original's outputs on one split, and its answers there. Zeroed, it is not open. */
typedef struct reference {
    outputs outputs;
    baseline baseline;
} reference;

struct tn_job {
    job_kind kind;
    tn_context *context;
    const char *name; /* Of the model that it was given. */
    region memory;

    /* Whole copies. The rest are reached through these, and not through `options`. */
    tn_job_options options;
    tn_trainer_options trainer_options;
    tn_loss_options loss;
    tn_fit_options fit;
    tn_save_options save;
    tn_shape input_shape;

    tn_model *model;    /* The one that is worked on: the caller's, or `made`. */
    tn_model *original; /* The job's own copy, if there is data. */
    tn_model *start; /* Of a search or a lottery, where that is not the caller's model as it is. */
    tn_model *made;  /* By a search or a lottery. */
    tn_model *written; /* As the file gives it back. */
    /* NULL unless the model was cut. All of the above but `written` are then front parts. */
    struct passing *passing;

    tn_dataset data; /* A view of the caller's, with cuts of its own. See splits.h. */
    tn_loader **loaders;
    size_t loader_count, loader_capacity;
    tn_loader *training, *validation;
    size_t batch;
    size_t sole_batch; /* As graph_sole_batch() gives it. */
    /* Large samples come in batches so many times smaller, for a short time limit. 0 is as 1. */
    size_t haste;
    tn_split scored_split;

    /* What is known of the model and its data. See inputs.h. */
    bool is_untrained;
    bool trims_padding; /* The model's answers do not depend on the padding in its arrays. */
    drawn_layers drawn;
    const char **unreached; /* The names of weights: see branches.h. */
    size_t unreached_count;
    double settling_deadline;           /* For a job with a time limit; else 0. */
    const char *preprocessing, *labels; /* For the summary; may be NULL. */

    bool trains, has_own_rate;
    /* The run is set up by a loss of the caller's own, or by a checkpoint that no job wrote, so the
     * job adapts nothing. */
    bool is_prescribed;
    bool shares_model;      /* Other threads may be running it, so it must not change. */
    bool resumes_plain_run; /* The latter. */
    bool keeps_graph;       /* The method names tensors of the graph as it is. */
    tn_trainer *trainer, *own_trainer;
    bool prunes_embeddings; /* A resumed run may, though the options do not say so. */

    reference scored, checked; /* For the report, and for choices. */
    reference unreported;      /* For choices that would flatter the report. */
    bool is_scored_on_fitted;
    comparison outcome;
    history history;

    tn_job_progress progress;
    text_buffer summary, json;
    tn_sensitivity *sensitivity;
    tn_job_result result;
};

static inline bool job_only_runs(const tn_job *job) {
    return job->kind == JOB_EVALUATE || job->kind == JOB_COMPARE;
}

static inline bool job_makes_models(const tn_job *job) {
    return job->kind == JOB_COMPRESS || job->kind == JOB_LOTTERY;
}

/* `method` is the public call's own. The steps end by filling `summary` and `json`. */
typedef tn_status job_steps(tn_job *job, const void *method);
tn_status run_job(tn_job **out, job_kind kind, tn_model *model, const tn_job_options *options,
                  job_steps *steps, const void *method);

/* Before an edit of `model`. A search or a lottery leaves the caller's alone, and goes on with a
 * copy. */
tn_status job_spare_callers_model(tn_job *job);
/* As the command line spells it. */
const char *job_name(const tn_job *job);

/* These tell the caller. `label` must last. */
tn_status job_begin_stage(tn_job *job, tn_stage kind, const char *label);
tn_status job_advance(tn_job *job, double done);
tn_status job_tell(tn_job *job, const char *news);
/* A tn_fit_callback for a job, which also keeps the curves and calls the caller's own. */
tn_status job_follow_fit(const tn_fit_progress *now, void *payload);

#define JOB_NOTE(job, ...) context_log((job)->context, TN_LOG_NOTE, __VA_ARGS__)
#define JOB_WARN(job, ...) context_log((job)->context, TN_LOG_WARNING, __VA_ARGS__)

#endif
