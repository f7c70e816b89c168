/* Finds out how a model wants its pixels. docs/inputs.md has the order of the sources. */
#ifndef JOBS_PREPROCESSING_H
#define JOBS_PREPROCESSING_H

#include "jobs/data_survey.h"

/* Stores it in the model and fills `job->preprocessing`, or fails with a question. `configuration`
 * is the file that the model has just got its preprocessing from, or "". Samples come from
 * `choices`. The survey's loader is then one with that preprocessing. */
tn_status settle_preprocessing(data_survey *survey, const char *configuration, tn_split choices);

/* For a job that trains, once the model has its class names. If the data has no pixels it notes
 * that in the model, so that a later job does not presume a scale of 1/255. */
tn_status remember_plain_values(const data_survey *survey);

#endif
