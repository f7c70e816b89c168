/* One run of a command. It owns the library's handles, so that any step may return early. */
#ifndef CLI_SESSION_SESSION_H
#define CLI_SESSION_SESSION_H

#include "arguments/command_line.h"

struct session {
    const command_line *arguments;
    tn_context *context;
    tn_model *model, *teacher, *other;
    tn_dataset *dataset;
    tn_loader *loader;
    tn_job *job;
    tn_trainer *trainer;
    tn_inspection *inspection;
    tn_batch *tensors; /* With their elements. */
    char *checkpoint;  /* Its path, where the user has named none. */
};

/* Finish the session whatever the outcome. */
outcome session_start(session *s, const command_line *c);
void session_finish(session *s);

/* These fail early if the output would replace an input, or cannot be written. The second also
 * fails for a model that cannot run, and puts the preprocessing flags into it. */
outcome session_load_model(session *s, const char *path);
outcome session_load_runnable_model(session *s, const char *path);

/* Adds a tensor to `s->tensors`, and takes its elements even on failure. */
outcome session_keep_tensor(session *s, const char *name, const tn_tensor *tensor);

/* Fills `s->inspection`. */
outcome session_inspect(session *s, int64_t batch);

#endif
