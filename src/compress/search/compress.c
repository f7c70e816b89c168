/* tn_compress(): measures the model, solves it for candidates that lie on one path, finds the
 * budget on that path, and trains where the work left allows. */
#include <thinnet/compress.h>

#include <math.h>

#include <thinnet/quantize.h>

#include "base/options.h"
#include "compress/search/bisection.h"
#include "compress/search/integers.h"
#include "compress/search/resume.h"
#include "compress/search/stages.h"
#include "model/quantizers.h"

enum {
    FEWEST_TRIES = 3,
    MOST_TRIES = 8,
    MOST_SQUEEZES = 3,
    MOST_STAGES = 24
};
static const double SQUEEZING_SHARE = 0.04; /* Of the planned work. */
/* No file from `quantize` is smaller than this share of the float one. */
static const double LEAST_INT8_SHARE = 0.24;

static const tn_compress_options DEFAULTS = {.size = sizeof DEFAULTS, .max_drop = 1, .effort = 1};

void tn_compress_options_init(tn_compress_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static tn_status check_options(const tn_compress_options *o) {
    if ((unsigned)o->goal > TN_GOAL_SPEED)
        return FAIL(TN_ERROR_ARGUMENT, "unknown goal %d", o->goal);
    if ((unsigned)o->loss >= TN_LOSS_CUSTOM)
        return FAIL(TN_ERROR_ARGUMENT, "the search takes only the built-in losses");
    TRY(metric_check(o->metric, o->metric_function));
    if (!(o->max_drop >= 0 && isfinite(o->max_drop)))
        return FAIL(TN_ERROR_ARGUMENT, "the budget %g must be 0 or more", o->max_drop);
    if (!(o->effort > 0 && o->effort <= 1e6))
        return FAIL(TN_ERROR_ARGUMENT, "the effort %g must be above 0, and a million at most",
                    o->effort);
    if (!(o->time_limit >= 0))
        return FAIL(TN_ERROR_ARGUMENT, "the time limit %g must be 0 or more", o->time_limit);
    if (o->resume && !o->checkpoint)
        return FAIL(TN_ERROR_ARGUMENT, "there is no `checkpoint` to resume from");
    return TN_OK;
}

/* The model that the phase starts from, and its menu once that is needed. */
typedef struct start {
    tn_model *model;
    menu menu;
} start;

static void start_release(start *from) {
    menu_close(&from->menu);
    tn_model_free(from->model);
    *from = (start){0};
}

/* Batch norm is folded, unless the model is to train. */
static tn_status start_open(start *from, search *s) {
    if (from->menu.model)
        return TN_OK;
    start_release(from);
    TRY(tn_model_clone(&from->model, s->base ? s->base : s->original));
    model_remove_quantizers(from->model);
    TRY(model_graph_changed(from->model));
    TRY(s->now.phase == PHASE_TRAINING ? TN_OK : tn_model_fold_batch_norm(from->model));
    return menu_open(&from->menu, s, from->model, WITH_CHANNELS);
}

/* Whether another try, as costly as those so far, fits into `work` for the phase. */
static bool affords_try(const search *s, double work) {
    double spent = s->now.spent - s->now.began_at;
    return spent + spent / (s->now.tries + 1) <= work;
}

static tn_status solve(search *s, start *from) {
    double work = (1 - stages_share(s)) * (s->planned - s->now.began_at);
    bool must_go_on = s->now.tries < FEWEST_TRIES || (!s->now.held.cost && !s->result.best);
    TRY(start_open(from, s));
    tn_status status = s->now.tries < MOST_TRIES && (must_go_on || affords_try(s, work))
                           ? bisection_step(s, &from->menu)
                           : TN_END;
    bisection_trace_path(s, &from->menu);
    return status;
}

static tn_status train(search *s, start *from) {
    if (s->now.tries >= MOST_STAGES)
        return TN_END;
    TRY(s->now.tries ? TN_OK : stages_plan(s, s->best ? s->best : s->original));
    if (search_work_left(s) < s->now.stage_work / 3)
        return TN_END;
    TRY(start_open(from, s));
    return stage_take(s, &from->menu);
}

static tn_status squeeze(search *s, start *from) {
    if (!s->base || s->now.tries >= MOST_SQUEEZES ||
        (s->now.tries && !affords_try(s, SQUEEZING_SHARE * s->planned)))
        return TN_END;
    TRY(start_open(from, s));
    return bisection_step(s, &from->menu);
}

/* Makes the next trials of the phase, or gives TN_END. */
static tn_status take_step(search *s, start *from) {
    bool is_for_speed = s->options.goal == TN_GOAL_SPEED;
    bool is_large = s->now.best_cost > LEAST_INT8_SHARE * (double)s->trials[0].bytes;
    switch (s->now.phase) {
    case PHASE_INTEGERS: return is_for_speed && !s->now.tries ? try_quantizing(s) : TN_END;
    case PHASE_SOLVING: return solve(s, from);
    case PHASE_TRAINING: return train(s, from);
    case PHASE_SQUEEZING: return squeeze(s, from);
    default: return !is_for_speed && is_large && !s->now.tries ? try_quantizing(s) : TN_END;
    }
}

static void begin_next_phase(course *now) {
    now->phase++;
    now->tries = 0;
    now->began_at = now->spent;
    now->held = now->missed = (checked_point){0};
}

static tn_status follow_course(search *s, start *from) {
    while (s->now.phase != PHASE_DONE) {
        tn_status status = take_step(s, from);
        TRY(status == TN_END ? TN_OK : status);
        s->now.tries++;
        if (status == TN_END) {
            begin_next_phase(&s->now);
            start_release(from);
        }
        search_settle(s);
        TRY(trials_announce(s));
    }
    return TN_OK;
}

static tn_status run(search *s) {
    tn_trial first;
    TRY(trial_score_original(&first, s));
    TRY(trial_submit(&(verdict){0}, s, &first, s->original));
    s->settled = s->now;
    TRY(s->options.resume && !s->result.samples_needed ? search_resume(s) : TN_OK);
    TRY(trials_announce(s));
    if (s->original_work.survivors == 0 || s->result.samples_needed)
        return TN_OK;
    start from = {0};
    tn_status status = follow_course(s, &from);
    start_release(&from);
    return status;
}

/* A copy can fail in ways that the original does not, and that must not cost the trials so far. */
static tn_status conclude(search *s, tn_status status) {
    if (status == TN_CANCELLED && s->result.ending == TN_COMPRESS_FINISHED)
        s->result.ending = TN_COMPRESS_CANCELLED; /* By the context's poll. */
    if (status != TN_OK && status != TN_CANCELLED && (!s->best || s->callback_failed))
        return status;
    if (status != TN_OK && status != TN_CANCELLED)
        context_log(s->original->context, TN_LOG_WARNING, "the search ends early: %s",
                    tn_last_error());
    if (s->result.ending == TN_COMPRESS_CANCELLED)
        search_keep_checkpoint(s);
    status = trials_announce(s);
    return status == TN_CANCELLED ? TN_OK : status;
}

tn_status tn_compress(tn_model **out, const tn_model *model, tn_loader *training,
                      tn_loader *validation, const tn_compress_options *options,
                      tn_compress_result *result) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(training);
    REQUIRE_ARGUMENT(validation);
    tn_compress_options chosen = DEFAULTS;
    TRY(options_read(&chosen, sizeof chosen, options, "tn_compress_options"));
    TRY(check_options(&chosen));
    if (training == validation)
        return FAIL(TN_ERROR_ARGUMENT, "training and validation need a loader each");

    search s;
    tn_status status = search_init(&s, model, training, validation, &chosen);
    if (status == TN_OK)
        status = conclude(&s, run(&s));
    if (status == TN_OK)
        status = tn_model_clone(out, s.best ? s.best : model);
    s.result.steps = s.now.steps;
    if (result)
        *result = s.result;
    search_release(&s);
    return status;
}
