/* The distribution of a stream of numbers, in constant memory. */
#ifndef COMPRESS_QUANTIZE_HISTOGRAM_H
#define COMPRESS_QUANTIZE_HISTOGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HISTOGRAM_BINS = 2048
};

/* Both start at zero, which every range holds. Infinities and NaN are passed over. */
typedef struct extremes {
    float least, most;
} extremes;

void extremes_add(extremes *span, const float *x, size_t count);

/* Bin i starts at (first + i) * 2^exponent. Widths that only ever double make bins merge exactly,
 * so the result does not depend on the order of the numbers. A zeroed one is empty and ready. */
typedef struct histogram {
    /* Of a long stream it then counts a random part, with more weight, which does depend on the
     * order. The span stays exact. */
    bool samples;
    uint64_t seen;
    extremes span;
    int exponent;
    int32_t first;
    uint64_t zeros; /* They are in no bin, as every grid holds them exactly. */
    uint64_t counts[HISTOGRAM_BINS];
} histogram;

void histogram_add(histogram *h, const float *x, size_t count);

/* The point `fraction` of the way through a bin, but within the extremes. */
float histogram_point(const histogram *h, size_t bin, double fraction);

/* The range that leaves out at most `share` of the numbers at each end. */
extremes histogram_trim(const histogram *h, double share);

#endif
