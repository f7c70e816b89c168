/* The course of every command that is one of the library's jobs: the flags as its options, and then
 * its result as output. */
#ifndef CLI_REQUEST_H
#define CLI_REQUEST_H

#include "follow.h"
#include "training.h"

/* `options` points into the rest, so this must not be copied. */
typedef struct request {
    tn_job_options options;
    training_setup training;
    tn_fit_options fit;
    tn_save_options save;
    follower view;
} request;

/* Whether --epochs or --steps is 0, or `quantize` has neither. */
bool tuning_is_skipped(const call *c);

/* For a command that may train: checks the flags and the output's path, and loads the model. */
outcome tuning_load(job *work);

/* Opens the data, and fills the request. */
outcome request_prepare(request *r, job *work);
/* Takes the status of the call that filled `work->done`. It prints the result and writes the
 * report, or ends the program if a signal has stopped the job. */
outcome request_finish(const request *r, job *work, tn_status status);

#endif
