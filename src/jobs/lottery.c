/* The rounds of a lottery, with their controls, each scored as it was written. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/group.h"
#include "base/memory.h"
#include "base/options.h"
#include "compress/lottery/files.h"
#include "data/preprocess.h"
#include "jobs/gain.h"
#include "jobs/measure.h"
#include "jobs/needs.h"
#include "jobs/summary.h"
#include "jobs/tuning.h"
#include "model/fixed.h"
#include "train/description.h"

static const tn_lottery_method DEFAULTS = {.size = sizeof DEFAULTS, .rounds = 1};

void tn_lottery_method_init(tn_lottery_method *method, size_t size) {
    options_write_defaults(method, size, &DEFAULTS, sizeof DEFAULTS);
}

/* A trained network of a round. */
typedef struct entry {
    const char *path, *ticket_path;
    tn_fit_result fit;
    figures figures;
} entry;

typedef struct row {
    double remaining;
    entry ticket, control;
} row;

typedef struct session {
    tn_job *job;
    tn_lottery_method method;
    tn_lottery *lottery;
    tn_model *start;
    const char *tickets_folder;
    tn_fit_options fit;
    row *rows;
    size_t row_count, row_capacity;
} session;

/* Earlier rounds that took the network and its data as they came bind the later ones to that. */
static tn_status follow_folder(const session *s) {
    tn_job *job = s->job;
    const char *path = region_format(&job->memory, "%s/ticket-00.onnx", s->tickets_folder);
    bool is_there = path && access(path, F_OK) == 0;
    TRY(group_follow(job->context, TOPIC_FILE, TN_OK, &is_there, sizeof is_there));
    tn_model *first;
    if (!is_there || tn_model_load(&first, job->context, path) != TN_OK)
        return TN_OK;
    job->is_prescribed = digest_network(first) == digest_network(job->model) &&
                         model_has_preprocess(first) == model_has_preprocess(job->model);
    const char *setup = tn_model_metadata(first, LOTTERY_KEY);
    bool trained_all = setup && !strstr(setup, WITH_FIXED_TENSORS);
    tn_model_free(first);
    if (!trained_all || !model_has_fixed(job->model))
        return TN_OK;
    TRY(job_spare_callers_model(job));
    return model_unfix(job->model);
}

static tn_status choose_folder(session *s) {
    tn_job *job = s->job;
    const char *folder = job->options.output, *tickets = s->method.tickets;
    if (!folder)
        return FAIL(TN_ERROR_ARGUMENT, "a lottery needs a folder as its `output`");
    s->tickets_folder = region_format(&job->memory, "%s%s", tickets ? tickets : folder,
                                      !tickets && s->method.with_controls ? "/tickets" : "");
    if (!s->tickets_folder)
        return TN_ERROR_MEMORY;
    return job->fit.resume || tickets ? follow_folder(s) : TN_OK;
}

static bool is_labelled(const tn_job *job) {
    return !job->scored.baseline.loader || job->scored.outputs.items->target;
}

/* As in training, an autoencoder's are its inputs. */
static bool has_targets(const tn_job *job) {
    const outputs *all = &job->scored.outputs;
    return tn_loader_has_labels(job->training) || all->items[all->count - 1].is_like_input;
}

static tn_status prepare(session *s) {
    tn_job *job = s->job;
    if (job->options.without_training || s->method.rounds < 0)
        return FAIL(TN_ERROR_ARGUMENT, "a lottery needs at least one round of at least one step");
    job->trains = true;
    TRY(choose_folder(s));
    if (!job->is_prescribed)
        TRY(tuning_fold_weights(job));
    TRY(tuning_prepare(job, 0));
    s->start = job->model;
    if (!job->loss.teacher && job->options.data && !job->drawn.all && !has_targets(job))
        job->loss.teacher = job->original;
    TRY(tn_lottery_new(&s->lottery, job->model, s->method.lottery));
    job->trainer_options.steps = tuning_planned_steps(job);
    s->fit = tuning_fit_options(job);
    s->fit.epochs = s->fit.steps = 0;
    s->fit.restore_best = job->validation != NULL;
    return TN_OK;
}

static tn_status play(session *s, bool is_control, const tn_round **round) {
    tn_job *job = s->job;
    tn_fit_options fit = s->fit;
    fit.resume |= !is_control && s->method.tickets;
    tn_round_options options;
    tn_round_options_init(&options, sizeof options);
    options.trainer = &job->trainer_options;
    options.fit = &fit;
    options.folder = is_control ? job->options.output : s->tickets_folder;
    options.save = &job->save;
    TRY(is_control
            ? tn_lottery_control(s->lottery, s->method.control, job->training, &options, round)
            : tn_lottery_next(s->lottery, job->training, &options, round));
    job->progress.has_written = true;
    return TN_OK;
}

static phrase as_quality(const tn_metrics *metrics) {
    if (isnan(metrics->loss))
        return (phrase){"-"};
    return isnan(metrics->accuracy) ? phrase_format("%.4g", metrics->loss)
                                    : as_percent(metrics->accuracy);
}

/* With labels, what the later rounds are held against is the dense one. */
static tn_status take_as_original(tn_job *job) {
    job->history.before.figures = job->history.after.figures;
    if (!is_labelled(job) || job->loss.teacher == job->original)
        return TN_OK;
    reference_release(&job->scored);
    tn_model_free(job->original);
    job->original = NULL;
    return measure_original(job, INFINITY);
}

/* The file as written becomes the job's model. */
static tn_status score_round(session *s, const entry *e) {
    tn_job *job = s->job;
    job->model = s->start;
    tn_model_free(job->made);
    TRY(tn_model_load(&job->made, job->context, e->path));
    job->model = job->made;
    return measure_result(job, job->made);
}

static tn_status take_turn(session *s, row *r, bool is_control) {
    tn_job *job = s->job;
    size_t index = (size_t)(r - s->rows);
    phrase name = phrase_format("round %zu%s", index, is_control ? " control" : "");
    const char *label = region_copy_text(&job->memory, name.text);
    const tn_round *round;
    TRY(label ? job_begin_stage(job, TN_STAGE_TRAINING, label) : TN_ERROR_MEMORY);
    TRY(play(s, is_control, &round));
    entry *e = is_control ? &r->control : &r->ticket;
    *e = (entry){region_copy_text(&job->memory, round->path),
                 region_copy_text(&job->memory, round->ticket_path), round->fit};
    TRY(e->path && e->ticket_path ? score_round(s, e) : TN_ERROR_MEMORY);
    r->remaining = round->remaining;
    if (index == 0 && !is_control)
        TRY(take_as_original(job));
    job->history.before.figures.selected_sparsity = 1 - s->rows->remaining;
    job->history.after.figures.selected_sparsity = 1 - r->remaining;
    e->figures = job->history.after.figures;
    if (is_control && index == 0)
        return TN_OK;

    const tn_metrics *metrics = &e->figures.metrics;
    TRY(history_add_attempt(&job->history,
                            &(attempt){name, is_control ? ATTEMPT_CONTROL : ATTEMPT_KEPT, *metrics,
                                       e->figures.bytes, r->remaining}));
    return job_tell(job, phrase_format("%s  remaining %s  %s %s  best step %" PRId64 "%s", label,
                                       as_percent(r->remaining).text,
                                       isnan(metrics->accuracy) ? "loss" : "accuracy",
                                       as_quality(metrics).text, e->fit.best_step,
                                       round->trained ? "" : "  (from an earlier run)")
                             .text);
}

static tn_status run_rounds(session *s) {
    tn_job *job = s->job;
    phrase steps = as_count_of((uint64_t)job->trainer_options.steps, "step");
    TRY(tuning_announce(job, phrase_format("up to %s a round,", steps.text)));
    bool told = false;
    while (s->row_count <= (uint64_t)s->method.rounds) {
        TRY(mem_reserve(&s->rows, &s->row_capacity, s->row_count + 1, sizeof *s->rows));
        row *r = &s->rows[s->row_count++];
        *r = (row){0};
        TRY(take_turn(s, r, false));
        if (s->method.with_controls)
            TRY(take_turn(s, r, true));
        if (!told && r > s->rows && r->remaining == r[-1].remaining) {
            JOB_WARN(job, "round %zu removed nothing: too few weights are left for this rate",
                     s->row_count - 1);
            told = true;
        }
    }
    /* A lone round 0 became the original after it was scored. */
    return s->row_count > 1 ? TN_OK : measure_result(job, job->made);
}

static void put_entry(json_t *object, const entry *e) {
    put_figures(object, &e->figures);
    put_count(object, "best_step", (uint64_t)MAX(e->fit.best_step, 0));
    put_count(object, "steps", (uint64_t)e->fit.steps);
    put_bool(object, "stopped_early", e->fit.stopped_early);
    put_number(object, "validation_loss", e->fit.best.loss);
    put_number(object, "validation_accuracy", e->fit.best.accuracy);
    put_text(object, "path", e->path);
    put_text(object, "ticket_path", e->ticket_path);
}

static json_t *rounds_json(const session *s) {
    bool has_controls = s->method.with_controls;
    const char *control = s->method.control == TN_CONTROL_REINIT ? "reinit" : "random-mask";
    json_t *result = json_object();
    put_fidelity(result, s->job->result.fidelity);
    put_needs(result, s->job);
    put_text(result, "control", has_controls ? control : NULL);
    put_count(result, "batch", s->job->batch);
    json_t *rounds = put_array(result, "rounds");
    for (size_t i = 0; i < s->row_count; i++) {
        const row *r = &s->rows[i];
        json_t *round = append_object(rounds);
        put_count(round, "round", i);
        put_number(round, "remaining", r->remaining);
        put_entry(round, has_controls ? &r->control : &r->ticket);
        if (has_controls)
            put_entry(put_object(round, "winning"), &r->ticket);
    }
    return result;
}

static void add_rounds(const session *s) {
    tn_job *job = s->job;
    const char *measure = isnan(s->rows->ticket.figures.metrics.accuracy) ? "Loss" : "Accuracy";
    text_table rows = {s->method.with_controls ? "rrrrrr" : "rrrr"};
    TABLE_ROW(&rows, "Round", "Remaining", measure, "Best step",
              s->method.control == TN_CONTROL_REINIT ? "Re-initialized" : "Random mask",
              "Best step");
    for (size_t i = 0; i < s->row_count; i++) {
        const row *r = &s->rows[i];
        TABLE_ROW(&rows, as_count(i).text, as_percent(r->remaining).text,
                  as_quality(&r->ticket.figures.metrics).text,
                  as_count((uint64_t)MAX(r->ticket.fit.best_step, 0)).text,
                  as_quality(&r->control.figures.metrics).text,
                  as_count((uint64_t)MAX(r->control.fit.best_step, 0)).text);
    }
    summary_add_fidelity(job);
    if (s->method.with_controls)
        SUMMARY_LINE(job, "That is the last control's. The tickets and the controls:");
    buffer_add_table(&job->summary, &rows);
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(
        job, "%s has each round's trained network (round-NN.onnx) and its start (ticket-NN.onnx).",
        s->tickets_folder);
    if (s->method.with_controls)
        SUMMARY_LINE(job, "%s has the same for the controls.", job->options.output);
    summary_add_needs(job);
    summary_add_inputs(job);
    if (s->row_count > 1)
        summary_add_gains(job);
}

static tn_status conduct(session *s) {
    TRY(prepare(s));
    TRY(run_rounds(s));
    add_rounds(s);
    summary_end(s->job, rounds_json(s));
    return TN_OK;
}

static tn_status lottery(tn_job *job, const void *method) {
    session s = {job, DEFAULTS};
    TRY(options_read(&s.method, sizeof s.method, method, "tn_lottery_method"));
    tn_status status = conduct(&s);
    mem_free(s.rows);
    tn_lottery_free(s.lottery);
    return status;
}

tn_status tn_job_lottery(tn_job **out, tn_model *model, const tn_lottery_method *method,
                         const tn_job_options *options) {
    return run_job(out, JOB_LOTTERY, model, options, lottery, method);
}
