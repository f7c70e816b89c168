#include "train/optimizer.h"

#include <float.h>
#include <math.h>

#include "backend/codebook.h"
#include "base/callback.h"
#include "base/checked.h"
#include "base/options.h"
#include "train/rate.h"

static const double ADAMW_DECAY = 0.01, SGD_RATE = 0.01;
/* Without a mean of the gradients to cancel their noise, a step is about three times Adam's. */
static const double RMSPROP_SHARE = 0.3;

enum {
    MOST_STATE_SLOTS = 64
};

static const tn_optimizer_options DEFAULTS = {.size = sizeof DEFAULTS,
                                              .weight_decay = -1,
                                              .beta1 = 0.9,
                                              .beta2 = 0.999,
                                              .alpha = 0.99,
                                              .epsilon = 1e-8,
                                              .warmup_steps = -1,
                                              .decay_factor = 0.1};
static const tn_custom_optimizer CUSTOM_DEFAULTS = {.size = sizeof CUSTOM_DEFAULTS};

void tn_optimizer_options_init(tn_optimizer_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

void tn_custom_optimizer_init(tn_custom_optimizer *table, size_t size) {
    options_write_defaults(table, size, &CUSTOM_DEFAULTS, sizeof CUSTOM_DEFAULTS);
}

static tn_status check_numbers(const tn_optimizer_options *o) {
    const struct {
        const char *name;
        double value, least, above;
    } ranges[] = {{"the learning rate", o->learning_rate, 0, FLT_MAX},
                  {"the momentum", o->momentum, 0, 1},
                  {"the weight decay", o->weight_decay, 0, FLT_MAX},
                  {"beta1", o->beta1, 0, 1},
                  {"beta2", o->beta2, 0, 1},
                  {"alpha", o->alpha, 0, 1},
                  {"epsilon", o->epsilon, 1e-30, FLT_MAX},
                  {"the norm to clip at", o->clip_norm, 0, FLT_MAX},
                  {"the rate's decay factor", o->decay_factor, 0, FLT_MAX},
                  {"the rate's decay period", (double)o->decay_steps, 0, FLT_MAX}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value < ranges[i].above))
            return FAIL(TN_ERROR_ARGUMENT, "%s is %g, but must be at least %g and %s",
                        ranges[i].name, ranges[i].value, ranges[i].least,
                        ranges[i].above == 1 ? "below 1" : "finite");
    return TN_OK;
}

static tn_status check_choices(const optimizer *o) {
    const tn_optimizer_options *options = &o->options;
    if ((unsigned)options->kind > TN_OPTIMIZER_CUSTOM ||
        (unsigned)options->schedule > TN_RATE_CUSTOM)
        return FAIL(TN_ERROR_ARGUMENT, "unknown optimizer %d or rate schedule %d", options->kind,
                    options->schedule);
    if ((options->schedule == TN_RATE_CUSTOM) != (options->schedule_function != NULL))
        return FAIL(TN_ERROR_ARGUMENT,
                    "a custom rate schedule needs `schedule_function`, and no other takes one");
    if (options->nesterov && (options->kind != TN_OPTIMIZER_SGD || options->momentum == 0))
        return FAIL(TN_ERROR_ARGUMENT, "Nesterov's method needs SGD with a momentum above 0");
    if (options->kind == TN_OPTIMIZER_CUSTOM && !o->custom.update)
        return FAIL(TN_ERROR_ARGUMENT,
                    "a custom optimizer needs a table with an `update` function");
    if (o->custom.state_slots < 0 || o->custom.state_slots > MOST_STATE_SLOTS)
        return FAIL(TN_ERROR_ARGUMENT, "a custom optimizer has from 0 to %d state slots, not %d",
                    MOST_STATE_SLOTS, o->custom.state_slots);
    return TN_OK;
}

static int count_state_slots(const optimizer *o) {
    switch (o->options.kind) {
    case TN_OPTIMIZER_SGD: return o->options.momentum != 0;
    case TN_OPTIMIZER_RMSPROP: return 1 + (o->options.momentum != 0);
    case TN_OPTIMIZER_CUSTOM: return o->custom.state_slots;
    default: return 2;
    }
}

tn_status optimizer_init(optimizer *out, const tn_optimizer_options *options) {
    optimizer o = {.options = DEFAULTS, .custom = CUSTOM_DEFAULTS};
    TRY(options_read(&o.options, sizeof o.options, options, "tn_optimizer_options"));
    TRY(options_read(&o.custom, sizeof o.custom, o.options.custom, "tn_custom_optimizer"));
    if (o.options.custom)
        o.options.kind = TN_OPTIMIZER_CUSTOM;
    o.options.custom = NULL;
    if (o.options.weight_decay < 0)
        o.options.weight_decay = o.options.kind == TN_OPTIMIZER_ADAMW ? ADAMW_DECAY : 0;
    if (o.options.schedule == TN_RATE_AUTO && o.options.schedule_function)
        o.options.schedule = TN_RATE_CUSTOM;
    TRY(check_numbers(&o.options));
    TRY(check_choices(&o));
    o.state_slots = count_state_slots(&o);
    *out = o;
    return TN_OK;
}

/* The small term is PyTorch's. */
double clipping_factor(double norm, double max_norm) {
    return fmin(max_norm / (norm + 1e-6), 1);
}

/* How one variable is to move. */
typedef struct pace {
    double rate, gradient_scale;
} pace;

static pace automatic_pace(const tn_optimizer_options *options, const variable *v, double relative,
                           double clip) {
    double reach = rate_automatic(v, relative);
    if (options->kind == TN_OPTIMIZER_RMSPROP)
        return (pace){reach * RMSPROP_SHARE * (1 - options->momentum), clip};
    if (options->kind != TN_OPTIMIZER_SGD)
        return (pace){reach, clip};
    /* SGD's step grows with the gradient, so it is capped for each tensor, as in LARC. */
    double typical = sqrt(v->gradient.squares / (double)MAX(v->parameter->info.survivors, 1));
    double most = reach * fmin(2 * (1 - options->momentum), 1);
    return (pace){SGD_RATE, SGD_RATE * clip * typical > most ? most / (SGD_RATE * typical) : clip};
}

static update_job make_job(const tn_optimizer_options *options, variable *v, pace how) {
    parameter *p = v->parameter;
    bool decoupled = options->kind == TN_OPTIMIZER_ADAMW;
    update_job job = {.rule = options->kind == TN_OPTIMIZER_SGD ? UPDATE_SGD : UPDATE_RMSPROP,
                      .count = p->info.survivors,
                      .gradient = p->gradient,
                      .state = p->state,
                      .sums = &v->values,
                      .gradient_scale = (float)how.gradient_scale,
                      .l1 = p->info.l1,
                      .decay = (float)(2 * p->info.l2 + (decoupled ? 0 : options->weight_decay)),
                      .rate = (float)how.rate,
                      .momentum = (float)options->momentum,
                      .nesterov = options->nesterov,
                      .square_gain = (float)(1 - options->alpha),
                      .epsilon = (float)options->epsilon};
    if (options->kind == TN_OPTIMIZER_ADAM || decoupled) {
        double t = (double)v->updates + 1;
        job.rule = UPDATE_ADAM;
        job.rate = (float)(how.rate / (1 - pow(options->beta1, t)));
        job.keep = decoupled ? (float)(1 - how.rate * options->weight_decay) : 1;
        job.mean_gain = (float)(1 - options->beta1);
        job.square_gain = (float)(1 - options->beta2);
        job.root_scale = (float)(1 / sqrt(1 - pow(options->beta2, t)));
    }
    return job;
}

static tn_status run_custom(const tn_custom_optimizer *custom, variables *all, const variable *v,
                            const update_job *job, double rate) {
    tn_update update = {.parameter = &v->parameter->info,
                        .count = job->count,
                        .values = job->values,
                        .gradient = job->gradient,
                        .state = job->state,
                        .step = v->updates,
                        .rate = rate};
    if (job->gradient_scale != 1 || job->l1 != 0 || job->decay != 0) {
        TRY(variables_reserve_spare(all, job->count));
        for (size_t i = 0; i < job->count; i++) {
            float w = job->values[i], sign = (float)((w > 0) - (w < 0));
            all->spare[i] =
                job->gradient_scale * job->gradient[i] + job->decay * w + job->l1 * sign;
        }
        update.gradient = all->spare;
    }
    tn_status status =
        !v->updates && custom->start ? custom->start(&update, custom->payload) : TN_OK;
    if (status == TN_OK)
        status = custom->update(&update, custom->payload);
    return callback_result(status, "the custom optimizer");
}

static tn_status submit(const optimizer *o, variables *all, const variable *v,
                        const update_job *job, double rate) {
    if (o->options.kind == TN_OPTIMIZER_CUSTOM)
        return run_custom(&o->custom, all, v, job, rate);
    all->jobs[all->job_count++] = *job;
    return TN_OK;
}

/* The latent values take the gradient as it is, and each centroid the mean of its members'. */
static tn_status submit_clustered(const optimizer *o, variables *all, variable *v, update_job job,
                                  double rate) {
    const codebook *book = v->parameter->codebook;
    TRY(codebook_gather_gradient(v->parameter, o->state_slots));
    job.sums = &v->unread[0];
    job.values = book->latent;
    TRY(submit(o, all, v, &job, rate));
    job.sums = &v->unread[1];
    job.count = book->count;
    job.values = book->centroids;
    job.gradient = book->gradient;
    job.state = book->state;
    return submit(o, all, v, &job, rate);
}

static tn_status submit_variable(const optimizer *o, variables *all, variable *v, pace how) {
    parameter *p = v->parameter;
    update_job job = make_job(&o->options, v, how);
    if (p->info.clusters)
        return submit_clustered(o, all, v, job, how.rate);
    job.values = parameter_edit(p);
    if (o->options.kind != TN_OPTIMIZER_CUSTOM)
        v->measured_version = p->version;
    tn_status status = submit(o, all, v, &job, how.rate);
    if (o->options.kind == TN_OPTIMIZER_CUSTOM)
        parameter_edit(p); /* The callback may have run the model before it wrote the values. */
    return status;
}

tn_status optimizer_apply(const optimizer *o, variables *all, double factor, double gradient_norm,
                          double *mean_rate) {
    const tn_optimizer_options *options = &o->options;
    double clip = options->clip_norm > 0 ? clipping_factor(gradient_norm, options->clip_norm) : 1;
    double relative = rate_relative(all), rates = 0, moved = 0;
    bool automatic = options->learning_rate == 0;
    if (automatic)
        rate_survey(all);
    tn_status status = TN_OK;
    FOR_EACH_VARIABLE (v, all) {
        if (!variable_moves(v))
            continue;
        pace how = automatic ? automatic_pace(options, v, relative, clip)
                             : (pace){options->learning_rate, clip};
        how.rate *= factor;
        status = submit_variable(o, all, v, how);
        if (status != TN_OK)
            break;
        v->updates++;
        rates += how.rate;
        moved++;
    }
    variables_run_jobs(all);
    FOR_EACH_VARIABLE (v, all)
        if (variable_moves(v) && v->parameter->info.clusters)
            codebook_project(v->parameter);
    *mean_rate = automatic ? rates / fmax(moved, 1) : options->learning_rate * factor;
    return status;
}
