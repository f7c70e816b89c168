/* The steps of every command that is one of the library's jobs: turns the flags into the job's
 * options, and afterwards prints its result. */
#ifndef CLI_SESSION_JOB_REQUEST_H
#define CLI_SESSION_JOB_REQUEST_H

#include "session/job_progress.h"
#include "session/training_options.h"

/* `options` points into the rest, so this must not be copied. */
typedef struct request {
    tn_job_options options;
    training_setup training;
    tn_fit_options fit;
    tn_save_options save;
    job_progress view;
} request;

/* Whether --epochs or --steps is 0, or `quantize` has neither. */
bool tuning_is_skipped(const command_line *c);

/* For a command that may train: checks the flags and the output's path, and loads the model. */
outcome tuning_load(session *s);

/* Opens the data, and fills the request. */
outcome request_prepare(request *r, session *s);
/* Takes the status of the call that filled `s->job`. It prints the result and writes the
 * report, or ends the program if a signal has stopped the job. */
outcome request_finish(const request *r, session *s, tn_status status);

#endif
