/* Perplexity on the labels, or on each next token. For a model that does not predict those, as a
 * masked one does not, the original's own probabilities are the truth, and perplexity grows by the
 * exponential of the Kullback-Leibler divergence. */
#include <math.h>

#include "metrics/margin.h"
#include "metrics/metric.h"
#include "metrics/softmax_sums.h"

/* A model predicts the next token if it has less than this share of a guess's cross-entropy. */
static const double PREDICTS = 0.8;

/* Of cross-entropy, in nats. */
typedef struct entropy {
    double tokens, original;
    spread growth;
} entropy;

typedef struct perplexity {
    size_t samples, vocabulary;
    entropy on_labels, on_original;
} perplexity;

static tn_status add(void *state, const output *o, const sample *s) {
    perplexity *p = state;
    (void)o;
    log_sum_exp_function *total_of = ISA_SELECT(cpu_isa_detect(), log_sum_exp);
    softmax_means_function *means_of = ISA_SELECT(cpu_isa_detect(), softmax_means_of);
    int64_t width = (int64_t)s->width;
    double growth = 0, divergence = 0;
    for (size_t row = 0; row < s->rows; row++) {
        const float *was = s->original + row * s->width, *is = s->other + row * s->width;
        double was_total = total_of(was, width);
        double is_total = was == is ? was_total : total_of(is, width);
        softmax_means mean = means_of(was, is, width, (float)was_total);
        p->on_original.original += mean.surprise;
        divergence += mean.lead - (was_total - is_total);
        p->on_original.tokens++;
        int64_t label = s->labels ? s->labels[row] : -1;
        if (label < 0)
            continue;
        p->on_labels.tokens++;
        p->on_labels.original += was_total - was[label];
        growth += (was[label] - was_total) - (is[label] - is_total);
    }
    spread_add(&p->on_labels.growth, growth);
    spread_add(&p->on_original.growth, divergence);
    p->vocabulary = s->width;
    p->samples++;
    return TN_OK;
}

static tn_status conclude(void *state, const output *o, confidence sure, finding *out,
                          region *memory) {
    const perplexity *p = state;
    (void)memory;
    tn_fidelity *f = &out->shown;
    double guessing = p->on_labels.tokens * log((double)p->vocabulary);
    f->labelled = p->on_labels.tokens && (o->target || p->on_labels.original < PREDICTS * guessing);
    const entropy *e = f->labelled ? &p->on_labels : &p->on_original;
    double tokens = fmax(e->tokens, 1);
    double most = e->growth.sum + spread_margin(&e->growth, p->samples, 0, sure.z);
    f->before = exp(e->original / tokens);
    f->after = exp((e->original + e->growth.sum) / tokens);
    f->drop = 100 * expm1(e->growth.sum / tokens);
    f->margin = 100 * expm1(most / tokens) - f->drop;
    out->expected = 100 * expm1(p->on_original.growth.sum / fmax(p->on_original.tokens, 1));
    return TN_OK;
}

const metric metric_perplexity = {sizeof(perplexity), add, conclude};
