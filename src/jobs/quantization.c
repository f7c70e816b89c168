#include "jobs/quantization.h"

#include <math.h>

#include "jobs/summary.h"

static void put_sensitivity_score(json_t *object, const tn_sensitivity_score *result) {
    put_text(object, "name", result->name);
    put_number(object, "sqnr", result->sqnr);
    put_number(object, "accuracy", result->metrics ? result->metrics->accuracy : NAN);
    put_number(object, "loss", result->metrics ? result->metrics->loss : NAN);
}

static void put_sensitivity(json_t *object, const tn_sensitivity *found) {
    const tn_sensitivity_score *wholes[] = {found->none, found->weights, found->activations,
                                            found->all};
    for (size_t i = 0; i < COUNT_OF(wholes); i++)
        put_sensitivity_score(put_object(object, wholes[i]->name), wholes[i]);
    json_t *layers = put_array(object, "layers");
    for (size_t i = 0; i < found->layer_count; i++)
        put_sensitivity_score(append_object(layers), found->layers[i]);
}

static void add_sensitivity_row(text_table *rows, const tn_sensitivity_score *result) {
    const tn_metrics *m = result->metrics;
    TABLE_ROW(rows, result->name,
              isinf(result->sqnr) ? "" : phrase_format("%.1f dB", result->sqnr).text,
              m && !isnan(m->accuracy) ? as_percent(m->accuracy).text : "",
              m ? phrase_format("%.4g", m->loss).text : "");
}

static void add_sensitivity(tn_job *job, const tn_sensitivity *found) {
    text_table rows = {"lrrr"};
    TABLE_ROW(&rows, "Quantized", "Signal/noise", "Accuracy", "Loss");
    add_sensitivity_row(&rows, found->none);
    add_sensitivity_row(&rows, found->weights);
    add_sensitivity_row(&rows, found->activations);
    add_sensitivity_row(&rows, found->all);
    for (size_t i = 0; i < found->layer_count; i++)
        add_sensitivity_row(&rows, found->layers[i]);
    buffer_add_gap(&job->summary);
    buffer_add_table(&job->summary, &rows);
}

static void add_count(tn_job *job, bool was_asked, const char *deed, size_t layers) {
    if (was_asked)
        SUMMARY_LINE(job, "%s %s.", deed, as_count_of(layers, "layer").text);
}

void summarize_quantization(tn_job *job, const quantization *q) {
    const tn_quantization *found = q->found;
    const tn_job_result *done = &job->result;
    json_t *result = summary_begin(job);
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(job, "Quantized %s and %s.",
                 as_count_of(found->weight_count, "weight tensor").text,
                 as_count_of(found->activation_count, "activation").text);
    add_count(job, q->method.equalize, "Equalized", q->equalized);
    add_count(job, q->outcome.smoothed_layers, "Smoothed the inputs of",
              q->outcome.smoothed_layers);
    add_count(job, q->outcome.rounded_layers, "Error feedback rounded", q->outcome.rounded_layers);
    add_count(job, q->method.adaround, "AdaRound rounded", q->rounded);
    add_count(job, q->method.correct_biases, "Corrected the biases of", q->corrected);
    buffer_add_findings(&job->summary, "Given more precision, where it was needed or nearly free:",
                        done->raised_layers, done->raised_layer_count);
    buffer_add_findings(&job->summary, "Still computed in float:", found->float_layers,
                        found->float_layer_count);
    if (job->sensitivity)
        add_sensitivity(job, job->sensitivity);

    put_number(result, "max_drop", q->method.max_drop);
    put_count(result, "quantized_weights", found->weight_count);
    put_count(result, "quantized_activations", found->activation_count);
    put_findings(result, "raised_layers", done->raised_layers, done->raised_layer_count);
    put_findings(result, "float_layers", found->float_layers, found->float_layer_count);
    put_count(result, "equalized_layers", q->equalized);
    put_count(result, "smoothed_layers", q->outcome.smoothed_layers);
    put_count(result, "rounded_layers", q->outcome.rounded_layers);
    put_count(result, "adaround_layers", q->rounded);
    put_count(result, "corrected_layers", q->corrected);
    if (done->fit.steps)
        put_count(result, "best_step", (uint64_t)MAX(done->fit.best_step, 0));
    if (job->sensitivity)
        put_sensitivity(put_object(result, "sensitivity"), job->sensitivity);
    summary_end(job, result);
}
