#include "compress/quantize/histogram.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/random.h"

enum {
    SMALLEST_EXPONENT = -100,
    ZERO_BIN = HISTOGRAM_BINS,
    /* A chunk is still cached when it is read for the second time. */
    CHUNK = 1 << 16,
    BLOCK = 256,
    LANES = 8,
    /* Neighbours often fall into one bin; separate tables keep their increments independent. */
    TABLES = 4,
    /* After so many numbers, a histogram that samples counts one block in SAMPLED_BLOCKS. */
    FULLY_COUNTED = 1 << 22,
    SAMPLED_BLOCKS = 8
};

static inline float finite_or_zero(float x) {
    return fabsf(x) <= FLT_MAX ? x : 0;
}

void extremes_add(extremes *span, const float *x, size_t count) {
    float least = span->least, most = span->most;
#pragma omp simd reduction(min : least) reduction(max : most) simdlen(LANES)
    for (size_t i = 0; i < count; i++) {
        float number = finite_or_zero(x[i]);
        least = MIN(number, least);
        most = MAX(number, most);
    }
    *span = (extremes){least, most};
}

static double bin_of(double x, int exponent) {
    return floor(ldexp(x, -exponent));
}

/* The last bin is spare, for a subtraction that rounds up. */
static void cover(histogram *h, extremes span) {
    bool is_empty = h->span.least == h->span.most;
    int exponent = is_empty ? SMALLEST_EXPONENT : h->exponent;
    while (bin_of(span.most, exponent) - bin_of(span.least, exponent) >= HISTOGRAM_BINS - 1)
        exponent++;
    int32_t first = (int32_t)bin_of(span.least, exponent);
    if (!is_empty && (exponent != h->exponent || first != h->first)) {
        uint64_t merged[HISTOGRAM_BINS] = {0};
        for (int32_t i = 0; i < HISTOGRAM_BINS; i++) {
            int32_t bin = (int32_t)bin_of(h->first + i, exponent - h->exponent) - first;
            merged[MIN(bin, HISTOGRAM_BINS - 1)] += h->counts[i];
        }
        memcpy(h->counts, merged, sizeof merged);
    }
    h->span = span;
    h->exponent = exponent;
    h->first = first;
}

static void count_chunk(histogram *h, const float *x, size_t count) {
    uint16_t tables[TABLES][ZERO_BIN + 1] = {{0}};
    float per_width = ldexpf(1, -h->exponent), first = (float)h->first;
    uint64_t weight = h->samples && h->seen >= FULLY_COUNTED ? SAMPLED_BLOCKS : 1;
    for (size_t start = 0; start < count; start += BLOCK) {
        /* A stride could meet the same channels or pixels every time. */
        if (weight > 1 && random_below(h->seen, start, SAMPLED_BLOCKS))
            continue;
        size_t size = MIN(count - start, BLOCK), i = 0;
        int32_t bins[BLOCK];
#pragma omp simd
        for (size_t k = 0; k < size; k++) {
            float number = finite_or_zero(x[start + k]);
            int32_t is_zero = -(number == 0);
            bins[k] = ((int32_t)(number * per_width - first) & ~is_zero) | (ZERO_BIN & is_zero);
        }
        for (; i + TABLES <= size; i += TABLES)
            for (size_t t = 0; t < TABLES; t++)
                tables[t][bins[i + t]]++;
        for (; i < size; i++)
            tables[0][bins[i]]++;
    }
    for (size_t t = 0; t < TABLES; t++) {
        for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
            h->counts[bin] += weight * tables[t][bin];
        h->zeros += weight * tables[t][ZERO_BIN];
    }
    h->seen += count;
}

void histogram_add(histogram *h, const float *x, size_t count) {
    for (size_t start = 0; start < count; start += CHUNK) {
        size_t size = MIN(count - start, CHUNK);
        extremes span = h->span;
        extremes_add(&span, x + start, size);
        cover(h, span);
        count_chunk(h, x + start, size);
    }
}

float histogram_point(const histogram *h, size_t bin, double fraction) {
    double x = ldexp(h->first + (double)bin + fraction, h->exponent);
    return (float)fmin(fmax(x, h->span.least), h->span.most);
}

extremes histogram_trim(const histogram *h, double share) {
    uint64_t total = h->zeros;
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        total += h->counts[bin];
    double spare = share * (double)total;
    size_t low = 0, high = HISTOGRAM_BINS - 1, zero = (size_t)-h->first;
    for (uint64_t below = h->counts[low]; low < zero && (double)below <= spare;)
        below += h->counts[++low];
    for (uint64_t above = h->counts[high]; high > zero && (double)above <= spare;)
        above += h->counts[--high];
    return (extremes){histogram_point(h, low, 0), histogram_point(h, high, 1)};
}
