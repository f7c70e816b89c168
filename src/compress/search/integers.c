#include "compress/search/integers.h"

#include <math.h>

#include "compress/quantize/fallback.h"
#include "model/runtime_cost.h"

/* The cost model is not more exact than this, and float is the safer bet. */
static const double LEAST_GAIN = 1.1;
/* Of the budget, where channels have gone too. It sets the price of the integers' distortion. */
static const double BUDGET_SHARE = 0.5;
/* Quantizing takes about so many passes over its samples. */
static const double PASSES = 6;

typedef struct quantizing {
    search *search;
    tn_model *model;
    tn_calibration_options calibration;
    tn_quantize_options options;
    quantize_request request;
    double work, done;
} quantizing;

static tn_status follow(double done, const char *layer, void *payload) {
    quantizing *q = payload;
    (void)layer;
    double step = fmax(done - q->done, 0);
    q->done += step;
    return search_spend(q->search, step * q->work, NULL);
}

/* `q` must not move. Free its model whatever the outcome. */
static tn_status begin(quantizing *q, search *s, const tn_model *model, double max_drop) {
    *q = (quantizing){s};
    tn_calibration_options_init(&q->calibration, sizeof q->calibration);
    tn_quantize_options_init(&q->options, sizeof q->options);
    q->options.calibration = &q->calibration;
    q->request = (quantize_request){
        &q->options,      s->options.calibration,  &s->outputs,        max_drop,
        s->lacks_classes, .seed = s->options.seed, .callback = follow, .payload = q};
    workload load;
    sampling from;
    TRY(search_workload(&load, s, model));
    TRY(search_sampling(&from, s, model));
    q->work = PASSES * load.forward * (double)from.samples + load.factoring;
    return tn_model_clone(&q->model, model);
}

static tn_status is_faster(bool *faster, const search *s, const tn_model *integer,
                           const tn_model *model) {
    double before, after;
    TRY(runtime_time_of(&before, model, s->shapes.inputs));
    TRY(runtime_time_of(&after, integer, s->shapes.inputs));
    *faster = LEAST_GAIN * after < before;
    return TN_OK;
}

static tn_status quantize_original(quantizing *q, search *s, region *memory) {
    quantize_outcome done;
    TRY(quantize_within_budget(&done, q->model, &q->request, &s->held_out, memory));
    if (s->options.goal == TN_GOAL_SPEED) {
        TRY(is_faster(&s->now.uses_integers, s, q->model, s->original));
        /* Floats would have to be far narrower to beat an original that has integers already. */
        s->now.uses_integers |= s->original_work.is_integer;
        if (!s->now.uses_integers)
            return TN_OK;
    }
    tn_trial t;
    verdict v;
    TRY(trial_score(&t, s, q->model));
    /* What that command would write is allowed, though few samples leave it a wide margin. */
    t.within_budget |=
        done.drop <= s->options.max_drop && t.drop <= s->options.max_drop && !s->lacks_classes;
    s->now.integer_bound = fmax(t.drop + t.margin - s->trials[0].margin, 0);
    return trial_submit(&v, s, &t, q->model);
}

tn_status try_quantizing(search *s) {
    quantizing q;
    region memory = {0};
    tn_status status = begin(&q, s, s->original, s->options.max_drop);
    if (status == TN_OK)
        status = quantize_original(&q, s, &memory);
    region_release(&memory);
    tn_model_free(q.model);
    return status;
}

static tn_status quantize_unchecked(quantizing *q) {
    quantized_path path;
    tn_status status = quantized_path_open(&path, q->model, &q->request);
    path.chooses = true; /* However small the model, speed is the goal. */
    if (status == TN_OK)
        status = quantized_path_order(&path);
    if (status == TN_OK)
        status = quantized_path_apply(&path, quantized_path_best(&path, 0), q->model);
    quantized_path_close(&path);
    return status;
}

tn_status try_integers(verdict *v, search *s, const tn_model *model) {
    quantizing q;
    bool faster = false;
    tn_status status = begin(&q, s, model, BUDGET_SHARE * s->options.max_drop);
    if (status == TN_OK)
        status = quantize_unchecked(&q);
    if (status == TN_OK)
        status = is_faster(&faster, s, q.model, model);
    if (status == TN_OK && faster)
        status = trial_make(v, s, q.model);
    else if (status == TN_OK)
        s->now.uses_integers = false; /* Narrower models would gain even less. */
    tn_model_free(q.model);
    return status;
}
