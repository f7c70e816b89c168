#include "compress/quantize/tf_enhanced.h"

#include <float.h>

#include "base/checked.h"

/* AIMET's candidates. */
enum {
    SYMMETRIC_SCALES = 100,
    ASYMMETRIC_SCALES = 16,
    OFFSETS = 20,
    COARSE_BINS = 512
};
static const float CLIPPING_WEIGHT = 3, SHORTEST_COARSE_SPAN = 0.01f;
static const double TIE = 1e-6;
/* Adding and subtracting this rounds a small float to a whole number. */
static const float ROUNDER = 0x1.8p23f;

typedef struct search {
    const grid *grid;
    extremes span;
    size_t count;
    float points[HISTOGRAM_BINS], weights[HISTOGRAM_BINS];
    encoding best;
    double least_cost;
} search;

/* Gives the share of the cost that clipping has, which a narrower range cannot lower. */
static double consider(search *s, encoding e) {
    float lowest = (float)(s->grid->lowest - e.zero_point);
    float highest = (float)(s->grid->highest - e.zero_point);
    float per_step = 1 / e.scale, rounding = 0, clipping = 0;
#pragma omp simd reduction(+ : rounding, clipping)
    for (size_t i = 0; i < s->count; i++) {
        float steps = s->points[i] * per_step;
        float above = MAX(steps, lowest), inside = MIN(above, highest);
        float rounded = inside + ROUNDER;
        rounded -= ROUNDER;
        rounding += s->weights[i] * (inside - rounded) * (inside - rounded);
        clipping += s->weights[i] * (steps - inside) * (steps - inside);
    }
    double unit = (double)e.scale * e.scale, clipped = CLIPPING_WEIGHT * clipping * unit;
    double cost = rounding * unit + clipped;
    /* Symmetric scales come in falling order, and the finest of equals wins, as in AIMET. */
    if (cost < (s->grid->symmetric ? s->least_cost * (1 + TIE) + FLT_MIN : s->least_cost)) {
        s->least_cost = cost;
        s->best = e;
    }
    return clipped;
}

static void try_symmetric(search *s) {
    const grid *g = s->grid;
    float reach = fmaxf(s->span.most, -s->span.least), steps = (float)(g->highest - g->lowest);
    float whole = g->lowest < 0 ? reach / steps * 2 : s->best.scale;
    for (int j = SYMMETRIC_SCALES + 1; j > 0; j--) {
        float scale = fminf(fmaxf(whole / SYMMETRIC_SCALES * (float)j, FLT_EPSILON), FLT_MAX);
        if (consider(s, (encoding){scale, 0}) > s->least_cost + FLT_MIN || scale == FLT_EPSILON)
            return;
    }
}

static void try_asymmetric(search *s) {
    double whole = s->best.scale, steps = s->grid->highest - s->grid->lowest;
    for (int j = 1; j <= ASYMMETRIC_SCALES + 1; j++)
        for (int i = 0; i <= OFFSETS; i++) {
            double scale = whole * j / ASYMMETRIC_SCALES;
            double low = scale * trunc(steps * i / OFFSETS - steps), high = low + scale * steps;
            if (low < s->span.least && high > s->span.most)
                continue;
            low = fmax(low, s->span.least);
            high = fmin(high, s->span.most);
            if (low < high)
                consider(s, encoding_of_range(s->grid, (float)low, (float)high));
        }
}

/* The span then runs between the left edges of the outermost bins. AIMET stretches a short one
 * upwards, which spreads its candidates further apart. */
static void coarsen(search *s, float zeros) {
    double width = ((double)s->span.most - s->span.least) / COARSE_BINS;
    double first = floor(s->span.least / width);
    float weights[COARSE_BINS + 1] = {0};
    weights[(size_t)-first] = zeros;
    for (size_t i = 0; i < s->count; i++)
        weights[(size_t)fmin(floor(s->points[i] / width) - first, COARSE_BINS)] += s->weights[i];
    s->span = (extremes){(float)(first * width), (float)(floor(s->span.most / width) * width)};
    s->span.most = fmaxf(s->span.most, s->span.least + SHORTEST_COARSE_SPAN);
    s->count = 0;
    for (int bin = 0; bin <= COARSE_BINS; bin++) {
        s->points[s->count] = (float)((first + bin + 0.5) * width);
        s->weights[s->count] = weights[bin];
        s->count += weights[bin] > 0;
    }
}

static encoding run(search *s, bool coarse, float zeros) {
    if (coarse && s->span.least < s->span.most)
        coarsen(s, zeros);
    s->best = encoding_of_range(s->grid, s->span.least, s->span.most);
    s->least_cost = INFINITY;
    if (!s->count)
        return s->best;
    if (!coarse || !s->grid->symmetric)
        consider(s, s->best);
    if (s->grid->symmetric)
        try_symmetric(s);
    else
        try_asymmetric(s);
    return s->best;
}

encoding search_histogram(const grid *g, const histogram *h, bool coarse) {
    search s = {.grid = g, .span = h->span};
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++) {
        s.points[s.count] = histogram_point(h, bin, 0.5);
        s.weights[s.count] = (float)h->counts[bin];
        s.count += h->counts[bin] > 0;
    }
    return run(&s, coarse, (float)h->zeros);
}

encoding search_values(const grid *g, const float *x, size_t count, bool coarse) {
    if (count > HISTOGRAM_BINS) {
        histogram h = {0};
        histogram_add(&h, x, count);
        return search_histogram(g, &h, coarse);
    }
    search s = {.grid = g};
    extremes_add(&s.span, x, count);
    for (size_t i = 0; i < count; i++) {
        s.points[s.count] = x[i];
        s.weights[s.count] = 1;
        s.count += x[i] != 0 && isfinite(x[i]);
    }
    return run(&s, coarse, (float)(count - s.count));
}
