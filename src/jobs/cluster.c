/* Clustering, with fine-tuning unless that is left out. */
#include "base/options.h"
#include "jobs/back_part.h"
#include "jobs/passing.h"
#include "jobs/summary.h"
#include "jobs/tuning.h"

static void report_tensors(tn_job *job, json_t *result) {
    json_t *clustered = put_array(result, "clustered"), *others = put_array(result, "unclustered");
    size_t most = 0;
    bool has_zeros = false;
    for (size_t i = 0; i < tn_model_parameter_count(job->model); i++) {
        const tn_parameter_info *info = tn_model_parameter(job->model, i);
        if (!info->clusters && info->kind != TN_PARAMETER_WEIGHT &&
            info->kind != TN_PARAMETER_EMBEDDING)
            continue;
        json_t *tensor = append_object(info->clusters ? clustered : others);
        put_text(tensor, "name", info->name);
        put_count(tensor, "count", info->count);
        if (info->clusters)
            put_count(tensor, "clusters", info->clusters);
        most = MAX(most, info->clusters);
        has_zeros |= info->clusters && info->survivors < info->count;
    }
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(job, "Clustered %s to at most %zu values each%s.",
                 as_count_of(json_array_size(clustered), "tensor").text, most,
                 has_zeros ? ", zero included" : "");
    if (json_array_size(others))
        SUMMARY_LINE(job, "Left %s alone, as depthwise or excluded; --include adds them.",
                     as_count_of(json_array_size(others), "tensor").text);
}

static tn_status cluster(tn_job *job, const void *method) {
    tn_cluster_options options;
    tn_cluster_options_init(&options, sizeof options);
    TRY(options_read(&options, sizeof options, method, "tn_cluster_options"));
    TRY(cluster_back_part(job, &options));
    if (job_front_is_idle(job))
        return passing_finish_idle(job);
    job->trains = !job->options.without_training;
    TRY(tuning_fold_weights(job));
    TRY(tuning_prepare(job, 0));
    TRY(tuning_new_trainer(job));
    TRY(tn_model_cluster(job->model, &options));
    TRY(tuning_complete(job, NULL));
    json_t *result = summary_begin(job);
    report_tensors(job, result);
    summary_end(job, result);
    return TN_OK;
}

tn_status tn_job_cluster(tn_job **out, tn_model *model, const tn_cluster_options *method,
                         const tn_job_options *options) {
    return run_job(out, JOB_CLUSTER, model, options, cluster, method);
}
