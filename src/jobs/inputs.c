#include "jobs/inputs.h"

#include <math.h>

#include "data/configuration.h"
#include "data/loader.h"
#include "data/preprocess.h"
#include "jobs/splits.h"
#include "metrics/glance.h"
#include "metrics/losses.h"

/* Of the way from chance to a perfect score. */
static const double GUESSING_MARGIN = 0.1;

static tn_status score_glance(tn_job *job, const answers *a) {
    outputs all;
    tally total = {0};
    output_request request = {.loss = job->loss.kind};
    tn_status status = outputs_describe(&all, job->model, a->batch, a->original, &request);
    if (status == TN_OK)
        status = output_add_loss(all.items, a, a->original, true, &total);
    if (status == TN_OK && total.judged) {
        const tn_shape *shape = &tn_batch_get(a->original, all.items->name)->shape;
        double chance = 1 / (double)MAX(layout_of(shape, all.items->axis, a->samples).width, 2);
        job->is_untrained =
            tally_metrics(&total).accuracy < chance + GUESSING_MARGIN * (1 - chance);
    }
    outputs_release(&all);
    return status;
}

static tn_status look_at(tn_job *job, tn_loader *loader) {
    if (job->kind != JOB_EVALUATE && job->kind != JOB_COMPARE)
        TRY(tn_model_remember_names(job->model, loader));
    if (tn_loader_label_name(loader))
        job->labels = region_format(&job->memory, "from \"%s\"", tn_loader_label_name(loader));
    if (!tn_loader_has_labels(loader) || job->is_prescribed)
        return TN_OK;
    glance first;
    tn_status status = glance_take(&first, job->model, loader, loader_options(loader)->batch);
    if (status == TN_OK)
        status = score_glance(job, &first.answers);
    glance_release(&first);
    return status;
}

static tn_status open_and_look(tn_job *job) {
    tn_shape shape;
    bool only_runs = job->kind == JOB_EVALUATE || job->kind == JOB_COMPARE;
    tn_split split = only_runs ? tn_dataset_eval_split(&job->data) : fitted_split(job);
    tn_loader_options options = loading_for(job, split, &shape);
    tn_loader *loader;
    TRY(tn_loader_new(&loader, &job->data, job->model, &options));
    tn_status status = look_at(job, loader);
    tn_loader_free(loader);
    return status;
}

tn_status settle_inputs(tn_job *job) {
    if (!job->options.data)
        return job->options.training && job->trains
                   ? tn_model_remember_names(job->model, job->options.training)
                   : TN_OK;
    char found[PATH_MAX] = "";
    if (!job->is_prescribed)
        TRY(preprocess_from_configuration(job->model, job->model->label, found));
    if (*found)
        job->preprocessing = region_format(&job->memory, "as %s has it", found);

    tn_status status = open_and_look(job);
    bool needs_no_labels = job->kind == JOB_COMPARE || (job->kind == JOB_QUANTIZE && !job->trains);
    if (status != TN_ERROR_MISMATCH || !needs_no_labels || job->options.without_labels)
        return status;
    const char *cause = region_copy_text(&job->memory, tn_last_error());
    job->options.without_labels = true;
    job->labels = NULL;
    TRY(open_and_look(job));
    JOB_NOTE(job, "the labels are left unread: %s", cause ? cause : "");
    return TN_OK;
}

tn_status adopt_inputs(tn_job *job, const tn_model *other) {
    tn_status status = TN_OK;
    if (!model_has_preprocess(job->model) && model_has_preprocess(other)) {
        tn_preprocess *stored;
        TRY(tn_preprocess_new(&stored, other));
        status = tn_model_set_preprocess(job->model, stored);
        tn_preprocess_free(stored);
    }
    if (status == TN_OK && !model_has_classes(job->model)) {
        tn_classes *stored;
        TRY(tn_classes_new(&stored, other));
        status = tn_model_set_classes(job->model, stored);
        tn_classes_free(stored);
    }
    return status;
}
