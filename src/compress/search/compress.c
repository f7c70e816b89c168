/* tn_compress(): checks its options, scores the original, and runs the search. */
#include <thinnet/compress.h>

#include <math.h>

#include "base/options.h"
#include "compress/search/descent.h"
#include "compress/search/finish.h"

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
    return TN_OK;
}

static tn_status run(search *s) {
    trial_score start;
    TRY(trial_evaluate_original(&start, s));
    if (!isfinite(start.distance))
        return FAIL(TN_ERROR_NUMERIC,
                    "%s gives a NaN or an infinity: check the data and its preprocessing",
                    s->original->label);
    TRY(trial_submit(&start, s, s->original));
    if (s->original_cost.survivors == 0 || s->result.samples_needed)
        return TN_OK;
    TRY(finish_untrained(s));
    return s->lacks_classes ? TN_OK : descend(s);
}

/* A copy can fail in ways that the original does not, and that must not cost the trials so far. */
static tn_status conclude(search *s, tn_status status) {
    if (status == TN_CANCELLED && s->result.ending == TN_COMPRESS_FINISHED)
        s->result.ending = TN_COMPRESS_CANCELLED; /* By the context's poll. */
    if (status == TN_CANCELLED)
        return TN_OK;
    if (status == TN_OK || !s->best || s->callback_failed)
        return status;
    context_log(s->original->context, TN_LOG_WARNING, "the search ends early: %s", tn_last_error());
    return TN_OK;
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
    if (result)
        *result = s.result;
    search_release(&s);
    return status;
}
