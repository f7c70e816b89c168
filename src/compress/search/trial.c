#include "compress/search/trial.h"

#include <math.h>

#include "base/checked.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "model/runtime_cost.h"
#include "model/text_inputs.h"

/* Surer than a report's margin, as the search picks the luckiest of its trials. */
static const double SEARCH_Z = 2.5;
/* The most that is allowed for the original's overfitting, as a share of its errors. An original
 * that has memorized the samples makes no errors on them, and so gets no allowance. */
static const double MOST_INFLATION = 0.25;
/* Only a model with at most this many weights for each training sample is evidence of overfitting.
 * A larger one might overfit more than the original does. */
static const double MOST_WEIGHTS_PER_SAMPLE = 4;
/* A margin that takes more of the budget than this leaves too little to spend. */
static const double MARGIN_SHARE = 0.5;
/* One that takes less is not worth more samples, nor is more than a share of the planned work. */
static const double SMALL_MARGIN = 0.1, CHECKING_SHARE = 0.06;
enum {
    /* Fewer say too little of how the samples differ, whatever the metric. */
    FEWEST_SAMPLES = 30
};

typedef struct pass {
    search *search;
    double work; /* For a sample. */
    size_t samples;
    uint32_t digest; /* Of the last one. */
    bool samples_differ;
} pass;

/* Whether time ran out while the original itself was being scored. That scoring still completes, on
 * the samples seen so far, because every search reports the original as its first trial. */
static bool is_late_for_original(const search *s, tn_status status) {
    return status == TN_CANCELLED && s->result.ending == TN_COMPRESS_OUT_OF_TIME &&
           !s->result.trials;
}

/* A frozen tensor may hold infinities on purpose, as an attention mask does. */
static tn_status blame_weights_or_data(const tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++)
        if (parameter_trains(model->store.items[i]))
            TRY(parameter_require_finite(model, model->store.items[i]));
    return FAIL(TN_ERROR_NUMERIC,
                "%s gives a NaN or an infinity: check the data and its preprocessing",
                model->label);
}

/* A score may be minus infinity, as behind a mask. */
static tn_status check_original(const search *s, const tn_batch *results) {
    for (size_t i = 0; i < s->taught_count; i++) {
        const tn_tensor *t = tn_batch_get(results, s->taught[i]->name);
        for (size_t k = 0, count = tn_shape_count(&t->shape); k < count; k++)
            if (!(element_get_real(t->dtype, t->data, k) < INFINITY))
                return blame_weights_or_data(s->original);
    }
    return TN_OK;
}

/* On samples that are all the same, any model that gives their one answer would hold the budget. */
static void note_variety(pass *p, const answers *a) {
    const tn_model *model = p->search->original;
    for (size_t k = 0; k < a->samples && !p->samples_differ; k++) {
        uint32_t digest = 0;
        for (size_t i = 0; i < tn_model_input_count(model); i++) {
            const tn_tensor *t = tn_batch_get(a->batch, tn_model_input(model, i)->name);
            size_t bytes = t ? tensor_bytes(t) / a->samples : 0;
            digest =
                bytes ? digest_bytes(digest, (const char *)t->data + k * bytes, bytes) : digest;
        }
        p->samples_differ = p->samples++ && digest != p->digest;
        p->digest = digest;
    }
}

static tn_status account_for_batch(const answers *a, bool ran, void *payload) {
    pass *p = payload;
    search *s = p->search;
    note_variety(p, a);
    TRY(s->result.trials ? TN_OK : check_original(s, a->original));
    double each = p->work + (ran ? s->original_work.forward : 0);
    tn_status status = search_spend(s, each * (double)a->samples, NULL);
    return is_late_for_original(s, status) ? TN_END : status;
}

/* Release `out` whatever the outcome. */
static tn_status compare(comparison *out, search *s, baseline *reference, tn_model *model,
                         const workload *load) {
    *out = (comparison){0};
    tn_status status = search_spend(s, load->compile, NULL);
    TRY(is_late_for_original(s, status) ? TN_OK : status);
    pass p = {s, model == reference->original ? 0 : load->forward};
    /* What is fitted to text harms its rarer kinds most, and their share in use is not known. */
    confidence sure = {SEARCH_Z, true, model_takes_tokens(model)};
    TRY(baseline_compare(out, reference, model, sure, account_for_batch, &p));
    if (!p.samples_differ && p.samples >= FEWEST_SAMPLES)
        return FAIL(TN_ERROR_MISMATCH,
                    "the %zu samples that were read are all the same, and cannot show what a "
                    "smaller model would lose: check the data and its preprocessing",
                    p.samples);
    return TN_OK;
}

/* Corrects for data leakage. Validation samples that were cut from the training data have been seen
 * by the original, which scores too well on them, so every drop looks too large.
 *
 * The size of that inflation comes from a smaller model that was retrained without those samples.
 * It is its drop on them, less its drop on the training samples, which both models have seen, less
 * one standard error. That is the smaller model's generalization gap, and the original, being
 * larger, is assumed to have at least as large a one. */
static tn_status measure_inflation(search *s, tn_model *model, const workload *load,
                                   const tn_fidelity *held_out) {
    double most = MOST_INFLATION * 100 * (1 - held_out->before);
    bool is_evidence =
        load->survivors < s->original_work.survivors && s->now.steps > 0 &&
        load->survivors <= MOST_WEIGHTS_PER_SAMPLE * (double)tn_loader_sample_count(s->training);
    if (!s->options.validation_was_seen || !held_out->labelled ||
        held_out->metric != TN_METRIC_ACCURACY || !is_evidence ||
        fmin(held_out->drop, most) <= s->now.inflation)
        return TN_OK;
    comparison trained;
    s->trained_on.samples = 2 * s->held_out.samples;
    tn_status status = compare(&trained, s, &s->trained_on, model, load);
    if (status == TN_OK) {
        const tn_fidelity *seen = &trained.of_output[0].shown;
        double noise = hypot(held_out->margin, seen->margin) / SEARCH_Z;
        s->now.inflation =
            fmax(s->now.inflation, fmin(held_out->drop - fabs(seen->drop) - noise, most));
    }
    comparison_release(&trained);
    return status;
}

/* The trial reports the output that comes nearest to the budget. */
static void decide(tn_trial *t, const search *s, const comparison *held_out) {
    double worst = -INFINITY;
    for (size_t i = 0; i < s->outputs.count; i++) {
        const tn_fidelity *found = &held_out->of_output[i].shown;
        double inflation = i == 0 && !found->not_finite ? s->now.inflation : 0;
        if (!found->output || found->drop - inflation + found->margin <= worst)
            continue;
        t->drop = found->drop - inflation;
        t->margin = found->margin;
        t->inflation = inflation;
        t->metric = found->metric;
        worst = t->drop + t->margin;
    }
    t->metrics = held_out->after;
    t->within_budget = worst <= s->options.max_drop;
}

static tn_status score(tn_trial *out, search *s, tn_model *model, const workload *load) {
    double weights = s->original_work.weights, time;
    TRY(runtime_time_of(&time, model, s->shapes.inputs));
    *out = (tn_trial){.channels = weights > 0 ? load->weights / weights : 1,
                      .remaining = weights > 0 ? load->survivors / weights : 1,
                      .bits = load->bits,
                      .integer = load->is_integer,
                      .speedup = s->original_time / time};
    comparison held_out;
    tn_status status = compare(&held_out, s, &s->held_out, model, load);
    if (status == TN_OK)
        status = measure_inflation(s, model, load, &held_out.of_output[0].shown);
    if (status == TN_OK)
        decide(out, s, &held_out);
    for (size_t i = 0; status == TN_OK && model == s->original && i < s->outputs.count; i++)
        s->lacks_classes = (i && s->lacks_classes) || held_out.of_output[i].shown.missing_classes;
    comparison_release(&held_out);
    return status;
}

/* A margin falls with the square root of the samples, or faster, unless it is for drift. */
static size_t samples_to_decide(const search *s, const tn_trial *t, const workload *load) {
    double seen = (double)t->metrics.samples, room = s->options.max_drop - t->drop;
    bool drifts = model_takes_tokens(s->original) &&
                  (t->metric == TN_METRIC_COSINE || t->metric == TN_METRIC_SNR);
    if (t->within_budget || drifts || room <= 0 || t->margin < SMALL_MARGIN * s->options.max_drop)
        return 0;
    double wanted = seen * fmax(pow(t->margin / room, 2), 2);
    double affordable = CHECKING_SHARE * s->planned / (load->forward + s->original_work.forward);
    double samples = fmin(fmin(wanted, affordable), (double)tn_loader_sample_count(s->validation));
    return samples > 1.25 * seen ? (size_t)samples : 0;
}

tn_status trial_score(tn_trial *out, search *s, tn_model *model) {
    workload load;
    TRY(search_workload(&load, s, model));
    TRY(score(out, s, model, &load));
    size_t samples = samples_to_decide(s, out, &load);
    if (samples <= s->held_out.samples)
        return TN_OK;
    s->held_out.samples = samples;
    return score(out, s, model, &load);
}

/* Even a model that changes no answer has a margin, as the original's own trial shows. It falls in
 * inverse proportion to the samples, which gives the number that leaves room in the budget. */
static size_t samples_for_budget(const search *s, const tn_trial *original) {
    double share = original->margin / (MARGIN_SHARE * s->options.max_drop);
    double samples = original->margin > 0 ? ceil((double)original->metrics.samples * share) : 0;
    return (size_t)fmin(fmax(samples, FEWEST_SAMPLES), 1e15);
}

tn_status trial_score_original(tn_trial *out, search *s) {
    TRY(score(out, s, s->original, &s->original_work));
    size_t wanted = MIN(samples_for_budget(s, out), tn_loader_sample_count(s->validation));
    if (wanted > out->metrics.samples && s->result.ending == TN_COMPRESS_FINISHED) {
        s->held_out.samples = wanted;
        TRY(score(out, s, s->original, &s->original_work));
    }
    if (s->result.ending == TN_COMPRESS_FINISHED &&
        (!out->within_budget || out->metrics.samples < FEWEST_SAMPLES))
        s->result.samples_needed = samples_for_budget(s, out);
    out->within_budget = true;
    return TN_OK;
}

tn_status trial_submit(verdict *out, search *s, tn_trial *t, const tn_model *model) {
    tn_save_options saving;
    tn_save_options_init(&saving, sizeof saving);
    saving.packed = search_packs(s, model);
    TRY(model_saved_bytes(model, &saving, &t->bytes));
    TRY(mem_reserve(&s->trials, &s->trial_capacity, s->result.trials + 1, sizeof *t));
    double cost =
        s->options.goal == TN_GOAL_SIZE ? (double)t->bytes : s->original_time / t->speedup;
    *out = (verdict){t->drop + t->margin, cost};
    t->index = s->result.trials;
    t->is_best = t->index == 0 || (t->within_budget && cost < s->now.best_cost);
    if (t->is_best && t->index > 0) {
        tn_model *copy;
        TRY(tn_model_clone(&copy, model));
        tn_model_free(s->best);
        s->best = copy;
    }
    if (t->is_best) {
        s->now.best_cost = cost;
        s->now.best_bound = out->bound;
        s->result.best = t->index;
        s->result.packed = saving.packed;
    }
    s->trials[s->result.trials++] = *t;
    return TN_OK;
}

tn_status trial_make(verdict *out, search *s, tn_model *model) {
    tn_trial t;
    TRY(trial_score(&t, s, model));
    return trial_submit(out, s, &t, model);
}

tn_status trials_announce(search *s) {
    tn_status status = TN_OK;
    while (s->announced < s->result.trials && (status == TN_OK || status == TN_CANCELLED)) {
        const tn_trial *t = &s->trials[s->announced++];
        tn_model *best = t->index >= s->result.best ? s->best : NULL;
        tn_status heard = search_spend(s, 0, &(tn_compress_progress){.trial = t, .best = best});
        status = heard == TN_OK ? status : heard;
    }
    return status;
}
