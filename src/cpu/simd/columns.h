/* A tensor [rows, channels] as lines of columns, with coefficients and sums for each column.
 *
 * Where channels are few, a line holds several rows, so that it fills whole vectors; the last line
 * may then be short. A job's tasks are the lines. Each part sums a block of lines in floats and
 * adds that to totals in doubles, so that the error does not grow with the rows (blocked sums). */
#ifndef CPU_SIMD_COLUMNS_H
#define CPU_SIMD_COLUMNS_H

#include "cpu/simd/job.h"
#ifdef ISA
#include "cpu/vec.h"
#endif

enum {
    BLOCK_LINES = 128
};

typedef struct columns {
    job job;
    int64_t rows, channels;
    int64_t width;  /* Of a line: a multiple of the channels. */
    int64_t padded; /* The length of each array in the scratch: whole cache lines. */
} columns;

/* The arrays of coefficients. A channel's y is (x - centre) * gain + shift, and its dx is
 * dy * gain - (x - centre) * slope - offset. */
typedef struct coefficients {
    float *centre, *gain, *shift, *slope, *offset;
} coefficients;

/* Two sums for each column: of some term, and of its product with another. */
typedef struct column_sums {
    float *plain, *product;
    double *plain_total, *product_total;
} column_sums;

typedef struct channel_sums {
    double plain, product;
} channel_sums;

/* Makes the columns the kernel's state, and asks for their scratch. */
tn_status columns_install(kernel *out, const char *name, const tn_shape *shape, bool join_rows,
                          job_body *body, int threads);

/* The rest are for a call to such a kernel. */
coefficients columns_coefficients(const kernel_call *call);
/* Fills a line from its first row. */
void columns_repeat(const columns *c, float *line);
/* Sets centre, gain and shift. Without statistics, the mean is 0 and the deviation 1. Both
 * directions use this, so that they agree on which side of a clamp each element falls. */
void columns_normalize(const kernel_call *call, const float *scale, const float *shift,
                       const float *mean, const float *variance);

/* One part's sums, cleared. */
column_sums columns_start_sums(const kernel_call *call, int part);
/* Moves a block's sums to the totals. */
void columns_end_block(const columns *c, column_sums sums);
/* Over all the parts, in order. */
channel_sums columns_total(const kernel_call *call, int64_t channel);

/* Where a line starts or, beyond the last, where the tensor ends. */
static inline int64_t columns_start(const columns *c, int64_t line) {
    return MIN(line * c->width, c->rows * c->channels);
}

#ifdef ISA
/* Lanes beyond the end of the line must be zero in both. */
VEC_INLINE void columns_add(const column_sums *sums, int64_t column, vec term, vec factor) {
    vec_store(sums->plain + column, vec_load(sums->plain + column) + term);
    vec_store(sums->product + column, vec_load(sums->product + column) + term * factor);
}
#endif

#endif
