/* Which samples a job fits, chooses by and reports on, and the loaders that read them. */
#ifndef JOBS_SPLITS_H
#define JOBS_SPLITS_H

#include "jobs/job.h"

enum {
    INFERENCE_BATCH = 256
};

static inline bool job_has_data(const tn_job *job) {
    return job->options.data || job->options.training || job->options.validation;
}

/* Whether there are samples that can be read again to measure on. */
bool job_can_measure(const tn_job *job);

/* 0 too where the data comes in the caller's loaders. */
static inline size_t split_size(const tn_job *job, tn_split split) {
    return job->data.splits[split].count;
}

static inline bool has_validation(const tn_job *job) {
    return job->options.validation || split_size(job, TN_SPLIT_VALIDATION);
}

/* The training split, else the validation split, and the test split only if there is no other. */
tn_split fitted_split(const tn_job *job);
/* As JSON spells it. */
const char *split_word(tn_split split);

/* Cuts the share that the caller asked for, or else `usual`, off the training samples, unless there
 * is a validation split. */
tn_status hold_out(tn_job *job, double usual, uint64_t seed);

/* About `most`, or fewer where the model's samples are large. */
size_t affordable_batch(const tn_job *job, size_t most);
size_t training_batch(const tn_job *job);

/* Shuffled, so that the first batches stand for the split. The options point to `shape`. */
tn_loader_options loading_for(const tn_job *job, tn_split split, tn_shape *shape);
/* The loaders below belong to the job. */
tn_status job_load(tn_loader **out, tn_job *job, const tn_loader_options *options);
/* Shuffled by the job's seed, and not augmented. For the caller's loaders it gives one of those. */
tn_status job_load_samples(tn_loader **out, tn_job *job, tn_split split, size_t most_batch);
/* Fills `training` and `batch`, and `validation` if there is such data. */
tn_status job_load_for_training(tn_job *job, size_t batch);

/* Samples that could not be read. The loaders have named each. */
size_t skipped_count(const tn_job *job);

#endif
