#include "constrain/schedule.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/options.h"

static const tn_prune_options DEFAULTS = {.size = sizeof DEFAULTS,
                                          .sparsity = 0.5,
                                          .scope = TN_PRUNE_SCOPE_AUTO,
                                          .begin_step = -1,
                                          .end_step = -1,
                                          .power = 3,
                                          .block_outputs = 1,
                                          .block_inputs = 4,
                                          .n = 2,
                                          .m = 4,
                                          .channel_multiple = 8};

/* The rest of the run recovers accuracy, at the speed of the final masks. */
static const double PRUNING_SHARE_OF_RUN = 0.6;

/* Each change of masks costs a new plan, and the weights need some steps between two. */
enum {
    FEWEST_CHANGES = 4,
    MOST_CHANGES = 24,
    STEPS_PER_CHANGE = 8
};

void tn_prune_options_init(tn_prune_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

tn_status prune_options_read(tn_prune_options *full, const tn_prune_options *given) {
    *full = DEFAULTS;
    return options_read(full, sizeof *full, given, "tn_prune_options");
}

static bool is_constant(const tn_prune_options *options) {
    return options->schedule == TN_PRUNE_CONSTANT && !options->schedule_function;
}

tn_status schedule_check(const tn_prune_options *options) {
    if (!(options->sparsity >= 0 && options->sparsity < 1))
        return FAIL(TN_ERROR_ARGUMENT,
                    "sparsity %g must be at least 0 and below 1: it is the share of weights to "
                    "remove, such as 0.9",
                    options->sparsity);
    if (!(options->initial_sparsity >= 0 && options->initial_sparsity <= options->sparsity))
        return FAIL(TN_ERROR_ARGUMENT,
                    "the initial sparsity %g must be between 0 and the final sparsity %g",
                    options->initial_sparsity, options->sparsity);
    if ((unsigned)options->schedule > TN_PRUNE_CUSTOM ||
        (unsigned)options->scope > TN_PRUNE_SCOPE_AUTO)
        return FAIL(TN_ERROR_ARGUMENT, "unknown pruning schedule %d or scope %d", options->schedule,
                    options->scope);
    if (options->schedule == TN_PRUNE_CUSTOM && !options->schedule_function)
        return FAIL(TN_ERROR_ARGUMENT, "a custom pruning schedule needs `schedule_function`");
    if (!(options->power > 0 && isfinite(options->power)))
        return FAIL(TN_ERROR_ARGUMENT, "the pruning power %g must be above 0", options->power);
    if (options->frequency < 0)
        return FAIL(TN_ERROR_ARGUMENT, "the pruning frequency %" PRId64 " is negative",
                    options->frequency);
    if (options->end_step >= 0 && options->end_step < options->begin_step)
        return FAIL(TN_ERROR_ARGUMENT,
                    "pruning would end at step %" PRId64 ", before it begins at step %" PRId64,
                    options->end_step, options->begin_step);
    return TN_OK;
}

bool schedule_needs_length(const tn_prune_options *options) {
    return options->end_step < 0 && !is_constant(options);
}

static int64_t fitted_frequency(int64_t span) {
    int64_t changes = MIN(MAX(span / STEPS_PER_CHANGE, FEWEST_CHANGES), MOST_CHANGES);
    return MAX(divide_up(span, changes), 1);
}

tn_status schedule_fit(sparsity_schedule *out, const tn_prune_options *options, int64_t now,
                       int64_t run_end, double reached) {
    sparsity_schedule s = {.initial = options->initial_sparsity,
                           .final = options->sparsity,
                           .power = options->power,
                           .begin = options->begin_step < 0 ? now : options->begin_step,
                           .end = options->end_step};
    if (is_constant(options)) {
        s.end = s.begin;
    } else if (s.end < 0) {
        int64_t from = MAX(s.begin, now);
        s.end = from + (int64_t)(PRUNING_SHARE_OF_RUN * (double)MAX(run_end - from, 0));
        s.initial = fmax(s.initial, fmin(reached, s.final));
    }
    s.begin = MIN(s.begin, s.end);
    s.frequency = options->frequency ? options->frequency : fitted_frequency(s.end - s.begin);
    if (run_end >= 0 && s.end > MAX(run_end, now))
        return FAIL(TN_ERROR_ARGUMENT,
                    "the pruning schedule reaches sparsity %g at step %" PRId64
                    ", but the run ends at step %" PRId64
                    ": train for longer, or %s pruning sooner",
                    s.final, s.end, run_end, s.begin > run_end ? "begin" : "end");
    *out = s;
    return TN_OK;
}

int64_t schedule_last_step(const sparsity_schedule *schedule, int64_t step) {
    if (step >= schedule->end)
        return schedule->end;
    return step < schedule->begin ? -1 : step - (step - schedule->begin) % schedule->frequency;
}

double schedule_polynomial(const sparsity_schedule *schedule, int64_t step) {
    if (step >= schedule->end)
        return schedule->final;
    if (step <= schedule->begin)
        return schedule->initial;
    double left = (double)(schedule->end - step) / (double)(schedule->end - schedule->begin);
    return schedule->final + (schedule->initial - schedule->final) * pow(left, schedule->power);
}
