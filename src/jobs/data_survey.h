/* What a job learns of its model and its data before it settles how to read that. */
#ifndef JOBS_DATA_SURVEY_H
#define JOBS_DATA_SURVEY_H

#include "jobs/job.h"
#include "model/drawn.h"

typedef struct data_survey {
    tn_job *job;
    tn_split split;
    tn_loader *loader; /* Shuffled, in small batches. It may be the caller's. */
    drawn_layers drawn;
    outputs outputs;
    const output *graded; /* The first whose labels can tell a good answer; or NULL. */
    bool has_one_class;   /* That output has, for each sample. */
    size_t width;         /* Its number of scores; 2 for one that says yes or no. */
    double macs;          /* For one sample. */
} data_survey;

/* Where labels do not fit the model and the job needs none, it sets `without_labels`. Release it
 * whatever the outcome. */
tn_status data_survey_take(data_survey *survey, tn_job *job, tn_split split);
/* Starts the loader afresh, with the model's present preprocessing or, as in loader_new(), another.
 */
tn_status data_survey_reload(data_survey *survey, const tn_preprocess *instead);
void data_survey_release(data_survey *survey);

/* Whether an input takes floats, and its data is pixels. */
bool takes_pixels(const data_survey *survey, size_t input);

/* Of the data. Sorted names may be fewer than the model's outputs. */
size_t class_count(const data_survey *survey);

/* A few folders that fall on some of a thousand outputs are other classes, not another order. */
static inline bool has_most_classes(const data_survey *survey) {
    return 2 * class_count(survey) > survey->width;
}

/* How many samples those multiply-adds pay for, within the two bounds. */
size_t affordable_samples(const data_survey *survey, double macs, size_t fewest, size_t most);
/* Whether the job has used the share of its time limit that is for this. */
bool is_hurried(const tn_job *job);

#endif
