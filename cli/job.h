/* One run of a command. It owns the library's handles, so that any step may return early. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "call.h"

struct job {
    const call *call;
    tn_context *context;
    tn_model *model, *teacher, *other;
    tn_dataset *dataset;
    tn_loader *loader;
    tn_job *done;
    tn_trainer *trainer;
    tn_inspection *inspection;
    tn_batch *tensors; /* With their elements. */
    char *checkpoint;  /* Its path, where the user has named none. */
};

/* Finish the job whatever the outcome. */
outcome job_start(job *work, const call *c);
void job_finish(job *work);

/* These fail early if the output would replace an input, or cannot be written. The second also
 * fails for a model that cannot run, and puts the preprocessing flags into it. */
outcome job_load_model(job *work, const char *path);
outcome job_load_runnable_model(job *work, const char *path);

/* Adds a tensor to `work->tensors`, and takes its elements even on failure. */
outcome job_keep_tensor(job *work, const char *name, const tn_tensor *tensor);

/* Fills `work->inspection`. */
outcome job_inspect(job *work, int64_t batch);

#endif
