#include "jobs/summary.h"

#include <math.h>

#include "jobs/gain.h"
#include "jobs/needs.h"
#include "jobs/passing.h"
#include "jobs/speed.h"
#include "jobs/splits.h"

phrase as_drop(const tn_fidelity *f) {
    return phrase_format(fabs(f->drop) < 1e5 ? "%.2f ± %.2f points" : "%.3g ± %.3g points",
                         f->drop + 0.0, fabs(f->margin));
}

phrase as_scored_samples(const tn_job *job) {
    phrase noun = phrase_format("%s sample", split_word(job->scored_split));
    return as_count_of(job->result.before.samples,
                       job->scored_split == TN_SPLIT_TRAIN ? "sample" : noun.text);
}

/* Picking the best of many models by some samples flatters it on those. */
static const char *caveat_of(const tn_job *job) {
    bool picks_best =
        job_makes_models(job) || (job->trains && (job->fit.restore_best || job->fit.patience));
    if (job->is_scored_on_fitted)
        return " that it was fitted to; --test PATH gives a fair figure";
    return picks_best && job->scored_split == TN_SPLIT_VALIDATION ? " that it was chosen by" : "";
}

phrase as_verdict(const tn_job *job) {
    const tn_fidelity *f = job->result.fidelity;
    if (job_front_is_idle(job))
        return phrase_format("Nothing was measured: no layer that was changed can be run.");
    if (!f)
        return phrase_format(
            "Nothing was measured: %s.",
            job_has_data(job)
                ? "a stream of batches, or a loss of your own, needs validation data for that"
                : "that takes --data, with or without labels");
    return phrase_format("Drop: %s of %s%s, on %s%s.", as_drop(f).text, metric_title(f->metric),
                         f->labelled ? "" : " by the original's answers",
                         as_scored_samples(job).text, caveat_of(job));
}

static phrase as_figure(double number) {
    return phrase_format(number >= 0.01 && number < 1e4 ? "%.4f" : "%.3g", number);
}

static phrase as_decibels(double ratio) {
    return isinf(ratio) ? (phrase){""} : phrase_format("%.1f dB", ratio);
}

static void add_row(text_table *rows, const char *name, phrase (*as)(double), double a, double b) {
    if (isfinite(a) || isfinite(b) || (as != as_decibels && !isnan(b)))
        TABLE_ROW(rows, name, isnan(a) ? "" : as(a).text, as(b).text);
}

/* Accuracy and the error have rows of their own. */
static void add_metric_row(text_table *rows, const tn_fidelity *f) {
    if (f->metric == TN_METRIC_RMSE || f->metric == TN_METRIC_ACCURACY)
        return;
    bool is_share = f->metric == TN_METRIC_BALANCED_ACCURACY || f->metric == TN_METRIC_F1 ||
                    f->metric == TN_METRIC_DETECTIONS || f->metric == TN_METRIC_IOU;
    phrase name = phrase_format("%s", metric_title(f->metric));
    name.text[0] = (char)(name.text[0] & ~('a' - 'A'));
    add_row(rows, name.text,
            is_share                                                        ? as_percent
            : f->metric == TN_METRIC_SNR || f->metric == TN_METRIC_SPECTRUM ? as_decibels
                                                                            : as_figure,
            f->before, f->after);
}

static phrase as_file(uint64_t bytes) {
    return bytes ? as_bytes(bytes) : (phrase){""};
}

void add_figure_rows(text_table *rows, const tn_job *job, bool with_after) {
    const figures *first = &job->history.before.figures;
    const figures *second = with_after ? &job->history.after.figures : first;
    const tn_metrics *a = &first->metrics, *b = &second->metrics;
    const tn_fidelity *f = job->result.fidelity;
    add_row(rows, "Accuracy", as_percent, a->accuracy, b->accuracy);
    if (f)
        add_metric_row(rows, f);
    if (f && with_after && !f->labelled)
        add_row(rows, "Same answers", as_percent, NAN, f->agreement);
    add_row(rows, "Loss", as_figure, a->loss, b->loss);
    add_row(rows, "Mean absolute error", as_figure, a->mean_absolute_error, b->mean_absolute_error);
    add_row(rows, "Root mean squared error", as_figure, a->root_mean_squared_error,
            b->root_mean_squared_error);
    for (size_t i = 0; f && f->target_count > 1 && i < f->target_count; i++)
        add_row(rows, phrase_format("  of target %zu", i).text, as_figure, f->targets[i]->before,
                f->targets[i]->after);
    add_row(rows, "Sparsity", as_percent, first->sparsity, second->sparsity);
    add_row(rows, "  of the pruned tensors", as_percent, first->selected_sparsity,
            second->selected_sparsity);
    if (first->bytes || second->bytes)
        TABLE_ROW(rows, "File", as_file(first->bytes).text, as_file(second->bytes).text);
}

void put_figures(json_t *object, const figures *found) {
    put_count(object, "samples", found->metrics.samples);
    put_number(object, "loss", found->metrics.loss);
    put_number(object, "accuracy", found->metrics.accuracy);
    put_number(object, "mean_absolute_error", found->metrics.mean_absolute_error);
    put_number(object, "root_mean_squared_error", found->metrics.root_mean_squared_error);
    put_number(object, "sparsity", found->sparsity);
    put_number(object, "selected_sparsity", found->selected_sparsity);
    put_count(object, "bytes", found->bytes);
}

static void put_finding(json_t *object, const tn_fidelity *f) {
    put_text(object, "name", f->output);
    put_text(object, "metric", metric_name(f->metric));
    put_number(object, "drop", f->drop);
    put_number(object, "margin", f->margin);
    put_count(object, "samples", f->samples);
    put_bool(object, "labelled", f->labelled);
    put_number(object, "before", f->before);
    put_number(object, "after", f->after);
    put_number(object, "agreement", f->agreement);
    put_count(object, "not_finite", f->not_finite);
    json_t *errors = f->target_count ? put_array(object, "targets") : NULL;
    for (size_t i = 0; i < f->target_count; i++) {
        json_t *error = append_object(errors);
        put_number(error, "before", f->targets[i]->before);
        put_number(error, "after", f->targets[i]->after);
        put_number(error, "drop", f->targets[i]->drop);
    }
}

void put_fidelity(json_t *object, const tn_fidelity *f) {
    if (!f) {
        json_object_set_new(object, "fidelity", json_null());
        return;
    }
    json_t *whole = put_object(object, "fidelity");
    put_finding(whole, f);
    json_t *each = put_array(whole, "outputs");
    for (size_t i = 0; i < f->output_count; i++)
        put_finding(append_object(each), f->outputs[i]);
}

void summary_add_fidelity(tn_job *job) {
    const tn_fidelity *f = job->result.fidelity;
    SUMMARY_LINE(job, "%s", as_verdict(job).text);
    text_table rows = {"llrl"};
    for (size_t i = 0; f && f->output_count > 1 && i < f->output_count; i++)
        TABLE_ROW(&rows, "", f->outputs[i]->output, as_drop(f->outputs[i]).text,
                  metric_title(f->outputs[i]->metric));
    buffer_add_table(&job->summary, &rows);
    for (size_t i = 0; f && i < f->output_count; i++) {
        const tn_fidelity *of = f->outputs[i];
        if (of->not_finite)
            JOB_WARN(job, "the output \"%s\" has %s that are NaN or infinite", of->output,
                     as_count_of(of->not_finite, "value").text);
        if (of->missing_classes)
            SUMMARY_LINE(job, "The samples lack %zu of the %zu classes of \"%s\".",
                         of->missing_classes, of->classes, of->output);
    }
    summary_add_passing(job);
    buffer_add_gap(&job->summary);
}

void summary_add_inputs(tn_job *job) {
    if (job->preprocessing)
        SUMMARY_LINE(job, "Input: %s.", job->preprocessing);
    if (job->labels)
        SUMMARY_LINE(job, "Labels: %s.", job->labels);
}

static void add_deed(tn_job *job) {
    const tn_fit_result *done = &job->result.fit;
    const char *verb = job->options.output ? "Wrote" : "Changed";
    const char *what = job->options.output ? job->options.output : "the model";
    if (!done->steps)
        SUMMARY_LINE(job, "%s %s, with no fine-tuning.", verb, what);
    else
        SUMMARY_LINE(job, "%s %s after %s in %s%s.", verb, what,
                     as_count_of((uint64_t)done->steps, "step").text,
                     as_duration(job->history.working_seconds).text,
                     job->result.kept_start ? ", which were undone as they did not help"
                     : done->stopped_early  ? ", stopping early"
                                            : "");
}

json_t *summary_begin(tn_job *job) {
    summary_add_fidelity(job);
    text_table rows = {"lrr"};
    TABLE_ROW(&rows, "", "Before", "After");
    add_figure_rows(&rows, job, true);
    buffer_add_table(&job->summary, &rows);
    buffer_add_gap(&job->summary);
    add_deed(job);
    summary_add_needs(job);
    summary_add_inputs(job);
    if (job->kind != JOB_TRAIN)
        summary_add_gains(job);

    const tn_fit_result *done = &job->result.fit;
    json_t *result = json_object();
    put_text(result, "path", job->options.output);
    put_fidelity(result, job->result.fidelity);
    put_speed(result, job);
    put_needs(result, job);
    put_count(result, "steps", (uint64_t)done->steps);
    put_count(result, "epochs", (uint64_t)done->epochs);
    put_count(result, "batch", job->batch);
    put_bool(result, "stopped_early", done->stopped_early);
    put_bool(result, "kept_start", job->result.kept_start);
    put_number(result, "seconds", job->history.working_seconds);
    put_figures(put_object(result, "before"), &job->history.before.figures);
    put_figures(put_object(result, "after"), &job->history.after.figures);
    return result;
}

static void put_ranks(json_t *object, const tn_context *context) {
    const tn_ranks *ranks = &context->ranks;
    put_count(object, "ranks", (uint64_t)ranks->count);
    put_count(object, "threads", (uint64_t)context->threads);
    put_count(object, "bytes", ranks->bytes);
    put_count(object, "gradient_bytes", ranks->gradient_bytes);
    put_count(object, "step_bytes", ranks->step_bytes);
    put_count(object, "step_buckets", ranks->step_buckets);
    put_number(object, "waiting_seconds", ranks->waiting_seconds);
}

/* A table warns of its own skipped rows, so the summary need not. */
static bool has_incomplete_rows(const tn_job *job) {
    for (size_t i = 0; i < job->loader_count; i++)
        if (tn_loader_incomplete_rows(job->loaders[i], NULL))
            return true;
    return false;
}

void summary_end(tn_job *job, json_t *result) {
    size_t skipped = skipped_count(job);
    if (skipped && !has_incomplete_rows(job))
        JOB_WARN(job, "skipped %s that could not be read", as_count_of(skipped, "photo").text);
    put_text(result, "split", job->scored.baseline.loader ? split_word(job->scored_split) : NULL);
    put_count(result, "skipped", skipped);
    put_text(result, "preprocessing", job->preprocessing);
    put_text(result, "labels", job->labels);
    put_passing(result, job);
    if (job->context->ranks.count > 1)
        put_ranks(put_object(result, "distributed"), job->context);
    buffer_add_json(&job->json, result);
}
