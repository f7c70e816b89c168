#include "compress/search/finish.h"

#include <math.h>

#include <thinnet/quantize.h>

#include "compress/search/distiller.h"
#include "compress/search/precision.h"

/* Rounding may add this share to a model's distance from the teacher. Beyond it, a bit less costs
 * more than pruning the same bytes would. */
static const double ROUNDING_SHARE = 0.12;
/* Each tighter rung allows the error of about one bit less. */
static const double RUNG = 4;
static const double FEWEST_BITS = 2, MOST_BITS = 8;
/* The cost model is not more exact than this, and float is the safer bet. */
static const double LEAST_INT8_GAIN = 1.25;
static const double PROBING_SHARE = 0.01, INT8_SHARE = 0.05; /* Of the planned work. */
static const double LEAST_INT8_STEPS = 8, MOST_INT8_STEPS = 1000, INT8_RATE = 0.05;
enum {
    BISECTIONS = 4,
    TIGHTER_RUNGS = 2,
    LEAST_PROBES = 1,
    MOST_PROBES = 24,
    CALIBRATION_BATCHES = 8
};

static tn_status try_model(trial_score *out, search *s, tn_model *model) {
    TRY(trial_evaluate(out, s, model));
    return trial_submit(out, s, model);
}

static tn_status prepare_rounding(precision *p, search *s, const tn_model *model) {
    cost price;
    *p = (precision){0};
    TRY(cost_of(&price, model, s->shapes));
    double probes = PROBING_SHARE * s->planned / (price.backward * (double)s->batch + price.update);
    return precision_init(p, s, model, (int64_t)fmin(fmax(probes, LEAST_PROBES), MOST_PROBES));
}

static tn_status try_rounding(trial_score *out, search *s, const precision *p, int64_t steps,
                              double rate) {
    tn_model *rounded = NULL;
    tn_status status = precision_apply(&rounded, p);
    if (status == TN_OK)
        status = distill(s, rounded, steps, rate);
    if (status == TN_OK)
        status = try_model(out, s, rounded);
    tn_model_free(rounded);
    return status;
}

/* Bisects the mean bits, and falls back on the most. */
static tn_status bisect_bits(search *s, precision *p) {
    double failed = FEWEST_BITS, passed = MOST_BITS;
    trial_score v = {0};
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (failed + passed) / 2;
        if (precision_choose(p, INFINITY, middle))
            TRY(try_rounding(&v, s, p, 0, 0));
        *(v.trial.within_budget ? &passed : &failed) = middle;
    }
    bool none_passed = passed == MOST_BITS;
    return none_passed && precision_choose(p, 0, 0) ? try_rounding(&v, s, p, 0, 0) : TN_OK;
}

/* Trains it briefly if calibration alone does not hold the budget. */
static tn_status try_calibrated(search *s, tn_model *model, const cost *price) {
    trial_score v;
    TRY(try_model(&v, s, model));
    double step = (price->backward + s->original_cost.forward) * (double)s->batch + price->update;
    double steps = fmin(fmin(INT8_SHARE * s->planned, search_work_left(s)) / step, MOST_INT8_STEPS);
    if (v.trial.within_budget || steps < LEAST_INT8_STEPS || s->lacks_classes)
        return TN_OK;
    TRY(distill(s, model, (int64_t)steps, INT8_RATE));
    return try_model(&v, s, model);
}

static tn_status try_int8(search *s, const tn_model *model) {
    cost price;
    TRY(cost_of(&price, model, s->shapes));
    if (price.is_integer || price.in_float < LEAST_INT8_GAIN * price.in_int8)
        return TN_OK;
    tn_calibration_options calibration;
    tn_calibration_options_init(&calibration, sizeof calibration);
    calibration.samples = CALIBRATION_BATCHES * s->batch;
    tn_quantize_options options;
    tn_quantize_options_init(&options, sizeof options);
    options.calibration = &calibration;
    TRY(search_spend_ahead(s, 2 * price.forward * (double)calibration.samples));
    tn_model *integer;
    TRY(tn_model_clone(&integer, model));
    tn_status status = tn_model_quantize(integer, s->training, &options);
    if (status == TN_OK)
        status = try_calibrated(s, integer, &price);
    tn_model_free(integer);
    return status;
}

/* Folded, as not every runtime does that for every exporter's batch norm. */
static tn_status finish_for_speed(trial_score *out, search *s, const tn_model *model) {
    tn_model *folded;
    TRY(tn_model_clone(&folded, model));
    tn_status status = tn_model_fold_batch_norm(folded);
    if (status == TN_OK)
        status = try_model(out, s, folded);
    if (status == TN_OK && out->trial.within_budget)
        status = try_int8(s, folded);
    tn_model_free(folded);
    return status;
}

tn_status finish_untrained(search *s) {
    if (s->options.goal == TN_GOAL_SPEED)
        return try_int8(s, s->original);
    precision p;
    tn_status status = prepare_rounding(&p, s, s->original);
    if (status == TN_OK)
        status = bisect_bits(s, &p);
    precision_release(&p);
    return status;
}

tn_status finish_trained(trial_score *out, search *s, tn_model *model, int64_t steps, double rate) {
    if (s->options.goal == TN_GOAL_SPEED)
        return finish_for_speed(out, s, model);
    TRY(trial_evaluate(out, s, model));
    if (out->slack < -out->trial.margin) /* Rounding will not save it. */
        return trial_submit(out, s, model);
    precision p;
    tn_status status = prepare_rounding(&p, s, model);
    if (status == TN_OK) {
        precision_choose(&p, ROUNDING_SHARE * out->distance, 0);
        status = try_rounding(out, s, &p, steps, rate);
    }
    precision_release(&p);
    return status;
}

tn_status finish_tighter(search *s, tn_model *model, int64_t steps, double rate) {
    trial_score v;
    TRY(trial_evaluate(&v, s, model));
    precision p;
    tn_status status = prepare_rounding(&p, s, model);
    double allowance = ROUNDING_SHARE * v.distance;
    precision_choose(&p, allowance, 0);
    for (int rung = 0; rung < TIGHTER_RUNGS && status == TN_OK && v.trial.within_budget; rung++) {
        allowance *= RUNG;
        if (precision_choose(&p, allowance, 0))
            status = try_rounding(&v, s, &p, steps / TIGHTER_RUNGS, rate);
    }
    precision_release(&p);
    return status;
}
