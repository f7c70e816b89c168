#include "session/session.h"

#include "session/model_inputs.h"
#include "session/output_files.h"
#include "session/ranks.h"
#include "session/tokenizer.h"
#include "session/training_options.h"
#include "terminal/console.h"
#include <stdlib.h>

outcome session_start(session *s, const command_line *c) {
    *s = (session){c};
    tn_context_options options;
    tn_context_options_init(&options, sizeof options);
    options.threads = (int)integer_or(c, FLAG_THREADS, 0);
    options.log = console_log;
    options.mpi = true;
    CHECK(tn_batch_new(&s->tensors));
    CHECK(tn_context_new(&s->context, &options));
    return ranks_begin(s);
}

void session_finish(session *s) {
    for (size_t i = 0; s->tensors && i < tn_batch_tensor_count(s->tensors); i++)
        free(tn_batch_tensor(s->tensors, i)->data);
    tn_batch_free(s->tensors);
    free(s->checkpoint);
    tokenizer_release();
    tn_job_free(s->job);
    tn_inspection_free(s->inspection);
    tn_trainer_free(s->trainer);
    tn_loader_free(s->loader);
    tn_dataset_free(s->dataset);
    tn_model_free(s->other);
    tn_model_free(s->teacher);
    tn_model_free(s->model);
    tn_context_free(s->context);
}

outcome session_load_model(session *s, const char *path) {
    TRY(output_check(s->arguments));
    CHECK(tn_model_load(&s->model, s->context, path));
    return output_check_model(s->arguments, s->model);
}

outcome session_load_runnable_model(session *s, const char *path) {
    TRY(session_load_model(s, path));
    tn_status status = tn_model_check(s->model);
    bool passes_through =
        s->arguments->command->bit & (PRUNE | CLUSTER | QUANTIZE | COMPRESS | COMPARE);
    CHECK(status == TN_ERROR_UNSUPPORTED && passes_through ? TN_OK : status);
    return inputs_apply_flags(s->arguments, s->model);
}

outcome session_keep_tensor(session *s, const char *name, const tn_tensor *tensor) {
    const tn_tensor *earlier = tn_batch_get(s->tensors, name);
    void *replaced = earlier ? earlier->data : NULL;
    tn_status status = tn_batch_set(s->tensors, name, tensor);
    free(status == TN_OK ? replaced : tensor->data);
    return outcome_of(status);
}

outcome session_inspect(session *s, int64_t batch) {
    tn_inspect_options options;
    tn_inspect_options_init(&options, sizeof options);
    options.batch = (size_t)batch;
    options.optimizer_slots = training_optimizer_slots(s->arguments);
    tn_shape sample;
    if (inputs_open_shape(s->arguments, s->model, &sample))
        options.input_shape = &sample;
    tn_inspection_free(s->inspection);
    return outcome_of(tn_inspection_new(&s->inspection, s->model, &options));
}
