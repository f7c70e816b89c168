#include "jobs/job.h"

#include <math.h>
#include <stdlib.h>

#include "base/callback.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/options.h"
#include "jobs/inputs.h"
#include "jobs/measure.h"
#include "jobs/passing.h"
#include "jobs/splits.h"
#include "query/decisions.h"

static const tn_job_options DEFAULTS = {.size = sizeof DEFAULTS, .held_out = -1};

void tn_job_options_init(tn_job_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static tn_status check_options(const tn_job_options *o) {
    if (o->data && o->training)
        return FAIL(TN_ERROR_ARGUMENT, "a job takes `data` or `training`, and not both");
    if (o->validation_data && (!o->data || o->validation))
        return FAIL(TN_ERROR_ARGUMENT, "`validation_data` goes with `data`, and not with loaders");
    if (!(o->held_out < 1))
        return FAIL(TN_ERROR_ARGUMENT, "the share that is held out is %g, but must be below 1",
                    o->held_out);
    if (!o->data && (o->held_out > 0 || o->batch || o->flip || o->random_crop))
        return FAIL(TN_ERROR_ARGUMENT,
                    "`held_out`, `batch` and augmentation have no effect without a data set");
    return metric_check(o->metric, o->metric_function);
}

static tn_status read_options(tn_job *job, const tn_job_options *given) {
    tn_job_options *o = &job->options;
    *o = DEFAULTS;
    TRY(options_read(o, sizeof *o, given, "tn_job_options"));
    TRY(check_options(o));

    tn_trainer_options *trainer = &job->trainer_options;
    tn_trainer_options_init(trainer, sizeof *trainer);
    tn_loss_options_init(&job->loss, sizeof job->loss);
    tn_fit_options_init(&job->fit, sizeof job->fit);
    tn_save_options_init(&job->save, sizeof job->save);
    TRY(options_read(trainer, sizeof *trainer, o->trainer, "tn_trainer_options"));
    TRY(options_read(&job->loss, sizeof job->loss, trainer->loss, "tn_loss_options"));
    TRY(options_read(&job->fit, sizeof job->fit, o->fit, "tn_fit_options"));
    TRY(options_read(&job->save, sizeof job->save, o->save, "tn_save_options"));
    trainer->loss = &job->loss;
    trainer->seed = o->seed;

    /* The report needs these after the call. */
    if (o->input_shape) {
        job->input_shape = *o->input_shape;
        o->input_shape = &job->input_shape;
    }
    if (o->output && !(o->output = region_copy_text(&job->memory, o->output)))
        return TN_ERROR_MEMORY;
    if (o->data) {
        job->data = *o->data;
        job->data.store = (storage){0};
    }
    const tn_dataset *other = o->validation_data;
    if (other)
        job->data.splits[TN_SPLIT_VALIDATION] =
            other->splits[other->splits[TN_SPLIT_VALIDATION].count ? TN_SPLIT_VALIDATION
                                                                   : tn_dataset_eval_split(other)];
    return TN_OK;
}

static tn_status job_new(tn_job **out, job_kind kind, tn_model *model,
                         const tn_job_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    tn_job *job = *out = mem_alloc(1, sizeof *job);
    if (!job)
        return TN_ERROR_MEMORY;
    const tn_metrics unknown = {0, NAN, NAN, NAN, NAN};
    *job = (tn_job){
        .kind = kind,
        .context = model->context,
        .model = model,
        .history.started = seconds_now(),
        .result = {.before = unknown, .after = unknown, .fit = {.best_step = -1, .best = unknown}}};
    job->name = region_copy_text(&job->memory, model->label);
    return job->name ? read_options(job, options) : TN_ERROR_MEMORY;
}

void tn_job_free(tn_job *job) {
    if (!job)
        return;
    free(job->summary.text);
    free(job->json.text);
    tn_sensitivity_free(job->sensitivity);
    history_release(&job->history);
    comparison_release(&job->outcome);
    reference_release(&job->scored);
    reference_release(&job->checked);
    reference_release(&job->unreported);
    tn_trainer_free(job->own_trainer);
    for (size_t i = 0; i < job->loader_count; i++)
        tn_loader_free(job->loaders[i]);
    mem_free(job->loaders);
    storage_release(&job->data.store);
    tn_model_free(job->written);
    tn_model_free(job->made);
    tn_model_free(job->start);
    tn_model_free(job->original);
    passing_free(job->passing);
    region_release(&job->memory);
    mem_free(job);
}

static tn_status take_steps(tn_job *job, job_steps *steps, const void *method) {
    TRY(passing_begin(job));
    TRY(graph_sole_batch(&job->sole_batch, job->model->graph));
    TRY(steps(job, method));
    return passing_end(job);
}

tn_status run_job(tn_job **out, job_kind kind, tn_model *model, const tn_job_options *options,
                  job_steps *steps, const void *method) {
    REQUIRE_ARGUMENT(out);
    tn_job *job;
    tn_status status = job_new(&job, kind, model, options);
    if (status == TN_OK)
        status = take_steps(job, steps, method);
    if (status == TN_OK && (job->summary.failed || job->json.failed))
        status = FAIL(TN_ERROR_MEMORY, "out of memory while writing the summary");
    *out = status == TN_OK ? job : NULL;
    if (status != TN_OK) {
        tn_job_free(job);
        return status;
    }
    job->options.callback = NULL;
    job->result.summary = job->summary.text;
    job->result.json = job->json.text;
    job->result.model = job->model;
    job->result.sensitivity = job->sensitivity;
    return TN_OK;
}

const tn_job_result *tn_job_get_result(const tn_job *job) {
    return job ? &job->result : NULL;
}

tn_status job_spare_callers_model(tn_job *job) {
    if (!job_makes_models(job) || job->start)
        return TN_OK;
    TRY(tn_model_clone(&job->start, job->model));
    job->model = job->start;
    return TN_OK;
}

const char *job_name(const tn_job *job) {
    static const char *const names[] = {
        [JOB_TRAIN] = "train",       [JOB_PRUNE] = "prune",       [JOB_CLUSTER] = "cluster",
        [JOB_QUANTIZE] = "quantize", [JOB_COMPRESS] = "compress", [JOB_LOTTERY] = "lottery",
        [JOB_EVALUATE] = "eval",     [JOB_COMPARE] = "compare"};
    return names[job->kind];
}

static tn_status call_back(tn_job *job, const tn_fit_progress *fit, const char *news) {
    const tn_job_options *o = &job->options;
    tn_job_progress now = job->progress;
    now.fit = fit;
    now.news = news;
    return o->callback ? callback_result(o->callback(&now, o->payload), "the callback") : TN_OK;
}

tn_status job_begin_stage(tn_job *job, tn_stage kind, const char *label) {
    job->progress = (tn_job_progress){kind, label, .has_written = job->progress.has_written};
    return call_back(job, NULL, NULL);
}

tn_status job_advance(tn_job *job, double done) {
    job->progress.done = done;
    return call_back(job, NULL, NULL);
}

tn_status job_tell(tn_job *job, const char *news) {
    return call_back(job, NULL, news);
}

tn_status job_follow_fit(const tn_fit_progress *now, void *payload) {
    tn_job *job = payload;
    history_add_progress(&job->history, now);
    job->progress.done = (double)now->step / (double)now->steps;
    TRY(call_back(job, now, NULL));
    return job->fit.callback ? job->fit.callback(now, job->fit.payload) : TN_OK;
}

static tn_status load_for_inference(tn_loader **out, const tn_dataset *dataset, tn_model *model,
                                    const tn_job_options *options, bool shares_model) {
    tn_job_options given = DEFAULTS;
    TRY(options_read(&given, sizeof given, options, "tn_job_options"));
    given.data = dataset;
    given.without_labels = true;
    tn_job *job;
    tn_status status = job_new(&job, JOB_EVALUATE, model, &given);
    if (status == TN_OK)
        status = graph_sole_batch(&job->sole_batch, model->graph);
    if (status == TN_OK) {
        job->shares_model = shares_model;
        status = settle_inputs(job);
    }
    if (status == TN_OK) {
        tn_shape shape;
        tn_loader_options loading = loading_for(job, tn_dataset_eval_split(dataset), &shape);
        loading.shuffle = false;
        status = tn_loader_new(out, dataset, model, &loading);
    }
    tn_job_free(job);
    return status;
}

tn_status tn_loader_new_for_inference(tn_loader **out, const tn_dataset *dataset, tn_model *model,
                                      const tn_job_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(dataset);
    return load_for_inference(out, dataset, model, options, false);
}

tn_status tn_loader_try_for_inference(tn_loader **out, const tn_dataset *dataset,
                                      const tn_model *model, const tn_job_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(dataset);
    tn_status status = load_for_inference(out, dataset, (tn_model *)model, options, true);
    return status == TN_END ? TN_OK : status;
}
