/* Estimated distortions only put the steps in order. How many of them it takes is measured. */
#include "compress/quantize/fallback.h"

#include "base/checked.h"
#include "base/group.h"
#include "compress/quantize/distortion.h"
#include "compress/quantize/precision_path.h"

enum {
    PROBED_SAMPLES = 128,
    GUESSES = 3 /* Trials that may all fail, before bisection takes over. */
};
/* Shares of the budget. The first trial to pass is likely to have been lucky, so it has to stay
 * below the first. Above the second, a finer search would only follow the noise. */
static const double MOST_DROP = 0.85, ENOUGH_DROP = 0.65;
/* Lost accuracy is only estimated without labels, and the truth can be twice as much. */
static const double UNLABELLED_CAUTION = 1.6;
/* Distortions that are nearer than this factor give drops that the samples cannot tell apart. */
static const double LIKE_DISTORTIONS = 1.4;
/* Of the progress that is left, since the number of passes is not known. */
static const double PASS_SHARE = 0.2;

typedef struct search {
    const fallback_request *request;
    tn_model *model;
    refinement progress;
    size_t compared; /* Samples, in the current pass. */
    graph_map map;
    bias_corrector *corrector;   /* NULL if biases stay. */
    double corrected_distortion; /* What it takes away. */
    precision_path *path;
} search;

static void begin_pass(search *s) {
    refinement *r = &s->progress;
    refinement_stage(r, PASS_SHARE * (1 - r->done - r->share), NULL);
}

static tn_status report_batch(const answers *a, bool ran, void *payload) {
    search *s = payload;
    const baseline *reference = s->request->reference;
    (void)ran;
    s->compared += a->samples;
    size_t all = MIN(reference->samples, tn_loader_sample_count(reference->loader));
    return refinement_report(&s->progress, fmin((double)s->compared / (double)all, 1));
}

/* Ranks on unlike processors round differently, so all go by the first one's figures. */
static tn_status measure_drop(double *drop, search *s, tn_model *candidate) {
    begin_pass(s);
    s->compared = 0;
    baseline *reference = s->request->reference;
    comparison found;
    tn_status status = baseline_compare(&found, reference, candidate,
                                        (confidence){.by_noise = true}, report_batch, s);
    const tn_fidelity *worst = &found.whole.shown;
    bool is_estimate = !worst->labelled && (worst->metric == TN_METRIC_ACCURACY ||
                                            worst->metric == TN_METRIC_BALANCED_ACCURACY);
    *drop = found.whole.expected * (is_estimate ? UNLABELLED_CAUTION : 1);
    comparison_release(&found);
    return group_follow(s->model->context, TOPIC_SCORE, status, drop, sizeof *drop);
}

static tn_status take_steps(search *s, size_t steps, tn_model *model, size_t *corrected) {
    TRY(steps ? path_apply(s->path, steps, model) : TN_OK);
    return s->corrector ? bias_corrector_apply(s->corrector, model, corrected) : TN_OK;
}

static tn_status try_steps(double *drop, search *s, size_t steps) {
    tn_model *candidate;
    size_t corrected;
    TRY(tn_model_clone(&candidate, s->model));
    tn_status status = take_steps(s, steps, candidate, &corrected);
    if (status == TN_OK)
        status = measure_drop(drop, s, candidate);
    tn_model_free(candidate);
    return status;
}

static void keep_biases(search *s) {
    bias_corrector_free(s->corrector);
    s->corrector = NULL;
}

static tn_status measure_distortions(double *distortions, search *s) {
    const outputs *judged = s->request->reference->outputs;
    if (!s->request->keeps_biases) {
        begin_pass(s);
        TRY(bias_corrector_new(&s->corrector, &s->progress));
    }
    begin_pass(s);
    tn_status status = distortions_measure(distortions, &s->corrected_distortion, &s->map, judged,
                                           s->corrector, &s->progress);
    if (status != TN_ERROR_NUMERIC || !s->corrector)
        return status;
    keep_biases(s); /* Some layer's mean input is not finite. */
    return distortions_measure(distortions, &s->corrected_distortion, &s->map, judged, NULL,
                               &s->progress);
}

static tn_status find_path(search *s) {
    const tn_context *context = s->model->context;
    TRY(map_open(&s->map, s->model, s->request->calibration));
    double *distortions = region_alloc(&s->map.memory, s->map.edge_count, sizeof *distortions);
    tn_status status = distortions ? measure_distortions(distortions, s) : TN_ERROR_MEMORY;
    TRY(group_follow(context, TOPIC_SCORE, status, &s->corrected_distortion,
                     sizeof s->corrected_distortion));
    TRY(group_broadcast(context, distortions, s->map.edge_count * sizeof *distortions));
    if (s->corrected_distortion == 0)
        keep_biases(s);
    return path_new(&s->path, &s->map, s->request->options, distortions);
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
    double held_distortion = path_distortion_left(s->path, b->most), wanted;
    if (b->most < path_length(s->path) && held_distortion > 0)
        wanted = sqrt(b->failed_distortion * held_distortion);
    else if (b->guesses++ < GUESSES)
        wanted = b->failed_distortion * ENOUGH_DROP * s->request->max_drop / b->failed_drop;
    else
        return (b->fewest + b->most) / 2;
    size_t steps = b->fewest;
    while (steps + 1 < b->most && path_distortion_left(s->path, steps) > wanted)
        steps++;
    return steps;
}

/* `drop` comes as that of the plain model. The path's end is taken to hold unless nothing else
 * does. With corrected biases, even no steps may. */
static tn_status count_steps(size_t *out, double *drop, search *s) {
    double budget = s->request->max_drop;
    bracket b = {!s->corrector, path_length(s->path),
                 path_distortion_left(s->path, 0) + s->corrected_distortion, *drop};
    while (b.fewest < b.most) {
        size_t steps = next_trial(s, &b);
        double found;
        TRY(try_steps(&found, s, steps));
        if (found <= MOST_DROP * budget) {
            b.most = steps;
            *drop = found;
        } else {
            b = (bracket){steps + 1, b.most, path_distortion_left(s->path, steps), found,
                          b.guesses};
        }
        bool is_narrow =
            b.fewest && b.most < path_length(s->path) &&
            b.failed_distortion < LIKE_DISTORTIONS * path_distortion_left(s->path, b.most);
        if (is_narrow || (b.most == steps && found >= ENOUGH_DROP * budget))
            break;
    }
    *out = b.most;
    return b.most == path_length(s->path) ? try_steps(drop, s, b.most) : TN_OK;
}

static tn_status hold_budget(fallback *out, search *s, region *memory) {
    TRY(measure_drop(&out->drop, s, s->model));
    if (out->drop <= s->request->max_drop)
        return TN_OK;
    size_t steps;
    TRY(find_path(s));
    TRY(count_steps(&steps, &out->drop, s));
    TRY(path_describe(s->path, steps, memory, &out->raised, &out->raised_count));
    return take_steps(s, steps, s->model, &out->corrected_count);
}

tn_status fall_back(fallback *out, tn_model *model, const fallback_request *request,
                    region *memory) {
    *out = (fallback){0};
    search s = {request, model};
    tn_refine_options passes = *request->passes;
    passes.samples = MIN(passes.samples, PROBED_SAMPLES);
    tn_status status = refinement_begin(&s.progress, model, request->calibration, &passes);
    if (status == TN_OK)
        status = hold_budget(out, &s, memory);
    bias_corrector_free(s.corrector);
    map_close(&s.map);
    return status;
}
