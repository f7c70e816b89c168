/* Estimated distortions only put the steps in order. How many of them it takes is measured. */
#include "compress/quantize/fallback.h"

#include "base/checked.h"
#include "base/group.h"

enum {
    GUESSES = 3, /* Trials that may all fail, before bisection takes over. */
    /* A language model's divergence has a term for each token, and needs no more than these. */
    ENOUGH_TOKENS = 2048,
    FEWEST_SEQUENCES = 8
};
/* Shares of the budget. The first trial to pass is likely to have been lucky, so it has to stay
 * below the first. Above the second, a finer search would only follow the noise. */
static const double MOST_DROP = 0.85, ENOUGH_DROP = 0.65;
/* Lost accuracy is only estimated without labels, and the truth can be twice as much. */
static const double UNLABELLED_CAUTION = 1.6;
/* Distortions that are nearer than this factor give drops that the samples cannot tell apart. */
static const double LIKE_DISTORTIONS = 1.4;

typedef struct search {
    quantized_path path;
    baseline *reference, shorter;
    double budget;
    size_t compared; /* Samples, in the current pass. */
} search;

static tn_status report_batch(const answers *a, bool ran, void *payload) {
    search *s = payload;
    const baseline *reference = s->reference;
    (void)ran;
    s->compared += a->samples;
    size_t all = MIN(reference->samples, tn_loader_sample_count(reference->loader));
    return refinement_report(&s->path.progress, fmin((double)s->compared / (double)all, 1));
}

/* Ranks on unlike processors round differently, so all go by the first one's figures. */
static tn_status measure_drop(double *drop, search *s, tn_model *candidate) {
    quantized_path_begin_pass(&s->path);
    s->compared = 0;
    comparison found;
    tn_status status = baseline_compare(&found, s->reference, candidate,
                                        (confidence){.by_noise = true}, report_batch, s);
    const tn_fidelity *worst = &found.whole.shown;
    bool is_estimate = !worst->labelled && (worst->metric == TN_METRIC_ACCURACY ||
                                            worst->metric == TN_METRIC_BALANCED_ACCURACY);
    *drop = found.whole.expected * (is_estimate ? UNLABELLED_CAUTION : 1);
    comparison_release(&found);
    return group_follow(candidate->context, TOPIC_SCORE, status, drop, sizeof *drop);
}

static tn_status try_steps(double *drop, search *s, size_t steps) {
    tn_model *candidate;
    TRY(tn_model_clone(&candidate, s->path.map.model));
    tn_status status = quantized_path_apply(&s->path, steps, candidate);
    if (status == TN_OK)
        status = measure_drop(drop, s, candidate);
    tn_model_free(candidate);
    return status;
}

/* What the trials have shown: the answer is one of `fewest` to `most` steps. */
typedef struct bracket {
    size_t fewest, most;
    double failed_distortion, failed_drop; /* Of the last trial that lost too much. */
    int guesses;
} bracket;

/* Until a trial holds, it takes drops to be in proportion to distortions. Then it halves the ratio
 * of the distortions. Where those give no lead, it halves the steps. */
static size_t next_trial(const search *s, bracket *b) {
    double held_distortion = path_distortion_left(s->path.steps, b->most), wanted;
    if (b->most < path_length(s->path.steps) && held_distortion > 0)
        wanted = sqrt(b->failed_distortion * held_distortion);
    else if (b->guesses++ < GUESSES)
        wanted = b->failed_distortion * (ENOUGH_DROP + MOST_DROP) / 2 * s->budget / b->failed_drop;
    else
        return (b->fewest + b->most) / 2;
    size_t steps = b->fewest;
    while (steps + 1 < b->most && path_distortion_left(s->path.steps, steps) > wanted)
        steps++;
    return steps;
}

/* `out` and `drop` come as those of a trial that lost too much. The path's end is taken to hold
 * unless nothing else does. */
static tn_status count_steps(size_t *out, double *drop, search *s) {
    double budget = s->budget;
    bracket b = {*out + 1, path_length(s->path.steps), path_distortion_left(s->path.steps, *out),
                 *drop};
    while (b.fewest < b.most) {
        size_t steps = next_trial(s, &b), better = quantized_path_best(&s->path, steps);
        steps = better < b.most ? better : steps;
        double found;
        TRY(try_steps(&found, s, steps));
        if (found <= MOST_DROP * budget) {
            b.most = steps;
            *drop = found;
        } else {
            b = (bracket){steps + 1, b.most, path_distortion_left(s->path.steps, steps), found,
                          b.guesses};
        }
        bool is_narrow =
            b.most < path_length(s->path.steps) &&
            b.failed_distortion < LIKE_DISTORTIONS * path_distortion_left(s->path.steps, b.most);
        if (is_narrow || (b.most == steps && found >= ENOUGH_DROP * budget))
            break;
    }
    *out = b.most;
    return b.most == path_length(s->path.steps) ? try_steps(drop, s, b.most) : TN_OK;
}

/* Answers the few sequences ahead of the trials, so that their logits take the place of the
 * original's prepared weights. */
static tn_status shorten_reference(search *s) {
    const baseline *b = s->reference;
    size_t length = tn_loader_mean_length(b->loader);
    bool only_predicts = length && !b->custom.function;
    for (size_t i = 0; i < b->outputs->count; i++)
        only_predicts &= b->outputs->items[i].metric == TN_METRIC_PERPLEXITY;
    if (!only_predicts)
        return TN_OK;
    size_t samples = MIN(b->samples, MAX(ENOUGH_TOKENS / length, FEWEST_SEQUENCES));
    s->shorter = (baseline){b->original, b->outputs, b->loader, samples,
                            .spare_bytes = store_bytes(&b->original->store)};
    s->reference = &s->shorter;
    return measure_drop(&(double){0}, s, b->original);
}

/* Where no step is taken for its own sake, the order is not needed until the budget is missed. */
static tn_status hold_budget(size_t *steps, double *drop, search *s) {
    quantized_path *p = &s->path;
    TRY(p->chooses ? quantized_path_order(p) : TN_OK);
    *steps = quantized_path_best(p, 0);
    TRY(shorten_reference(s));
    TRY(try_steps(drop, s, *steps));
    if (*drop <= s->budget)
        return TN_OK;
    TRY(p->steps ? TN_OK : quantized_path_order(p));
    return count_steps(steps, drop, s);
}

static tn_status finish(quantize_outcome *out, search *s, region *memory) {
    quantized_path *p = &s->path;
    size_t steps = 0;
    TRY(isfinite(s->budget) ? hold_budget(&steps, &out->drop, s) : TN_OK);
    TRY(steps ? path_describe(p->steps, steps, memory, &out->raised, &out->raised_count) : TN_OK);
    if (p->request.unrounded) {
        TRY(tn_model_clone(p->request.unrounded, p->map.model));
        TRY(steps ? path_apply(p->steps, steps, *p->request.unrounded) : TN_OK);
    }
    TRY(quantized_path_apply(p, steps, p->map.model));
    for (size_t i = 0; i < p->map.layer_count; i++)
        out->rounded_layers += p->rounded[i] && edge_is_quantized(p->map.layers[i].view.stored);
    out->smoothed_layers = p->smoothed_layers;
    return TN_OK;
}

tn_status quantize_within_budget(quantize_outcome *out, tn_model *model,
                                 const quantize_request *request, baseline *reference,
                                 region *memory) {
    *out = (quantize_outcome){NAN};
    search s = {.reference = reference, .budget = request->max_drop};
    tn_status status = quantized_path_open(&s.path, model, request);
    if (status == TN_OK)
        status = finish(out, &s, memory);
    baseline_release(&s.shorter);
    quantized_path_close(&s.path);
    return status;
}
