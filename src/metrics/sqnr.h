/* The signal to quantization noise ratio (SQNR) of a tensor, over many batches. One pass records
 * the float model's values, and later passes over the same batches are held against them. */
#ifndef METRICS_SQNR_H
#define METRICS_SQNR_H

#include <thinnet/batch.h>

/* Start with zeros. */
typedef struct sqnr {
    float *exact;
    size_t count, capacity, compared;
    double signal, noise;
} sqnr;

/* Both take floats. Of a large sample they read evenly spaced elements. */
tn_status sqnr_record(sqnr *s, const tn_tensor *exact, size_t samples);
void sqnr_compare(sqnr *s, const tn_tensor *quantized, size_t samples);

/* Ends a pass. In decibels, and infinite if nothing differed. */
double sqnr_conclude(sqnr *s);
void sqnr_release(sqnr *s);

#endif
