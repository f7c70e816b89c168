/* Pruning of weights or of channels, with fine-tuning unless that is left out. */
#include <string.h>
#include <thinnet/channels.h>

#include "base/options.h"
#include "data/sample_shape.h"
#include "jobs/back_part.h"
#include "jobs/branches.h"
#include "jobs/findings.h"
#include "jobs/passing.h"
#include "jobs/splits.h"
#include "jobs/summary.h"
#include "jobs/tuning.h"
#include "model/modules.h"
#include "train/pruner.h"

enum {
    MOST_GROUP_ROWS = 16,
    CALIBRATION_BATCH = 64,
    CALIBRATION_SAMPLES = 1024
};

/* Whole weights make a little more sparsity than was asked for. */
static const double ROUNDING = 0.002;

/* It owns what the job does not. */
typedef struct pruning {
    tn_prune_options options, asked; /* The first is for the front part, if there is a cut. */
    tn_shape sample;
    tn_selection *selection;
    tn_channel_groups *before, *after;
} pruning;

static phrase as_pattern(const tn_prune_options *o) {
    switch (o->pattern) {
    case TN_PRUNE_BLOCKS: return phrase_format("block:%dx%d", o->block_outputs, o->block_inputs);
    case TN_PRUNE_N_OF_M: return phrase_format("%d:%d", o->n, o->m);
    case TN_PRUNE_CHANNELS: return (phrase){"channels"};
    default: return (phrase){"unstructured"};
    }
}

/* Only from the training split, so that no choice depends on the data that is reported. */
static bool can_calibrate(const tn_job *job, const pruning *p) {
    return !p->options.calibration &&
           (split_size(job, TN_SPLIT_TRAIN) || (job->options.training && !job->trains));
}

/* Opens the data, and with `calibrates` gives the options their samples. */
static tn_status prepare(tn_job *job, pruning *p, bool calibrates) {
    TRY(tuning_prepare(job, calibrates ? CALIBRATION_SAMPLES : 0));
    size_t batch = job->options.batch ? job->options.batch : CALIBRATION_BATCH;
    return calibrates ? job_load_samples(&p->options.calibration, job, TN_SPLIT_TRAIN,
                                         MIN(batch, CALIBRATION_BATCH))
                      : TN_OK;
}

static tn_status follow(double done, double work, void *job) {
    (void)work;
    return job_advance(job, done);
}

static tn_status prune_and_tune(tn_job *job, tn_prune_options *options) {
    TRY(tuning_new_trainer(job));
    sampling from = {options->calibration, 0, job->options.seed, follow, job};
    if (from.loader && !job->trainer)
        TRY(job_begin_stage(job, TN_STAGE_WORKING, "pruning and refitting"));
    TRY(job->trainer ? tn_trainer_prune(job->trainer, options)
                     : prune_at_once(job->model, options, &from));
    TRY(tuning_complete(job, NULL));
    options->embeddings |= job->prunes_embeddings;
    return TN_OK;
}

static void put_shares(json_t *result, const pruning *p, double before, double after) {
    put_text(result, "pattern", as_pattern(&p->options).text);
    put_number(result, "selected_sparsity", after);
    put_number(json_object_get(result, "before"), "selected_sparsity", before);
    put_number(json_object_get(result, "after"), "selected_sparsity", after);
}

static tn_status select_tensors(const tn_model *whole, pruning *p, double *sparsity) {
    tn_selection_free(p->selection);
    p->asked.embeddings = p->options.embeddings;
    TRY(tn_selection_new(&p->selection, whole, &p->asked));
    *sparsity = p->selection->sparsity;
    return TN_OK;
}

static void put_selection(json_t *result, const tn_selection *chosen) {
    json_t *selected = put_array(result, "selected");
    for (size_t i = 0; i < chosen->tensor_count; i++) {
        json_t *tensor = append_object(selected);
        put_text(tensor, "name", chosen->tensors[i]->name);
        put_count(tensor, "count", chosen->tensors[i]->count);
        put_count(tensor, "zeros", chosen->tensors[i]->zeros);
    }
    put_findings(result, "left_dense", chosen->left_dense, chosen->left_dense_count);
}

static tn_status prune_weights(tn_job *job, pruning *p) {
    const tn_prune_options *o = &p->options;
    double before, after;
    TRY(select_tensors(job->passing ? job->passing->whole : job->model, p, &before));
    if (before > o->sparsity + ROUNDING && o->pattern != TN_PRUNE_N_OF_M && !o->target_count)
        JOB_WARN(job, "%s of the selected weights are zero already, and stay so",
                 as_percent(before).text);
    TRY(prepare(job, p, can_calibrate(job, p)));
    /* A network that is yet to be trained has no answers worth keeping. */
    if (job->trains && (job->is_untrained || job->is_prescribed))
        p->options.calibration = NULL;
    TRY(prune_and_tune(job, &p->options));
    tn_model *whole = job->written;
    TRY(whole ? TN_OK : job_whole_of(&whole, job, job->model));
    TRY(select_tensors(whole, p, &after));
    job->history.before.figures.selected_sparsity = before;
    job->history.after.figures.selected_sparsity = after;

    json_t *result = summary_begin(job);
    if (o->pattern != TN_PRUNE_UNSTRUCTURED)
        SUMMARY_LINE(job, "Runtimes with kernels for %s sparsity can skip these zeros too.",
                     o->pattern == TN_PRUNE_BLOCKS ? "block" : as_pattern(o).text);
    else
        SUMMARY_LINE(job, "--pattern channels makes a model faster in any runtime.");
    buffer_add_layers(&job->summary, job->model,
                      "Left dense, unless --include names them:", p->selection->left_dense,
                      p->selection->left_dense_count);
    put_shares(result, p, before, after);
    put_selection(result, p->selection);
    summary_end(job, result);
    return TN_OK;
}

static size_t channels_after(const pruning *p, const tn_channel_group *group) {
    for (size_t i = 0; i < p->after->count; i++)
        if (strcmp(p->after->groups[i]->name, group->name) == 0)
            return p->after->groups[i]->channels;
    return group->channels;
}

static double share_removed(const pruning *p) {
    size_t all = 0, kept = 0;
    for (size_t i = 0; i < p->before->count; i++) {
        const tn_channel_group *group = p->before->groups[i];
        all += group->pinned ? 0 : group->channels;
        kept += group->pinned ? 0 : channels_after(p, group);
    }
    return all ? (double)(all - kept) / (double)all : 0;
}

static void put_groups(json_t *result, const pruning *p) {
    json_t *groups = put_array(result, "groups");
    for (size_t i = 0; i < p->before->count; i++) {
        const tn_channel_group *group = p->before->groups[i];
        json_t *entry = append_object(groups);
        put_text(entry, "name", group->name);
        put_count(entry, "channels", group->channels);
        put_count(entry, "kept", channels_after(p, group));
        put_count(entry, "heads", group->heads);
        put_text(entry, "pinned", group->pinned);
    }
}

static phrase as_units(const tn_channel_group *group, size_t channels) {
    size_t heads = channels * group->heads / group->channels;
    return group->heads ? phrase_format("%zu head%s", heads, heads == 1 ? "" : "s")
                        : as_count(channels);
}

/* Its name is that of its first weight, and then a number if that makes several groups. */
static phrase as_group_name(const tn_job *job, const tn_channel_group *group) {
    const char *weight = group->weights[0];
    return phrase_format("  %s%s", readable_name(job->model, weight), group->name + strlen(weight));
}

static void add_groups(tn_job *job, const pruning *p, bool pinned) {
    text_table rows = {pinned ? "lrl" : "lrr"};
    size_t found = 0;
    for (size_t i = 0; i < p->before->count; i++) {
        const tn_channel_group *group = p->before->groups[i];
        if ((group->pinned != NULL) == pinned && found++ < MOST_GROUP_ROWS)
            TABLE_ROW(&rows, as_group_name(job, group).text, as_units(group, group->channels).text,
                      pinned ? group->pinned : as_units(group, channels_after(p, group)).text);
    }
    if (!found)
        return;
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(job, pinned ? "Channels that all stay:" : "Channels before and after:");
    buffer_add_table(&job->summary, &rows);
    if (found > MOST_GROUP_ROWS)
        SUMMARY_LINE(job, "  and %zu more groups, which --json lists", found - MOST_GROUP_ROWS);
}

static tn_status remove_channels(tn_job *job, pruning *p) {
    tn_prune_options *o = &p->options;
    if (!o->input_shape && model_open_shape(job->model, job->options.input_shape, &p->sample))
        o->input_shape = &p->sample;
    TRY(tn_channel_groups_new(&p->before, job->model, o));
    TRY(prepare(job, p, can_calibrate(job, p)));
    if (job->unreached_count) {
        lock_unreached_weights(job, job->model);
        tn_channel_groups_free(p->before);
        TRY(tn_channel_groups_new(&p->before, job->model, o));
    }
    TRY(prune_and_tune(job, o));
    TRY(tn_channel_groups_new(&p->after, job->model, o));
    double removed = share_removed(p);
    if (removed < o->sparsity - ROUNDING && !o->target_count)
        JOB_WARN(job,
                 "only %s of the channels went, as each group keeps some; a smaller "
                 "--channel-multiple allows more",
                 as_percent(removed).text);

    json_t *result = summary_begin(job);
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(job, "Removed %s of the channels that could go.", as_percent(removed).text);
    add_groups(job, p, false);
    add_groups(job, p, true);
    put_shares(result, p, 0, removed);
    put_groups(result, p);
    summary_end(job, result);
    return TN_OK;
}

static tn_status prune(tn_job *job, const void *method) {
    pruning p = {0};
    tn_prune_options_init(&p.options, sizeof p.options);
    TRY(options_read(&p.options, sizeof p.options, method, "tn_prune_options"));
    p.asked = p.options;
    TRY(prune_back_part(job, &p.options));
    if (job_front_is_idle(job))
        return passing_finish_idle(job);
    job->trains = !job->options.without_training;
    TRY(tuning_fold_weights(job));
    tn_status status =
        p.options.pattern == TN_PRUNE_CHANNELS ? remove_channels(job, &p) : prune_weights(job, &p);
    tn_selection_free(p.selection);
    tn_channel_groups_free(p.before);
    tn_channel_groups_free(p.after);
    tn_status unlocked = unlock_unreached_weights(job->model);
    return status == TN_OK ? unlocked : status;
}

tn_status tn_job_prune(tn_job **out, tn_model *model, const tn_prune_options *method,
                       const tn_job_options *options) {
    return run_job(out, JOB_PRUNE, model, options, prune, method);
}
