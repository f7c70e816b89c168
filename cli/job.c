#include "job.h"

#include "console.h"
#include "inputs.h"
#include "output.h"
#include "ranks.h"
#include "training.h"
#include <stdlib.h>

outcome job_start(job *work, const call *c) {
    *work = (job){c};
    tn_context_options options;
    tn_context_options_init(&options, sizeof options);
    options.threads = (int)integer_or(c, FLAG_THREADS, 0);
    options.log = console_log;
    options.mpi = true;
    CHECK(tn_batch_new(&work->tensors));
    CHECK(tn_context_new(&work->context, &options));
    return ranks_begin(work);
}

void job_finish(job *work) {
    for (size_t i = 0; work->tensors && i < tn_batch_tensor_count(work->tensors); i++)
        free(tn_batch_tensor(work->tensors, i)->data);
    tn_batch_free(work->tensors);
    free(work->checkpoint);
    tn_job_free(work->done);
    tn_inspection_free(work->inspection);
    tn_trainer_free(work->trainer);
    tn_loader_free(work->loader);
    tn_dataset_free(work->dataset);
    tn_model_free(work->other);
    tn_model_free(work->teacher);
    tn_model_free(work->model);
    tn_context_free(work->context);
}

outcome job_load_model(job *work, const char *path) {
    TRY(output_check(work->call));
    CHECK(tn_model_load(&work->model, work->context, path));
    return output_check_model(work->call, work->model);
}

outcome job_load_runnable_model(job *work, const char *path) {
    TRY(job_load_model(work, path));
    CHECK(tn_model_check(work->model));
    return inputs_apply_flags(work->call, work->model);
}

outcome job_keep_tensor(job *work, const char *name, const tn_tensor *tensor) {
    const tn_tensor *earlier = tn_batch_get(work->tensors, name);
    void *replaced = earlier ? earlier->data : NULL;
    tn_status status = tn_batch_set(work->tensors, name, tensor);
    free(status == TN_OK ? replaced : tensor->data);
    return outcome_of(status);
}

outcome job_inspect(job *work, int64_t batch) {
    tn_inspect_options options;
    tn_inspect_options_init(&options, sizeof options);
    options.batch = (size_t)batch;
    options.optimizer_slots = training_optimizer_slots(work->call);
    tn_shape sample;
    if (inputs_open_shape(work->call, work->model, &sample))
        options.input_shape = &sample;
    tn_inspection_free(work->inspection);
    return outcome_of(tn_inspection_new(&work->inspection, work->model, &options));
}
