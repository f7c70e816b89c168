#include "jobs/first_look.h"

#include <math.h>

#include "base/clock.h"
#include "data/fit.h"
#include "data/loader.h"
#include "data/preprocess.h"
#include "data/sample_shape.h"
#include "graph/dtype.h"
#include "jobs/grades.h"
#include "jobs/splits.h"
#include "metrics/preview.h"

enum {
    LARGEST_BATCH = 64,
    BATCHES_IN_USUAL = 4
};

tn_status first_look_reload(first_look *look) {
    const tn_job *job = look->job;
    tn_shape shape;
    tn_loader_options options = loading_for(job, look->split, &shape);
    size_t usual = affordable_batch(job, (size_t)BATCHES_IN_USUAL * LARGEST_BATCH);
    options.batch = MIN(MAX(usual / BATCHES_IN_USUAL, 1), options.batch);
    options.float64_targets = true;
    tn_loader_free(look->loader);
    TRY(tn_loader_new(&look->loader, &job->data, job->model, &options));
    loader_keep_quiet(look->loader);
    return TN_OK;
}

/* A model with open sizes gets the first sample's. */
static void count_macs(first_look *look, const tn_batch *batch) {
    tn_model *model = look->job->model;
    const tn_port *input = tn_model_input(model, 0);
    const tn_tensor *first = input ? tn_batch_get(batch, input->name) : NULL;
    tn_shape shape = {0};
    tn_inspect_options options;
    tn_inspect_options_init(&options, sizeof options);
    options.layers_only = true;
    if (first && first->shape.rank > 0 && tn_port_is_open(input)) {
        shape = sample_shape_of(&first->shape);
        options.input_shape = &shape;
    }
    tn_inspection *found = NULL;
    if (tn_inspection_new(&found, model, &options) == TN_OK)
        look->macs = (double)found->macs;
    tn_inspection_free(found);
    double weights = 0;
    for (size_t i = 0; i < model->store.count; i++)
        weights += (double)model->store.items[i]->info.count;
    look->macs = look->macs > 0 ? look->macs : weights;
}

static void find_graded(first_look *look, const answers *a) {
    for (size_t i = look->outputs.count; i-- > 0;)
        if (can_be_graded(&look->outputs.items[i]))
            look->graded = &look->outputs.items[i];
    const output *o = look->graded;
    if (!o)
        return;
    row_layout l = layout_of(&tn_batch_get(a->original, o->name)->shape, o->axis, a->samples);
    look->has_one_class = o->kind == OUTPUT_CLASSES && l.rows == 1 && l.samples == a->samples;
    look->width = MAX(l.width, 2);
    count_macs(look, a->batch);
}

static tn_status describe(first_look *look) {
    const tn_job *job = look->job;
    preview first;
    output_request request = {.loss = job->loss.kind,
                              .without_labels = job->options.without_labels};
    tn_status status =
        preview_outputs(&first, &look->outputs, job->model, look->loader, 1, &request);
    if (status == TN_OK)
        find_graded(look, &first.answers);
    preview_release(&first);
    return status;
}

bool takes_pixels(const first_look *look, size_t input) {
    return loader_holds_pixels(look->loader, input) &&
           dtype_is_float(tn_model_input(look->job->model, input)->dtype);
}

/* A prediction mostly has none, and should not pay for a look at the weights. */
static bool has_open_question(const first_look *look) {
    const tn_job *job = look->job;
    bool has = job->trains || tn_loader_has_labels(look->loader);
    for (size_t i = 0; i < tn_model_input_count(job->model); i++)
        has |= takes_pixels(look, i) && !model_has_preprocess(job->model);
    return has;
}

/* Without labels, only a fresh autoencoder has anything to show. */
static tn_status open_and_describe(first_look *look) {
    const tn_job *job = look->job;
    outputs_release(&look->outputs);
    TRY(first_look_reload(look));
    if (has_open_question(look))
        TRY(model_find_drawn(&look->drawn, job->model));
    bool has_targets = tn_loader_has_labels(look->loader) || (job->trains && look->drawn.all);
    return has_targets && !job->is_prescribed ? describe(look) : TN_OK;
}

/* Batches may come from a stream, which can give only its last one again. */
static tn_status look_at_batches(first_look *look) {
    size_t place;
    look->loader = look->job->options.training;
    tn_loader_position(look->loader, NULL, &place);
    TRY(model_find_drawn(&look->drawn, look->job->model));
    return !place && !look->job->is_prescribed ? describe(look) : TN_OK;
}

tn_status first_look_take(first_look *look, tn_job *job, tn_split split) {
    *look = (first_look){job, split};
    if (!job->options.data)
        return look_at_batches(look);
    tn_status status = open_and_describe(look);
    bool needs_no_labels = job->kind == JOB_COMPARE || (job->kind == JOB_QUANTIZE && !job->trains);
    if (status != TN_ERROR_MISMATCH || !needs_no_labels || job->options.without_labels)
        return status;
    const char *cause = region_copy_text(&job->memory, tn_last_error());
    job->options.without_labels = true;
    TRY(open_and_describe(look));
    JOB_NOTE(job, "the labels are left unread: %s", cause ? cause : "");
    return TN_OK;
}

void first_look_release(first_look *look) {
    outputs_release(&look->outputs);
    if (look->job && look->job->options.data)
        tn_loader_free(look->loader);
    *look = (first_look){0};
}

size_t class_count(const first_look *look) {
    return loader_classes_are_guessed(look->loader) ? tn_loader_classes(look->loader)->count
                                                    : look->width;
}

size_t affordable_samples(const first_look *look, double macs, size_t fewest, size_t most) {
    return (size_t)fmax(fmin(macs / fmax(look->macs, 1), (double)most), (double)fewest);
}

bool is_hurried(const tn_job *job) {
    return job->settling_deadline > 0 && seconds_now() > job->settling_deadline;
}
