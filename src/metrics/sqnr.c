#include "metrics/sqnr.h"

#include <math.h>

#include "base/error.h"
#include "base/memory.h"

enum {
    MOST_COMPARED = 4096 /* Elements of one sample. */
};

/* Odd, so that it does not keep to one channel of a power of two. */
static size_t stride_of(size_t count, size_t samples) {
    return count / (samples * MOST_COMPARED) | 1;
}

tn_status sqnr_record(sqnr *s, const tn_tensor *exact, size_t samples) {
    const float *y = exact->data;
    size_t count = tn_shape_count(&exact->shape), stride = stride_of(count, samples);
    TRY(mem_reserve(&s->exact, &s->capacity, s->count + count / stride + 1, sizeof *s->exact));
    for (size_t i = 0; i < count; i += stride) {
        s->exact[s->count++] = y[i];
        s->signal += (double)y[i] * y[i];
    }
    return TN_OK;
}

void sqnr_compare(sqnr *s, const tn_tensor *quantized, size_t samples) {
    const float *y = quantized->data;
    size_t count = tn_shape_count(&quantized->shape), stride = stride_of(count, samples);
    for (size_t i = 0; i < count && s->compared < s->count; i += stride) {
        double error = (double)y[i] - s->exact[s->compared++];
        s->noise += error * error;
    }
}

double sqnr_conclude(sqnr *s) {
    double decibels = s->noise == 0 ? INFINITY : 10 * log10(s->signal / s->noise);
    s->compared = 0;
    s->noise = 0;
    return decibels;
}

void sqnr_release(sqnr *s) {
    mem_free(s->exact);
}
