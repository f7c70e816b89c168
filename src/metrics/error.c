/* The root mean squared error against the targets, and the signal to noise ratio against the
 * original. A few columns are as many targets, and the worst decides. Many are judged as one. */
#include <math.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "metrics/margin.h"
#include "metrics/metric.h"

/* Targets that the original misses by less than this share of their variance are its own answers.
 */
static const double EXACT = 1e-10;

typedef struct column {
    double count;
    /* Of the original, less its first value so that a large offset costs no digits. */
    double pivot, sum, squares;
    spread noise;  /* The squared changes. */
    double error;  /* The original's, squared. */
    spread growth; /* Of that. */
} column;

typedef struct errors {
    column columns[MOST_TARGETS];
    size_t column_count, samples;
    double *sums; /* Of each element, for as long as all samples are of one size. */
    size_t size;
    bool sizes_vary;
} errors;

static tn_status note_size(errors *e, const sample *s) {
    size_t size = s->rows * s->width;
    if (e->samples) {
        e->sizes_vary |= size != e->size;
        return TN_OK;
    }
    e->size = size;
    e->column_count = s->width <= MOST_TARGETS ? MAX(s->width, 1) : 1;
    e->sums = mem_alloc(size, sizeof *e->sums);
    return e->sums ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status add(void *state, const output *o, const sample *s) {
    errors *e = state;
    (void)o;
    TRY(note_size(e, s));
    for (size_t k = 0; k < e->column_count; k++) {
        column *c = &e->columns[k];
        double noise = 0, growth = 0;
        for (size_t i = k; i < s->rows * s->width; i += e->column_count) {
            double was = s->original[i], is = s->other[i];
            c->pivot = c->count++ ? c->pivot : was;
            c->sum += was - c->pivot;
            c->squares += (was - c->pivot) * (was - c->pivot);
            if (!e->sizes_vary)
                e->sums[i] += was - c->pivot;
            noise += (is - was) * (is - was);
            if (s->targets) {
                c->error += (was - s->targets[i]) * (was - s->targets[i]);
                growth += (is - was) * (is + was - 2 * s->targets[i]);
            }
        }
        spread_add(&c->noise, noise);
        spread_add(&c->growth, growth);
    }
    e->samples++;
    return TN_OK;
}

/* The squared deviations from sample to sample. What only differs between the elements says nothing
 * of the input, and a model that ignores its input must not pass for keeping that. */
static double signal_of(const errors *e, size_t k) {
    const column *c = &e->columns[k];
    double within = c->squares;
    for (size_t i = k; !e->sizes_vary && i < e->size; i += e->column_count)
        within -= e->sums[i] * e->sums[i] / (double)e->samples;
    if (!e->sizes_vary && within > EXACT * c->squares)
        return within;
    double overall = c->squares - c->sum * c->sum / fmax(c->count, 1);
    return overall > 0 ? overall : c->count * (c->pivot != 0 ? c->pivot * c->pivot : 1);
}

typedef struct judged {
    tn_target_error error;
    double bound;
} judged;

static judged judge_targets(const errors *e, const column *c, confidence sure) {
    double most = c->growth.sum + spread_margin(&c->growth, e->samples, 0, sure.z);
    double before = sqrt(c->error / c->count);
    double after = sqrt(fmax(c->error + c->growth.sum, 0) / c->count);
    return (judged){{before, after, 100 * (after / before - 1)},
                    100 * (sqrt(fmax(1 + most / c->error, 0)) - 1)};
}

static judged judge_noise(const errors *e, size_t k, tn_metric name, confidence sure) {
    const column *c = &e->columns[k];
    double signal = fmax(signal_of(e, k), 1e-300), found = c->noise.sum / signal;
    /* A variance is itself only known to a share of sqrt(2 / n). */
    double drift = sure.allows_for_drift ? spread_drift(&c->noise, e->samples) : 0;
    double most = (c->noise.sum + fmax(spread_margin(&c->noise, e->samples, 0, sure.z), drift)) /
                  signal * (1 + sqrt(2 / fmax(c->count, 1)));
    if (name == TN_METRIC_SNR)
        return (judged){{INFINITY, -10 * log10(found), 100 * found}, 100 * most};
    return (judged){{0, sqrt(c->noise.sum / fmax(c->count, 1)), 100 * sqrt(found)},
                    100 * sqrt(most)};
}

static bool original_errs(const errors *e) {
    for (size_t k = 0; k < e->column_count; k++)
        if (!(e->columns[k].error > EXACT * signal_of(e, k)))
            return false;
    return true;
}

static tn_status conclude(void *state, const output *o, confidence sure, finding *out,
                          region *memory) {
    const errors *e = state;
    tn_fidelity *f = &out->shown;
    (void)o;
    if (f->labelled && !original_errs(e)) {
        f->labelled = false;
        f->metric = TN_METRIC_SNR;
    }
    tn_target_error *each = region_alloc(memory, e->column_count, sizeof *each);
    const tn_target_error **list = region_alloc(memory, e->column_count, sizeof *list);
    if (!each || !list)
        return TN_ERROR_MEMORY;
    double bound = 0;
    f->drop = -INFINITY;
    for (size_t k = 0; k < e->column_count; k++) {
        judged j = f->labelled ? judge_targets(e, &e->columns[k], sure)
                               : judge_noise(e, k, f->metric, sure);
        each[k] = j.error;
        list[k] = &each[k];
        bound = k ? fmax(bound, j.bound) : j.bound;
        if (j.error.drop > f->drop) {
            f->before = j.error.before;
            f->after = j.error.after;
            f->drop = j.error.drop;
        }
    }
    f->margin = bound - f->drop;
    f->targets = list;
    f->target_count = f->metric == TN_METRIC_RMSE ? e->column_count : 0;
    return TN_OK;
}

static void release(void *state) {
    mem_free(((errors *)state)->sums);
}

const metric metric_error = {sizeof(errors), add, conclude, release};
