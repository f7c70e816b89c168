/* What a job learns of its model and its data before it settles how to read that. */
#ifndef JOBS_FIRST_LOOK_H
#define JOBS_FIRST_LOOK_H

#include "jobs/job.h"
#include "model/drawn.h"

typedef struct first_look {
    tn_job *job;
    tn_split split;
    tn_loader *loader; /* Shuffled, in small batches. It may be the caller's. */
    drawn_layers drawn;
    outputs outputs;
    const output *graded; /* The first whose labels can tell a good answer; or NULL. */
    bool has_one_class;   /* That output has, for each sample. */
    size_t width;         /* Its number of scores; 2 for one that says yes or no. */
    double macs;          /* For one sample. */
} first_look;

/* Where labels do not fit the model and the job needs none, it sets `without_labels`. Release it
 * whatever the outcome. */
tn_status first_look_take(first_look *look, tn_job *job, tn_split split);
/* Starts the loader afresh, with the model's present preprocessing. */
tn_status first_look_reload(first_look *look);
void first_look_release(first_look *look);

/* Whether an input takes floats, and its data is pixels. */
bool takes_pixels(const first_look *look, size_t input);

/* Of the data. Sorted names may be fewer than the model's outputs. */
size_t class_count(const first_look *look);

/* A few folders that fall on some of a thousand outputs are other classes, not another order. */
static inline bool has_most_classes(const first_look *look) {
    return 2 * class_count(look) > look->width;
}

/* How many samples those multiply-adds pay for, within the two bounds. */
size_t affordable_samples(const first_look *look, double macs, size_t fewest, size_t most);
/* Whether the job has used the share of its time limit that is for this. */
bool is_hurried(const tn_job *job);

static inline bool job_only_runs(const tn_job *job) {
    return job->kind == JOB_EVALUATE || job->kind == JOB_COMPARE;
}

#endif
