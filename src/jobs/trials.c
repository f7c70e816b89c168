#include "jobs/trials.h"

#include <math.h>

#include "jobs/summary.h"

/* A larger budget is worth a line if it gains this factor. Beyond the second, it is no longer a
 * slightly larger one. */
static const double WORTH_TELLING = 1.03, LARGER_BUDGET = 2;

tn_status keep_trial(tn_job *job, const tn_trial *t) {
    tn_job_result *result = &job->result;
    size_t count = result->trial_count;
    const tn_trial **all = region_alloc(&job->memory, count + 1, sizeof *all);
    if (!all || !(all[count] = region_copy(&job->memory, t, 1, sizeof *t)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        all[i] = result->trials[i];
    result->trials = all;
    result->trial_count++;
    return TN_OK;
}

static phrase describe_method(const tn_trial *t) {
    if (t->index == 0)
        return (phrase){"the original"};
    phrase narrower = {""}, zeros = {""};
    if (t->channels < 1)
        narrower = phrase_format("narrowed to %.*f%%, ", t->channels < 0.0095, 100 * t->channels);
    if (t->remaining < t->channels)
        zeros = phrase_format("%.0f%% zeros, ", 100 * (1 - t->remaining / t->channels));
    phrase precision = t->bits == 32 ? (phrase){"float"} : phrase_format("%.1f bits", t->bits);
    if (t->integer)
        precision = t->bits < 7 ? phrase_format("int8 with weights of %.1f bits", t->bits)
                                : (phrase){"int8"};
    return phrase_format("%s%s%s", narrower.text, zeros.text, precision.text);
}

phrase as_trial(const tn_trial *t, tn_goal goal) {
    phrase quality = {""};
    if (!isnan(t->metrics.accuracy))
        quality = phrase_format("  accuracy %s", as_percent(t->metrics.accuracy).text);
    else if (!isnan(t->metrics.root_mean_squared_error))
        quality = phrase_format("  error %.4g", t->metrics.root_mean_squared_error);
    if (t->index == 0)
        return phrase_format("the original, on %s  %s%s",
                             as_count_of(t->metrics.samples, "validation sample").text,
                             as_bytes(t->bytes).text, quality.text);
    phrase cost = goal == TN_GOAL_SPEED
                      ? phrase_format("about %s as fast", as_factor(t->speedup).text)
                      : as_bytes(t->bytes);
    return phrase_format("trial %zu: %s  %s%s  drop %.2f + margin %.2f  %s", t->index,
                         describe_method(t).text, cost.text, quality.text, t->drop, t->margin,
                         t->is_best         ? "best so far"
                         : t->within_budget ? "within the budget"
                                            : "beyond the budget");
}

static tn_status remember_trials(tn_job *job, tn_goal goal) {
    for (size_t i = 0; i < job->result.trial_count; i++) {
        const tn_trial *t = job->result.trials[i];
        attempt_kind kind = t->index == job->result.search.best ? ATTEMPT_CHOSEN
                            : t->within_budget                  ? ATTEMPT_KEPT
                                                                : ATTEMPT_REJECTED;
        TRY(history_add_attempt(&job->history,
                                &(attempt){describe_method(t), kind, t->metrics, t->bytes,
                                           t->remaining, goal == TN_GOAL_SPEED ? t->speedup : 0,
                                           t->drop + t->margin}));
    }
    return TN_OK;
}

static void warn_of_few_samples(const tn_job *job, const tn_compress_options *o) {
    bool is_cut = o->validation_was_seen && job->options.held_out < 0;
    uint64_t given = tn_loader_sample_count(job->validation) +
                     (is_cut ? tn_loader_sample_count(job->training) : 0);
    phrase way_out = phrase_format("That takes %s, or a larger --max-drop.",
                                   as_count_of(job->result.search.samples_needed, "sample").text);
    JOB_WARN(
        job,
        "%s cannot show that a model is within a budget of %g, so none was tried and the output is "
        "the original.\n  %s",
        as_count_of(given, is_cut ? "sample" : "validation sample").text, o->max_drop,
        o->max_drop > 0 ? way_out.text : "No number of them can; give a --max-drop above 0.");
}

static phrase advise(const tn_job_result *result, double max_drop) {
    if (result->search.ending == TN_COMPRESS_OUT_OF_TIME)
        return (phrase){"The time ran out; try a longer --time-limit."};
    for (size_t i = 1; i < result->trial_count; i++)
        if (!result->trials[i]->within_budget && result->trials[i]->drop <= max_drop)
            return (phrase){
                "Some were within it but for the margin, which more validation samples shrink."};
    return result->trial_count < 2 ? (phrase){"The search found nothing that it could remove."}
                                   : (phrase){"Try a larger --max-drop, or more --effort."};
}

static void warn(const tn_job *job, const tn_compress_options *o) {
    const tn_job_result *result = &job->result;
    if (result->search.samples_needed)
        warn_of_few_samples(job, o);
    else if (!result->search.best)
        JOB_WARN(job, "no %s model met the budget, so the output is the original.\n  %s",
                 o->goal == TN_GOAL_SPEED ? "faster" : "smaller", advise(result, o->max_drop).text);
    else if (result->search.ending == TN_COMPRESS_OUT_OF_TIME)
        JOB_NOTE(job, "the time limit cut the search short");
    if (job->scored_split == TN_SPLIT_TEST && result->fidelity->drop > o->max_drop + 1e-9)
        JOB_WARN(job,
                 "on the test split, which the search never saw, the drop is %s: beyond the "
                 "budget.\n  Give --val samples like those, which the model was not trained on.",
                 as_drop(result->fidelity).text);
}

static void put_trial(json_t *object, const tn_trial *t) {
    put_number(object, "channels", t->channels);
    put_number(object, "remaining", t->remaining);
    put_number(object, "bits", t->bits);
    put_bool(object, "integer", t->integer);
    put_count(object, "bytes", t->bytes);
    put_number(object, "speedup", t->speedup);
    put_count(object, "samples", t->metrics.samples);
    put_number(object, "accuracy", t->metrics.accuracy);
    put_number(object, "root_mean_squared_error", t->metrics.root_mean_squared_error);
    put_number(object, "drop", t->drop);
    put_number(object, "margin", t->margin);
    put_number(object, "inflation", t->inflation);
    put_bool(object, "within_budget", t->within_budget);
}

static void add_choice(tn_job *job) {
    const tn_job_result *result = &job->result;
    buffer_add_gap(&job->summary);
    if (!result->search.best) {
        SUMMARY_LINE(job, "Nothing met the budget: this is the original model.");
        return;
    }
    const tn_trial *t = result->trials[result->search.best];
    SUMMARY_LINE(job, "Chose trial %zu of %zu: %s.", t->index, result->trial_count - 1,
                 describe_method(t).text);
    SUMMARY_LINE(job, "On %s the drop is %.2f points, with a margin of %.2f for their noise.",
                 as_count_of(t->metrics.samples, "validation sample").text, t->drop, t->margin);
    if (t->inflation > 0)
        SUMMARY_LINE(
            job,
            "That leaves out %.2f points that the original owes to having been trained on them.",
            t->inflation);
}

static double cost_of(const tn_path_point *p, tn_goal goal) {
    return goal == TN_GOAL_SIZE ? (double)p->bytes : 1 / p->speedup;
}

/* The least larger budget that buys something. A trial is better evidence than the path. */
static bool find_outlook(tn_path_point *out, bool *is_measured, const tn_job *job,
                         const tn_compress_options *o) {
    const tn_job_result *result = &job->result;
    const tn_trial *best = result->trials[result->search.best];
    double to_beat =
        cost_of(&(tn_path_point){0, best->bytes, best->speedup}, o->goal) / WORTH_TELLING;
    double most = LARGER_BUDGET * o->max_drop;
    *out = (tn_path_point){INFINITY};
    for (size_t i = 1; i < result->trial_count; i++) {
        const tn_trial *t = result->trials[i];
        tn_path_point p = {t->drop + t->margin, t->bytes, t->speedup};
        if (!t->within_budget && p.drop < out->drop && cost_of(&p, o->goal) < to_beat)
            *out = p;
    }
    *is_measured = true;
    for (size_t i = 0; i < job->history.path_count && out->drop > most; i++) {
        const tn_path_point *p = &job->history.path[i];
        if (p->drop > o->max_drop && p->drop < out->drop && cost_of(p, o->goal) < to_beat) {
            *out = *p;
            *is_measured = false;
        }
    }
    return isfinite(out->drop);
}

static void put_point(json_t *object, const tn_path_point *p, tn_goal goal) {
    put_number(object, "drop", p->drop);
    if (goal == TN_GOAL_SIZE)
        put_count(object, "bytes", p->bytes);
    else
        put_number(object, "speedup", p->speedup);
}

static void add_outlook(tn_job *job, json_t *result, const tn_compress_options *o) {
    json_t *path = put_array(result, "path");
    for (size_t i = 0; i < job->history.path_count; i++)
        put_point(append_object(path), &job->history.path[i], o->goal);
    tn_path_point next;
    bool is_measured;
    if (!job->result.trial_count || !find_outlook(&next, &is_measured, job, o)) {
        put_number(result, "larger_budget", NAN);
        return;
    }
    put_point(put_object(result, "larger_budget"), &next, o->goal);
    SUMMARY_LINE(job, "A budget of %g would buy %s, going by %s.", ceil(10 * next.drop) / 10,
                 o->goal == TN_GOAL_SIZE
                     ? phrase_format("a file of about %s", as_bytes(next.bytes).text).text
                     : phrase_format("about %s the speed", as_factor(next.speedup).text).text,
                 is_measured ? "a trial" : "the estimated path");
}

tn_status summarize_search(tn_job *job, const tn_compress_options *options) {
    const tn_compress_result *search = &job->result.search;
    TRY(remember_trials(job, options->goal));
    bool is_cancelled = search->ending == TN_COMPRESS_CANCELLED;
    if (!is_cancelled)
        warn(job, options);
    json_t *result = is_cancelled ? json_object() : summary_begin(job);
    add_choice(job);
    add_outlook(job, result, options);
    job->history.max_drop = options->max_drop;
    put_bool(result, "packed", search->packed);
    put_text(result, "goal", options->goal == TN_GOAL_SPEED ? "speed" : "size");
    put_number(result, "max_drop", options->max_drop);
    put_bool(result, "budget_met", search->best > 0);
    put_bool(result, "out_of_time", search->ending == TN_COMPRESS_OUT_OF_TIME);
    put_number(result, "samples_needed", NAN);
    if (search->samples_needed)
        put_count(result, "samples_needed", search->samples_needed);
    put_count(result, "best", search->best);
    json_t *trials = put_array(result, "trials");
    for (size_t i = 0; i < job->result.trial_count; i++)
        put_trial(append_object(trials), job->result.trials[i]);
    summary_end(job, result);
    return TN_OK;
}
