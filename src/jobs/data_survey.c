#include "jobs/data_survey.h"

#include <math.h>

#include "base/clock.h"
#include "data/loader.h"
#include "data/preprocess.h"
#include "data/shape_match.h"
#include "graph/dtype.h"
#include "jobs/grades.h"
#include "jobs/splits.h"
#include "metrics/preview.h"

enum {
    LARGEST_BATCH = 64,
    BATCHES_IN_USUAL = 4
};

tn_status data_survey_reload(data_survey *survey, const tn_preprocess *instead) {
    const tn_job *job = survey->job;
    tn_shape shape;
    tn_loader_options options = loading_for(job, survey->split, &shape);
    size_t usual = affordable_batch(job, (size_t)BATCHES_IN_USUAL * LARGEST_BATCH);
    options.batch = MIN(MAX(usual / BATCHES_IN_USUAL, 1), options.batch);
    options.float64_targets = true;
    tn_loader_free(survey->loader);
    TRY(loader_new(&survey->loader, &job->data, job->model, &options, instead));
    loader_keep_quiet(survey->loader);
    return TN_OK;
}

/* A model with open sizes gets the first sample's. */
static void count_macs(data_survey *survey) {
    tn_model *model = survey->job->model;
    const tn_shape *first = &survey->outputs.input_shape;
    tn_shape shape = {0};
    tn_inspect_options options;
    tn_inspect_options_init(&options, sizeof options);
    options.layers_only = true;
    if (first->rank > 0 && tn_port_is_open(tn_model_input(model, 0))) {
        shape = sample_shape_of(first);
        options.input_shape = &shape;
    }
    tn_inspection *found = NULL;
    if (tn_inspection_new(&found, model, &options) == TN_OK)
        survey->macs = (double)found->macs;
    tn_inspection_free(found);
    double weights = 0;
    for (size_t i = 0; i < model->store.count; i++)
        weights += (double)model->store.items[i]->info.count;
    survey->macs = survey->macs > 0 ? survey->macs : weights;
}

static tn_status describe(data_survey *survey) {
    const tn_job *job = survey->job;
    outputs *all = &survey->outputs;
    output_request request = {.loss = job->loss.kind,
                              .without_labels = job->options.without_labels};
    TRY(preview_outputs(all, job->model, survey->loader, 1, &request));
    for (size_t i = all->count; i-- > 0;)
        if (can_be_graded(&all->items[i]))
            survey->graded = &all->items[i];
    const output *o = survey->graded;
    if (!o)
        return TN_OK;
    row_layout l = layout_of(&o->shape, o->axis, all->samples);
    survey->has_one_class = o->kind == OUTPUT_CLASSES && l.rows == 1 && l.samples == all->samples;
    survey->width = MAX(l.width, 2);
    count_macs(survey);
    return TN_OK;
}

bool takes_pixels(const data_survey *survey, size_t input) {
    return loader_holds_pixels(survey->loader, input) &&
           dtype_is_float(tn_model_input(survey->job->model, input)->dtype);
}

/* Whether it matters if the model is trained. A prediction should not pay for finding that out. */
static bool has_open_question(const data_survey *survey) {
    const tn_job *job = survey->job;
    bool has = job->trains || tn_loader_has_labels(survey->loader);
    for (size_t i = 0; i < tn_model_input_count(job->model); i++)
        has |= takes_pixels(survey, i) && !model_has_preprocess(job->model);
    return has;
}

/* Without labels, only a fresh autoencoder has anything to show. */
static tn_status open_and_describe(data_survey *survey) {
    const tn_job *job = survey->job;
    outputs_release(&survey->outputs);
    TRY(data_survey_reload(survey, NULL));
    if (has_open_question(survey))
        TRY(model_find_drawn(&survey->drawn, job->model));
    bool has_targets = tn_loader_has_labels(survey->loader) || (job->trains && survey->drawn.all);
    return has_targets && !job->is_prescribed ? describe(survey) : TN_OK;
}

/* Batches may come from a stream, which can give only its last one again. */
static tn_status look_at_batches(data_survey *survey) {
    size_t place;
    survey->loader = survey->job->options.training;
    tn_loader_position(survey->loader, NULL, &place);
    TRY(model_find_drawn(&survey->drawn, survey->job->model));
    return !place && !survey->job->is_prescribed ? describe(survey) : TN_OK;
}

tn_status data_survey_take(data_survey *survey, tn_job *job, tn_split split) {
    *survey = (data_survey){job, split};
    if (!job->options.data)
        return look_at_batches(survey);
    tn_status status = open_and_describe(survey);
    bool needs_no_labels = job->kind == JOB_COMPARE || (job->kind == JOB_QUANTIZE && !job->trains);
    if (status != TN_ERROR_MISMATCH || !needs_no_labels || job->options.without_labels)
        return status;
    const char *cause = region_copy_text(&job->memory, tn_last_error());
    job->options.without_labels = true;
    TRY(open_and_describe(survey));
    JOB_NOTE(job, "the labels are left unread: %s", cause ? cause : "");
    return TN_OK;
}

void data_survey_release(data_survey *survey) {
    outputs_release(&survey->outputs);
    if (survey->job && survey->job->options.data)
        tn_loader_free(survey->loader);
    *survey = (data_survey){0};
}

size_t class_count(const data_survey *survey) {
    return loader_classes_are_guessed(survey->loader) ? tn_loader_classes(survey->loader)->count
                                                      : survey->width;
}

size_t affordable_samples(const data_survey *survey, double macs, size_t fewest, size_t most) {
    return (size_t)fmax(fmin(macs / fmax(survey->macs, 1), (double)most), (double)fewest);
}

bool is_hurried(const tn_job *job) {
    return job->settling_deadline > 0 && seconds_now() > job->settling_deadline;
}
