#include "compress/search/trial.h"

#include <math.h>

#include "base/checked.h"
#include "base/error.h"
#include "metrics/losses.h"

/* The most that is allowed for the original's overfitting, as a share of its errors. An original
 * that has memorized the samples makes no errors on them, and so gets no allowance. */
static const double MOST_INFLATION = 0.25;
/* Only a model with at most this many weights for each training sample is evidence of overfitting.
 * A larger one might overfit more than the original does. */
static const double MOST_WEIGHTS_PER_SAMPLE = 4;
/* A margin that takes more of the budget than this leaves too little to spend. */
static const double MARGIN_SHARE = 0.5;
enum {
    /* Fewer say too little of how the samples differ, whatever the metric. */
    FEWEST_SAMPLES = 30
};

typedef struct pass {
    search *search;
    cost price;
    bool is_original;
    double distance, samples;
} pass;

/* Whether time ran out while the original itself was being scored. That scoring still completes, on
 * the samples seen so far, because every search reports the original as its first trial. */
static bool is_late_for_original(const search *s, tn_status status) {
    return status == TN_CANCELLED && s->result.ending == TN_COMPRESS_OUT_OF_TIME &&
           !s->result.trials;
}

static tn_status account_for_batch(const answers *a, bool ran, void *payload) {
    pass *p = payload;
    search *s = p->search;
    double samples = (double)a->samples;
    for (size_t i = 0; i < s->taught_count; i++) {
        double distance;
        TRY(output_distance(s->taught[i], a, &distance));
        p->distance += samples * distance;
    }
    p->samples += samples;
    double each = (p->is_original ? 0 : p->price.forward) + (ran ? s->original_cost.forward : 0);
    tn_status status = search_spend(s, each * samples, NULL);
    return is_late_for_original(s, status) ? TN_END : status;
}

tn_status search_compare(comparison *out, double *distance, search *s, baseline *reference,
                         tn_model *model) {
    *out = (comparison){0};
    pass p = {s, .is_original = model == reference->original};
    TRY(cost_of(&p.price, model, s->shapes));
    tn_status status = search_spend(s, p.price.compile, NULL);
    TRY(is_late_for_original(s, status) ? TN_OK : status);
    TRY(baseline_compare(out, reference, model, SEARCH_CONFIDENCE, account_for_batch, &p));
    *distance = p.distance / p.samples;
    return TN_OK;
}

/* Corrects for data leakage. Validation samples that were cut from the training data have been seen
 * by the original, which scores too well on them, so every drop looks too large.
 *
 * The size of that inflation comes from a smaller model that was retrained without those samples.
 * It is its drop on them, less its drop on the training samples, which both models have seen, less
 * one standard error. That is the smaller model's generalization gap, and the original, being
 * larger, is assumed to have at least as large a one. */
static tn_status measure_inflation(search *s, tn_model *model, const cost *price,
                                   const tn_fidelity *held_out) {
    double most = MOST_INFLATION * 100 * (1 - held_out->before);
    bool is_evidence =
        price->survivors < s->original_cost.survivors && s->result.steps > 0 &&
        price->survivors <= MOST_WEIGHTS_PER_SAMPLE * (double)tn_loader_sample_count(s->training);
    if (!s->options.validation_was_seen || !held_out->labelled ||
        held_out->metric != TN_METRIC_ACCURACY || !is_evidence ||
        fmin(held_out->drop, most) <= s->inflation)
        return TN_OK;
    comparison trained;
    double distance;
    s->trained_on.samples = 2 * s->held_out.samples;
    tn_status status = search_compare(&trained, &distance, s, &s->trained_on, model);
    if (status == TN_OK) {
        const tn_fidelity *seen = &trained.of_output[0].shown;
        double noise = hypot(held_out->margin, seen->margin) / SEARCH_CONFIDENCE.z;
        s->inflation = fmax(s->inflation, fmin(held_out->drop - fabs(seen->drop) - noise, most));
    }
    comparison_release(&trained);
    return status;
}

/* The trial reports the output that comes nearest to the budget. */
static void decide(trial_score *v, const search *s, const comparison *held_out) {
    tn_trial *t = &v->trial;
    double worst = -INFINITY;
    for (size_t i = 0; i < s->outputs.count; i++) {
        const tn_fidelity *found = &held_out->of_output[i].shown;
        double inflation = i == 0 && !found->not_finite ? s->inflation : 0;
        if (!found->output || found->drop - inflation + found->margin <= worst)
            continue;
        t->drop = found->drop - inflation;
        t->margin = found->margin;
        t->inflation = inflation;
        t->metric = found->metric;
        worst = t->drop + t->margin;
    }
    t->metrics = held_out->after;
    v->slack = s->options.max_drop - worst;
    v->noise = t->margin / SEARCH_CONFIDENCE.z;
    t->within_budget = v->slack >= 0;
}

tn_status trial_evaluate(trial_score *out, search *s, tn_model *model) {
    const cost *whole = &s->original_cost;
    cost price;
    TRY(cost_of(&price, model, s->shapes));
    *out = (trial_score){{.channels = whole->weights > 0 ? price.weights / whole->weights : 1,
                          .remaining = whole->weights > 0 ? price.survivors / whole->weights : 1,
                          .bits = price.bits,
                          .integer = price.is_integer,
                          .speedup = cost_in_runtime(whole) / cost_in_runtime(&price)}};
    comparison held_out;
    tn_status status = search_compare(&held_out, &out->distance, s, &s->held_out, model);
    if (status == TN_OK)
        status = measure_inflation(s, model, &price, &held_out.of_output[0].shown);
    if (status == TN_OK)
        decide(out, s, &held_out);
    for (size_t i = 0; status == TN_OK && model == s->original && i < s->outputs.count; i++)
        s->lacks_classes = (i && s->lacks_classes) || held_out.of_output[i].shown.missing_classes;
    comparison_release(&held_out);
    return status;
}

/* Even a model that changes no answer has a margin, as the original's own trial shows. It falls in
 * inverse proportion to the samples, which gives the number that leaves room in the budget. */
static size_t samples_for_budget(const search *s, const tn_trial *original) {
    double share = original->margin / (MARGIN_SHARE * s->options.max_drop);
    double samples = original->margin > 0 ? ceil((double)original->metrics.samples * share) : 0;
    return (size_t)fmin(fmax(samples, FEWEST_SAMPLES), 1e15);
}

tn_status trial_evaluate_original(trial_score *out, search *s) {
    TRY(trial_evaluate(out, s, s->original));
    size_t at_hand = tn_loader_sample_count(s->validation);
    size_t wanted = MIN(samples_for_budget(s, &out->trial), at_hand);
    if (wanted > out->trial.metrics.samples && s->result.ending == TN_COMPRESS_FINISHED) {
        s->held_out.samples = wanted;
        TRY(trial_evaluate(out, s, s->original));
    }
    if (s->result.ending == TN_COMPRESS_FINISHED &&
        (!out->trial.within_budget || out->trial.metrics.samples < FEWEST_SAMPLES))
        s->result.samples_needed = samples_for_budget(s, &out->trial);
    out->trial.within_budget = true;
    return TN_OK;
}

tn_status trial_submit(trial_score *v, search *s, const tn_model *model) {
    tn_trial *t = &v->trial;
    tn_save_options saving;
    tn_save_options_init(&saving, sizeof saving);
    saving.packed = s->options.goal == TN_GOAL_SIZE;
    TRY(model_saved_bytes(model, &saving, &t->bytes));

    t->index = s->result.trials;
    double spent = saving.packed ? (double)t->bytes : 1 / t->speedup;
    t->is_best = t->index == 0 || (t->within_budget && spent < s->best_cost);
    if (t->is_best && t->index > 0) {
        tn_model *copy;
        TRY(tn_model_clone(&copy, model));
        tn_model_free(s->best);
        s->best = copy;
    }
    if (t->is_best) {
        s->best_cost = spent;
        s->result.best = t->index;
    }
    s->result.trials++;
    return search_spend(s, 0, &(tn_compress_progress){.trial = t, .best = s->best});
}
