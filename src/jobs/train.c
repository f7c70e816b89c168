/* Training with no method of compression, or with those that the caller's trainer has. */
#include "jobs/summary.h"
#include "jobs/training_losses.h"
#include "jobs/tuning.h"

static tn_status train(tn_job *job, const void *method) {
    tn_trainer *given = (tn_trainer *)method;
    job->trains = given || !job->options.without_training;
    if (given) {
        job->trainer = given;
        job->options.seed = given->seed;
        job->is_prescribed = !has_plain_loss(given);
        job->loss = given->goal.terms->options;
        job->loss.kind = given->goal.terms->asked_kind;
        job->loss.tensor = given->goal.terms->named ? job->loss.tensor : NULL;
        job->kind = given->pruner.model ? JOB_PRUNE : JOB_TRAIN;
    }
    TRY(tuning_prepare(job, 0));
    if (!given)
        TRY(tuning_new_trainer(job));
    TRY(tuning_complete(job, NULL));
    summary_end(job, summary_begin(job));
    return TN_OK;
}

tn_status tn_job_train(tn_job **out, tn_model *model, const tn_job_options *options) {
    return run_job(out, JOB_TRAIN, model, options, train, NULL);
}

tn_status tn_job_fit(tn_job **out, tn_trainer *trainer, const tn_job_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    TRY(trainer_check(trainer));
    return run_job(out, JOB_TRAIN, trainer->state.model, options, train, trainer);
}
