#include "metrics/baseline.h"

#include <math.h>

#include "base/callback.h"
#include "base/checked.h"
#include "base/memory.h"
#include "collect/pass.h"
#include "graph/batch.h"
#include "metrics/losses.h"
#include "metrics/margin.h"
#include "model/text_inputs.h"
#include "query/output_roles.h"

static const size_t REMEMBERED_BYTES = (size_t)256 << 20;
/* Where not even this share of the answers fits, as of a language model's, none are kept. */
static const double LEAST_REMEMBERED = 0.25;

void baseline_release(baseline *b) {
    batch_cache_release(&b->results);
    *b = (baseline){0};
}

typedef struct pass {
    baseline *baseline;
    tn_model *other;
    batch_observer *observe;
    void *payload;
    tn_batch *inputs, *results; /* The other model's, by its own names and by the original's. */
    tn_batch *outputs[2];       /* The pass's own, since a custom metric may run either model. */
    region memory;
    void **states;
    size_t *not_finite;
    tally before, after;
    double *scores, custom_before;
    size_t score_capacity;
    spread custom_lost;
    bool has_fractions; /* Among the custom scores. */
} pass;

static tn_status ask_original(pass *p, size_t index, answers *a, bool *ran) {
    baseline *b = p->baseline;
    uint32_t digest = digest_inputs(b->original, a->batch);
    a->original = batch_cache_find(&b->results, index, digest);
    *ran = !a->original;
    if (a->original)
        return TN_OK;
    TRY(model_run_as_runtime_into(b->original, a->batch, &p->outputs[0]));
    a->original = p->outputs[0];
    size_t samples = MIN(b->samples, tn_loader_sample_count(b->loader));
    double all = (double)batch_bytes(a->original) / (double)a->samples * (double)samples;
    size_t usual = all * LEAST_REMEMBERED < (double)REMEMBERED_BYTES ? REMEMBERED_BYTES : 0;
    b->results.most_bytes = all < (double)b->spare_bytes ? MAX(b->spare_bytes, usual) : usual;
    return batch_cache_put(&b->results, index, digest, a->original);
}

static tn_status ask_other(pass *p, answers *a) {
    const tn_model *original = p->baseline->original;
    TRY(batch_for_model(&p->inputs, p->other, original, a->batch));
    TRY(model_run_as_runtime_into(p->other, p->inputs, &p->outputs[1]));
    const tn_batch *given = p->outputs[1];
    for (size_t i = 0; i < tn_model_output_count(original); i++) {
        if (output_is_cache(original, i))
            continue;
        const char *name = tn_model_output(original, i)->name;
        bool is_port = graph_output_role(original->graph, i) == OUTPUT_OWN; /* Else names change. */
        const tn_tensor *t = is_port ? tn_batch_get(given, name) : NULL;
        if (!t && tn_model_output_count(p->other) == tn_model_output_count(original))
            t = tn_batch_get(given, tn_model_output(p->other, i)->name);
        if (!t)
            return FAIL(TN_ERROR_MISMATCH, "%s lacks the output \"%s\" of %s", p->other->label,
                        name, original->label);
        TRY(tn_batch_set(p->results, name, t));
    }
    a->other = p->results;
    return TN_OK;
}

/* A custom metric takes the place of all the others. */
static bool is_judged(const baseline *b, const output *o) {
    return !o->is_joined && !b->custom.function;
}

typedef struct visit {
    const output *output;
    void *state;
    size_t *not_finite;
} visit;

static tn_status add_sample(const sample *s, void *payload) {
    const visit *v = payload;
    size_t count = MIN(s->rows, s->other_rows) * s->width, spoilt = 0;
#pragma omp simd reduction(+ : spoilt)
    for (size_t i = 0; i < count; i++)
        spoilt += (fabsf(s->original[i]) < INFINITY) & !(s->other[i] < INFINITY);
    *v->not_finite += spoilt;
    return metric_for(v->output->metric)->add(v->state, v->output, s);
}

static tn_status add_output(pass *p, size_t index, const answers *a) {
    const outputs *all = p->baseline->outputs;
    const output *o = &all->items[index];
    if (is_judged(p->baseline, o))
        TRY(visit_samples(o, a, add_sample, &(visit){o, p->states[index], &p->not_finite[index]}));
    bool counts = o->index == all->items[0].index;
    TRY(output_add_loss(o, a, a->original, counts, &p->before));
    return output_add_loss(o, a, a->other, counts, &p->after);
}

static tn_status add_custom(pass *p, const answers *a) {
    const custom_metric *custom = &p->baseline->custom;
    TRY(mem_reserve(&p->scores, &p->score_capacity, 2 * a->samples, sizeof *p->scores));
    const tn_batch *results[] = {a->original, a->other};
    for (size_t k = 0; k < COUNT_OF(results); k++)
        TRY(callback_result(custom->function(results[k], a->original, a->batch,
                                             p->scores + k * a->samples, a->samples,
                                             custom->payload),
                            "the metric"));
    for (size_t i = 0; i < a->samples; i++) {
        p->custom_before += p->scores[i];
        p->has_fractions |= p->scores[i] != floor(p->scores[i]);
        spread_add(&p->custom_lost, p->scores[i] - p->scores[a->samples + i]);
    }
    return TN_OK;
}

static tn_status add_batch(pass *p, size_t index, answers *a, bool *ran) {
    baseline *b = p->baseline;
    TRY(ask_original(p, index, a, ran));
    a->other = a->original;
    if (p->other != b->original)
        TRY(ask_other(p, a));
    for (size_t i = 0; i < b->outputs->count; i++) {
        tn_status status = add_output(p, i, a);
        if (status != TN_OK)
            return FAIL_WITHIN(status, "%s: the output \"%s\"", p->other->label,
                               b->outputs->items[i].name);
    }
    p->after.samples = p->before.samples += a->samples;
    return b->custom.function ? add_custom(p, a) : TN_OK;
}

static tn_status compare_batch(sample_pass *reading, void *payload) {
    pass *p = payload;
    baseline *b = p->baseline;
    answers a = {reading->batch, .samples = reading->count};
    bool ran;
    TRY(add_batch(p, reading->index, &a, &ran));
    tn_status status = p->observe ? p->observe(&a, ran, p->payload) : TN_OK;
    if (status == TN_END)
        b->samples = reading->seen;
    reading->stop = reading->seen >= b->samples;
    return status == TN_END ? TN_OK : status;
}

static finding blank_finding(const pass *p, const output *o, tn_metric name) {
    return (finding){{.output = o->name,
                      .metric = name,
                      .labelled = output_is_labelled(o),
                      .samples = p->after.samples,
                      .before = NAN,
                      .after = NAN,
                      .agreement = NAN},
                     NAN};
}

static void count_what_is_not_finite(finding *f, size_t count) {
    tn_fidelity *shown = &f->shown;
    shown->not_finite = count;
    if (!isfinite(shown->drop) || (count && isnan(shown->agreement)))
        shown->drop = 100;
    if (count || !isfinite(shown->margin))
        shown->margin = fmax(100 - shown->drop, 0);
    if (count || isnan(f->expected))
        f->expected = count ? 100 : shown->drop;
}

static finding conclude_custom(const pass *p, confidence sure) {
    finding f = blank_finding(p, p->baseline->outputs->items, TN_METRIC_CUSTOM);
    double n = (double)f.shown.samples;
    f.shown.before = p->custom_before / n;
    f.shown.after = (p->custom_before - p->custom_lost.sum) / n;
    f.shown.drop = 100 * p->custom_lost.sum / n;
    /* Scores that are whole, or that never fell, may be of the all-or-nothing kind. */
    double unseen =
        !p->has_fractions || (p->custom_lost.worst == 0 && p->other != p->baseline->original);
    f.shown.margin = 100 * spread_margin(&p->custom_lost, f.shown.samples, unseen, sure.z) / n;
    count_what_is_not_finite(&f, 0);
    return f;
}

static double bound_of(const tn_fidelity *f) {
    return f->drop + f->margin;
}

/* Lists each output once, though an autoencoder's is judged twice. */
static tn_status conclude_whole(comparison *out, const baseline *b) {
    const outputs *all = b->outputs;
    const tn_fidelity **list = region_alloc(&out->memory, all->count, sizeof *list);
    if (!list)
        return TN_ERROR_MEMORY;
    size_t count = 0;
    const finding *worst = NULL;
    double bound = -INFINITY, expected = -INFINITY;
    for (size_t i = 0; i < all->count; i++) {
        const finding *f = &out->of_output[i];
        if (!f->shown.output)
            continue;
        if (!all->items[i].reconstructs)
            list[count++] = &f->shown;
        else if (f->shown.drop > list[0]->drop)
            list[0] = &f->shown;
        worst = !worst || f->shown.drop > worst->shown.drop ? f : worst;
        bound = fmax(bound, bound_of(&f->shown));
        expected = fmax(expected, f->expected);
    }
    if (!worst)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s has no output to judge", b->original->label);
    out->whole = (finding){worst->shown, expected};
    out->whole.shown.margin = bound - worst->shown.drop;
    out->whole.shown.outputs = list;
    out->whole.shown.output_count = count;
    return TN_OK;
}

static tn_status conclude(comparison *out, const pass *p, confidence sure) {
    const baseline *b = p->baseline;
    out->of_output = region_alloc(&out->memory, b->outputs->count, sizeof *out->of_output);
    if (!out->of_output)
        return TN_ERROR_MEMORY;
    bool has_loss = false;
    for (size_t i = 0; i < b->outputs->count; i++) {
        const output *o = &b->outputs->items[i];
        has_loss |= o->target && o->kind != OUTPUT_BOXES && o->kind != OUTPUT_INDICES;
        if (!is_judged(b, o))
            continue;
        finding *f = &out->of_output[i];
        *f = blank_finding(p, o, o->metric);
        TRY(metric_for(o->metric)->conclude(p->states[i], o, sure, f, &out->memory));
        count_what_is_not_finite(f, p->not_finite[i]);
    }
    if (b->custom.function)
        out->of_output[0] = conclude_custom(p, sure);
    out->before = tally_metrics(&p->before);
    out->after = tally_metrics(&p->after);
    if (!has_loss)
        out->before.loss = out->after.loss = NAN;
    return conclude_whole(out, b);
}

static tn_status begin_pass(pass *p) {
    const outputs *all = p->baseline->outputs;
    p->states = region_alloc(&p->memory, all->count, sizeof *p->states);
    p->not_finite = region_alloc(&p->memory, all->count, sizeof *p->not_finite);
    if (!p->states || !p->not_finite)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < all->count; i++)
        if (!(p->states[i] =
                  region_alloc(&p->memory, 1, metric_for(all->items[i].metric)->state_size)))
            return TN_ERROR_MEMORY;
    return tn_batch_new(&p->results);
}

static void end_pass(pass *p) {
    const outputs *all = p->baseline->outputs;
    for (size_t i = 0; p->states && i < all->count; i++)
        if (p->states[i] && metric_for(all->items[i].metric)->release)
            metric_for(all->items[i].metric)->release(p->states[i]);
    tn_batch_free(p->inputs);
    tn_batch_free(p->results);
    tn_batch_free(p->outputs[0]);
    tn_batch_free(p->outputs[1]);
    mem_free(p->scores);
    region_release(&p->memory);
}

tn_status baseline_compare(comparison *out, baseline *b, tn_model *other, confidence sure,
                           batch_observer *observe, void *payload) {
    *out = (comparison){0};
    pass p = {b, other, observe, payload};
    tn_status status = begin_pass(&p);
    if (status == TN_OK)
        status = pass_run(&(sample_pass){b->original, b->loader, .first_epoch = true},
                          compare_batch, &p);
    if (status == TN_OK)
        status = conclude(out, &p, sure);
    end_pass(&p);
    model_rest(other);
    model_rest(b->original);
    return status;
}

void comparison_release(comparison *c) {
    region_release(&c->memory);
    *c = (comparison){0};
}
