#include "jobs/quantization.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "jobs/findings.h"
#include "jobs/summary.h"
#include "model/modules.h"

enum {
    MOST_SENSITIVITY_ROWS = 12
};

/* The more noise, the earlier. Equals keep the graph's order. */
static int worst_first(const void *left, const void *right, void *payload) {
    const tn_sensitivity_score *const *layers = payload;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    double x = fmax(layers[a]->sqnr, -INFINITY), y = fmax(layers[b]->sqnr, -INFINITY);
    return x != y ? (x > y) - (x < y) : (a > b) - (a < b);
}

static void add_score(text_table *rows, json_t *object, const tn_sensitivity_score *score,
                      const char *shown_name) {
    const tn_metrics *m = score->metrics;
    put_text(object, "name", score->name);
    put_number(object, "sqnr", score->sqnr);
    put_number(object, "accuracy", m ? m->accuracy : NAN);
    put_number(object, "loss", m ? m->loss : NAN);
    if (rows)
        TABLE_ROW(rows, shown_name,
                  isinf(score->sqnr) ? "" : phrase_format("%.1f dB", score->sqnr).text,
                  m && !isnan(m->accuracy) ? as_percent(m->accuracy).text : "",
                  m ? phrase_format("%.4g", m->loss).text : "");
}

static void add_sensitivity(tn_job *job, json_t *object, const tn_sensitivity *found) {
    size_t *order = mem_alloc(found->layer_count, sizeof *order);
    if (!order) {
        job->summary.failed = true;
        return;
    }
    for (size_t i = 0; i < found->layer_count; i++)
        order[i] = i;
    qsort_r(order, found->layer_count, sizeof *order, worst_first, (void *)found->layers);

    text_table rows = {"lrrr"};
    bool labelled = found->none->metrics != NULL;
    TABLE_ROW(&rows, "Quantized", "Signal/noise", labelled ? "Accuracy" : "",
              labelled ? "Loss" : "");
    const tn_sensitivity_score *wholes[] = {found->none, found->weights, found->activations,
                                            found->all};
    for (size_t i = 0; i < COUNT_OF(wholes); i++)
        add_score(&rows, put_object(object, wholes[i]->name), wholes[i], wholes[i]->name);
    json_t *layers = put_array(object, "layers");
    for (size_t i = 0; i < found->layer_count; i++) {
        const tn_sensitivity_score *score = found->layers[order[i]];
        add_score(i < MOST_SENSITIVITY_ROWS ? &rows : NULL, append_object(layers), score,
                  readable_name(job->model, score->name));
    }
    mem_free(order);
    buffer_add_gap(&job->summary);
    buffer_add_table(&job->summary, &rows);
    if (found->layer_count > MOST_SENSITIVITY_ROWS)
        SUMMARY_LINE(job, "and %zu more that lose less, which --json lists",
                     found->layer_count - MOST_SENSITIVITY_ROWS);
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
    buffer_add_layers(&job->summary, job->model,
                      "Given more precision, where it was needed or nearly free:",
                      done->raised_layers, done->raised_layer_count);
    buffer_add_layers(&job->summary, job->model, "Still computed in float:", found->float_layers,
                      found->float_layer_count);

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
        add_sensitivity(job, put_object(result, "sensitivity"), job->sensitivity);
    summary_end(job, result);
}
