/* The report's section on each layer. */
#include "jobs/report/sections.h"
#include "jobs/splits.h"
#include <math.h>
#include <string.h>

enum {
    PROBE_BITS = 4,
    LEAST_SAMPLES = 2,
    MOST_SAMPLES = 256
};
/* For measuring all layers: a few seconds' worth. */
static const double AFFORDABLE_MACS = 5e10;

static size_t affordable_samples(const tn_inspection *structure) {
    double macs = 1;
    for (size_t i = 0; structure && i < structure->layer_count; i++)
        macs += structure->layers[i]->weights ? (double)structure->macs : 0;
    bool is_known = structure && structure->macs;
    return is_known ? (size_t)fmin(fmax(AFFORDABLE_MACS / macs, LEAST_SAMPLES), MOST_SAMPLES)
                    : LEAST_SAMPLES;
}

/* Of the original. NULL if it cannot be measured. */
static tn_sensitivity *measure_sensitivity(tn_job *job) {
    const history *past = &job->history;
    if (!job->scored.baseline.loader)
        return NULL;
    tn_quantize_options rounding;
    tn_quantize_options_init(&rounding, sizeof rounding);
    rounding.weight_bits = PROBE_BITS;
    rounding.activation_bits = TN_STAY_FLOAT;
    rounding.keep_batch_norm = true;
    tn_refine_options options;
    tn_refine_options_init(&options, sizeof options);
    options.samples = affordable_samples(past->before.structure);

    tn_loader *loader;
    tn_model *rounded = NULL;
    tn_sensitivity *result = NULL;
    tn_status status = job_load_samples(&loader, job, job->scored_split, options.samples);
    if (status == TN_OK)
        status = tn_model_clone(&rounded, job->original);
    if (status == TN_OK)
        status = tn_model_quantize(rounded, NULL, &rounding);
    if (status == TN_OK)
        status = tn_sensitivity_new(&result, rounded, loader, &options);
    if (status != TN_OK)
        JOB_WARN(job, "the report goes without sensitivities: %s", tn_last_error());
    tn_model_free(rounded);
    return result;
}

/* Against the size of the outputs. NaN if it is not known. */
static double noise_of(const tn_sensitivity *measured, const char *layer) {
    for (size_t i = 0; measured && i < measured->layer_count; i++)
        if (strcmp(measured->layers[i]->name, layer) == 0)
            return pow(10, -measured->layers[i]->sqnr / 20);
    return NAN;
}

static const tn_layer_info *find_layer(const tn_inspection *structure, const char *name) {
    for (size_t i = 0; structure && i < structure->layer_count; i++)
        if (strcmp(structure->layers[i]->name, name) == 0)
            return structure->layers[i];
    return NULL;
}

static void add_bar(text_buffer *page, const char *colour, double share, double length) {
    if (!isfinite(share)) {
        buffer_add(page, "<td></td>");
        return;
    }
    buffer_add(page,
               "<td class='r'>%.1f%%<span class='bar %s'><i style='width:%.0f%%'></i></span></td>",
               100 * share, colour, 100 * length);
}

static void add_layer(text_buffer *page, const tn_layer_info *layer, const tn_layer_info *was) {
    buffer_add(page, "<tr>");
    html_element(page, "td", " class='name'", layer->name);
    html_element(page, "td", "", layer->op_type);
    buffer_add(page, "<td class='r'>");
    if (was && was->weights != layer->weights)
        buffer_add(page, "%s → ", as_count(was->weights).text);
    buffer_add(page, "%s</td>", as_count(layer->weights).text);
    double sparsity = (double)layer->zeros / (double)layer->weights;
    add_bar(page, "blue", sparsity, sparsity);
    buffer_add(page, "<td class='r'>%d</td>", layer->weight_bits ? layer->weight_bits : 32);
}

void section_layers(text_buffer *page, tn_job *job) {
    const history *past = &job->history;
    const tn_inspection *structure = past->after.structure;
    if (!structure)
        return;
    tn_sensitivity *measured = measure_sensitivity(job);
    double loudest = 1e-9;
    for (size_t i = 0; i < structure->layer_count; i++)
        if (structure->layers[i]->weights)
            loudest = fmax(loudest, noise_of(measured, structure->layers[i]->name));

    buffer_add(page, "<section><h2>Layers</h2>");
    table_open(
        page, measured ? "llrrrr" : "llrrr",
        (const char *const[]){"Layer", "Operator", "Weights", "Sparsity", "Bits", "Sensitivity"});
    for (size_t i = 0; i < structure->layer_count; i++) {
        const tn_layer_info *layer = structure->layers[i];
        if (!layer->weights)
            continue;
        add_layer(page, layer, find_layer(past->before.structure, layer->name));
        double noise = noise_of(measured, layer->name);
        if (measured)
            add_bar(page, "orange", noise, noise / loudest);
        buffer_add(page, "</tr>\n");
    }
    table_close(page);
    if (measured)
        buffer_add(
            page,
            "<p>Sensitivity is how far the original's outputs move, against their size, when "
            "that layer's weights alone are rounded to %d bits.</p>",
            PROBE_BITS);
    buffer_add(page, "</section>\n");
    tn_sensitivity_free(measured);
}
