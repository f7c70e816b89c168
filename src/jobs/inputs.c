#include "jobs/inputs.h"

#include "data/configuration.h"
#include "data/preprocess.h"
#include "jobs/branches.h"
#include "jobs/labels.h"
#include "jobs/padding_check.h"
#include "jobs/preprocessing.h"
#include "jobs/splits.h"

/* A job that only measures checks the labels that it scores by. It reads another split only to
 * choose the preprocessing. */
static tn_status look_at_data(data_survey *survey, tn_job *job, const char *configuration) {
    tn_split choices = fitted_split(job);
    if (!split_size(job, choices)) /* It is the caller's loader. */
        choices = tn_dataset_eval_split(&job->data);
    tn_split checked = job_only_runs(job) ? tn_dataset_eval_split(&job->data) : choices;
    TRY(data_survey_take(survey, job, checked));
    TRY(settle_preprocessing(survey, configuration, choices));
    TRY(check_padding(survey));
    if (job->trims_padding)
        TRY(data_survey_reload(survey, NULL));
    return check_labels(survey);
}

static tn_status settle(data_survey *survey, tn_job *job) {
    char configuration[PATH_MAX] = "";
    if (!job->options.data) {
        TRY(data_survey_take(survey, job, TN_SPLIT_TRAIN));
        TRY(check_labels(survey));
    } else {
        if (!job->is_prescribed)
            TRY(preprocess_from_configuration(job->model, job->model->label, job->shares_model,
                                              configuration));
        TRY(look_at_data(survey, job, configuration));
    }
    job->drawn = survey->drawn;
    if (job_only_runs(job))
        return TN_OK;
    TRY(job->kind == JOB_TRAIN ? TN_OK : find_unreached_weights(survey));
    TRY(tn_model_remember_names(job->model, survey->loader));
    return job->trains ? remember_plain_values(survey) : TN_OK;
}

tn_status settle_inputs(tn_job *job) {
    if (!job->options.data && !(job->options.training && job->trains))
        return TN_OK;
    data_survey survey = {0};
    tn_status status = settle(&survey, job);
    /* A prediction has not run the model yet, and wants what earlier runs have prepared. */
    if (survey.outputs.count || !job_only_runs(job))
        model_rest(job->model);
    data_survey_release(&survey);
    return status;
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
