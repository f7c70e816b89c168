/* Estimated harms only put the steps in order. How many of them it takes is measured. */
#include "compress/quantize/fallback.h"

#include "base/checked.h"
#include "base/group.h"
#include "compress/quantize/harm.h"
#include "compress/quantize/precision_path.h"

enum {
    PROBED_SAMPLES = 128,
    GUESSES = 3 /* Trials that go by the harms, before bisection takes over. */
};
/* Shares of the budget. The first trial to pass is likely to have been lucky, so it has to stay
 * below the first. Above the second, a finer search would only follow the noise. */
static const double MOST_DROP = 0.85, ENOUGH_DROP = 0.65;
/* Harms that are nearer than this factor give drops that the samples cannot tell apart. */
static const double LIKE_HARMS = 1.25;
/* Of the progress that is left, since the number of passes is not known. */
static const double PASS_SHARE = 0.2;

typedef struct search {
    const fallback_request *request;
    tn_model *model;
    refinement progress;
    size_t compared; /* Samples, in the current pass. */
    graph_map map;
    bias_corrector *corrector; /* NULL if biases stay. */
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
    uint64_t epoch;
    size_t place;
    tn_loader_position(reference->loader, &epoch, &place);
    comparison found;
    tn_status status = baseline_compare(&found, reference, candidate,
                                        (confidence){.by_noise = true}, report_batch, s);
    *drop = found.whole.expected;
    comparison_release(&found);
    if (status == TN_OK) /* The loader may be the caller's. */
        status = tn_loader_seek(reference->loader, epoch, place);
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

/* It costs nothing in the file, so it comes before any step, and stays if it helps. */
static tn_status try_bias_correction(search *s, double *drop) {
    begin_pass(s);
    double corrected_drop = INFINITY;
    tn_status status = bias_corrector_new(&s->corrector, &s->progress);
    if (status == TN_OK)
        status = try_steps(&corrected_drop, s, 0);
    if (status != TN_ERROR_NUMERIC) /* From inputs that are not finite. */
        TRY(status);
    if (corrected_drop < *drop) {
        *drop = corrected_drop;
    } else {
        bias_corrector_free(s->corrector);
        s->corrector = NULL;
    }
    return TN_OK;
}

static tn_status find_path(search *s) {
    TRY(map_open(&s->map, s->model, s->request->calibration));
    double *harms = region_alloc(&s->map.memory, s->map.edge_count, sizeof *harms);
    begin_pass(s);
    tn_status status = harms ? harms_measure(harms, &s->map, s->request->reference->outputs,
                                             s->corrector, &s->progress)
                             : TN_ERROR_MEMORY;
    TRY(group_agree(s->model->context, TOPIC_SCORE, status));
    TRY(group_broadcast(s->model->context, harms, s->map.edge_count * sizeof *harms));
    return path_new(&s->path, &s->map, s->request->options, harms);
}

/* The fewest steps within the bounds that would leave `aim`, if drops go with harms. */
static size_t guess_steps(const search *s, size_t tried, double drop, double aim, size_t fewest,
                          size_t most) {
    double allowed = path_harm_left(s->path, tried) * aim / drop;
    while (fewest < most && path_harm_left(s->path, fewest) > allowed)
        fewest++;
    return fewest;
}

/* `drop` comes as that of no steps. The path's end is taken to hold until nothing else does. */
static tn_status count_steps(size_t *out, double *drop, search *s) {
    double most = MOST_DROP * s->request->max_drop, enough = ENOUGH_DROP * s->request->max_drop;
    double last_drop = *drop;
    size_t fails = 0, holds = path_length(s->path), last = 0;
    for (int trial = 0; holds - fails > 1; trial++) {
        last = trial < GUESSES && last_drop > 0
                   ? guess_steps(s, last, last_drop, (most + enough) / 2, fails + 1, holds - 1)
                   : (fails + holds) / 2;
        TRY(try_steps(&last_drop, s, last));
        if (last_drop <= most) {
            holds = last;
            *drop = last_drop;
        } else {
            fails = last;
        }
        bool is_near = path_harm_left(s->path, fails) < LIKE_HARMS * path_harm_left(s->path, holds);
        if (is_near || (holds == last && last_drop >= enough))
            break;
    }
    *out = holds;
    return holds && holds == path_length(s->path) ? try_steps(drop, s, holds) : TN_OK;
}

static tn_status hold_budget(fallback *out, search *s, region *memory) {
    const fallback_request *request = s->request;
    TRY(measure_drop(&out->drop, s, s->model));
    if (out->drop <= request->max_drop)
        return TN_OK;
    TRY(request->keeps_biases ? TN_OK : try_bias_correction(s, &out->drop));
    size_t steps = 0;
    if (out->drop > MOST_DROP * request->max_drop) {
        TRY(find_path(s));
        TRY(count_steps(&steps, &out->drop, s));
        TRY(path_describe(s->path, steps, memory, &out->raised, &out->raised_count));
    }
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
    path_free(s.path);
    bias_corrector_free(s.corrector);
    map_close(&s.map);
    return status;
}
