/* The jobs that only measure: one model against its labels, or two against each other. */
#include <math.h>

#include "jobs/inputs.h"
#include "jobs/measure.h"
#include "jobs/speed.h"
#include "jobs/splits.h"
#include "jobs/summary.h"
#include "model/survey.h"
#include "model/text_inputs.h"

static bool has_plain_options(const tn_loss_options *o) {
    return !o->function && !o->tensor && !o->target && !o->teacher && !o->class_count &&
           o->label_smoothing == 0 && o->weight == 1 && o->ignored_label == IGNORED_LABEL;
}

static tn_status score_by_loss(tn_job *job) {
    tn_loader *loader;
    job->scored_split = job->options.data ? tn_dataset_eval_split(&job->data) : TN_SPLIT_VALIDATION;
    TRY(job_load_samples(&loader, job, job->scored_split,
                         job->options.batch ? job->options.batch : INFERENCE_BATCH));
    TRY(tn_model_evaluate(job->model, loader, &job->loss, &job->result.before));
    job->history.before.figures = (figures){job->result.before, tn_model_sparsity(job->model), NAN,
                                            tn_model_file_bytes(job->model)};
    return TN_OK;
}

static tn_status score_by_labels(tn_job *job) {
    TRY(measure_original(job, INFINITY));
    /* A language model's labels are the next tokens. */
    if (!job->scored.outputs.items->target && !job->outcome.whole.shown.labelled &&
        !job->options.metric_function)
        return FAIL(
            TN_ERROR_MISMATCH,
            "the data has no labels for %s: it needs a --label column, an array \"y\" or one with "
            "an output's name; `compare` measures without them",
            job->model->label);
    job->result.fidelity = &job->outcome.whole.shown;
    return TN_OK;
}

static tn_status require_data(const tn_job *job) {
    return job_has_data(job) ? TN_OK : FAIL(TN_ERROR_ARGUMENT, "%s needs data", job_name(job));
}

static tn_status evaluate(tn_job *job, const void *method) {
    (void)method;
    TRY(require_data(job));
    job->is_prescribed = !has_plain_options(&job->loss);
    TRY(settle_inputs(job));
    /* Ranks can share the sums of a loss, but not those of every metric. */
    bool may_be_perplexity =
        token_input(job->model->graph) && model_main_edge(job->model)->shape.rank == 3;
    bool is_shared = job->context->group && !may_be_perplexity && !job->options.metric &&
                     !job->options.metric_function;
    TRY(job->is_prescribed || is_shared ? score_by_loss(job) : score_by_labels(job));
    job->result.after = job->result.before;

    text_table rows = {"lr"};
    add_figure_rows(&rows, job, false);
    buffer_add_table(&job->summary, &rows);
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(job, "Scored on %s.", as_scored_samples(job).text);
    summary_add_inputs(job);

    json_t *result = json_object();
    const tn_fidelity *f = job->result.fidelity;
    put_figures(result, &job->history.before.figures);
    put_text(result, "metric", f ? metric_name(f->metric) : NULL);
    put_number(result, "score", f ? f->before : NAN);
    summary_end(job, result);
    return TN_OK;
}

tn_status tn_job_evaluate(tn_job **out, tn_model *model, const tn_job_options *options) {
    return run_job(out, JOB_EVALUATE, model, options, evaluate, NULL);
}

static tn_status compare(tn_job *job, const void *method) {
    tn_model *other = (tn_model *)method;
    REQUIRE_ARGUMENT(other);
    TRY(require_data(job));
    TRY(model_check_operators(job->model));
    TRY(job->passing ? TN_OK : tn_model_check(other));
    TRY(adopt_inputs(job, other));
    TRY(settle_inputs(job));
    TRY(measure_original(job, INFINITY));
    TRY(measure_result(job, other));

    summary_add_fidelity(job);
    text_table rows = {"lrr"};
    TABLE_ROW(&rows, "", "Original", "Other");
    add_figure_rows(&rows, job, true);
    buffer_add_table(&job->summary, &rows);
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(job, "The other's speed in ONNX Runtime: %s.", speed_describe(job).text);
    summary_add_inputs(job);

    json_t *result = json_object();
    put_fidelity(result, job->result.fidelity);
    put_speed(result, job);
    put_figures(put_object(result, "before"), &job->history.before.figures);
    put_figures(put_object(result, "after"), &job->history.after.figures);
    summary_end(job, result);
    return TN_OK;
}

tn_status tn_job_compare(tn_job **out, tn_model *original, tn_model *other,
                         const tn_job_options *options) {
    return run_job(out, JOB_COMPARE, original, options, compare, other);
}
