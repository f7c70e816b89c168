#include "jobs/rollback.h"

#include <math.h>

#include "base/group.h"
#include "jobs/measure.h"
#include "jobs/splits.h"
#include "train/trainer.h"

bool may_roll_back(const tn_job *job, double learning_rate) {
    bool keeps_best = job->fit.validate_first && (job->fit.restore_best || job->fit.patience);
    return job_can_measure(job) && learning_rate == 0 && !job->loss.class_count &&
           !job->is_prescribed && !job->is_untrained && !keeps_best;
}

typedef struct standing {
    double drop, margin, loss;
    bool is_labelled;
} standing;

/* Plain training may trade one target against others, so they count by their geometric mean. */
static standing standing_on(const tn_job *job, const tn_fidelity *f, double loss) {
    if (f->target_count < 2 || job->kind != JOB_TRAIN)
        return (standing){f->drop, f->margin, loss, true};
    double logs = 0;
    for (size_t i = 0; i < f->target_count; i++)
        logs += log1p(f->targets[i]->drop / 100);
    double drop = f->not_finite ? INFINITY : 100 * expm1(logs / (double)f->target_count);
    return (standing){drop, 0, NAN, true};
}

/* Labels outrank the original's answers, from which training is meant to move away. */
static standing standing_of(const tn_job *job, const comparison *c, const outputs *all) {
    standing s = {c->whole.expected, 0, NAN};
    for (size_t i = 0; i < all->count; i++) {
        const tn_fidelity *f = &c->of_output[i].shown;
        if (!f->output || !f->labelled)
            continue;
        standing own = standing_on(job, f, c->after.loss);
        s = s.is_labelled && s.drop >= own.drop ? s : own;
    }
    return s;
}

static tn_status find_standing(standing *out, double *loss_before, tn_job *job, reference *checks) {
    comparison c;
    tn_status status = reference_compare(&c, job, checks, job->model, INFINITY);
    if (status == TN_OK) {
        *out = standing_of(job, &c, &checks->outputs);
        *loss_before = c.before.loss;
    }
    comparison_release(&c);
    return status;
}

/* Within the noise, the loss decides. All ranks take rank 0's word. */
static tn_status is_worse(bool *worse, const tn_job *job, const standing *a, const standing *b) {
    *worse = a->drop > b->drop && (a->drop - b->drop > a->margin || !(a->loss <= b->loss));
    return group_follow(job->context, TOPIC_SCORE, TN_OK, worse, sizeof *worse);
}

static tn_status try_start(tn_job *job, reference *checks, const tn_snapshot *start,
                           const standing *trained) {
    standing untrained;
    double ignored;
    TRY(tn_model_restore(job->model, start));
    pruner *zeros = &job->trainer->pruner;
    if (zeros->samples.loader)
        TRY(pruner_solve(zeros, zeros->options.sparsity));
    TRY(trainer_advance_pruning(job->trainer));
    TRY(find_standing(&untrained, &ignored, job, checks));
    return is_worse(&job->result.kept_start, job, trained, &untrained);
}

tn_status roll_back_if_worse(tn_job *job, const tn_snapshot *start) {
    const tn_trainer *trainer = job->trainer;
    /* Removed channels cannot come back, and a schedule under way has no end to judge. */
    if (trainer->state.pruning || trainer->pruner.channels.map.group_count)
        return TN_OK;
    trainer_drop_plans(job->trainer); /* Measuring must not come on top of a step's memory. */
    reference *checks;
    standing trained, original = {0};
    bool fell;
    TRY(job_open_checks(&checks, job));
    TRY(find_standing(&trained, &original.loss, job, checks));
    TRY(is_worse(&fell, job, &trained, &original));
    if (!fell || (job->loss.teacher && !trained.is_labelled && job->kind == JOB_TRAIN))
        return TN_OK;

    tn_snapshot *end;
    TRY(tn_snapshot_new(&end, job->model));
    tn_status status = try_start(job, checks, start, &trained);
    job->result.kept_start &= status == TN_OK;
    tn_status restored = job->result.kept_start ? TN_OK : tn_model_restore(job->model, end);
    tn_snapshot_free(end);
    return status == TN_OK ? restored : status;
}
