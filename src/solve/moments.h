/* The mean and covariance of the rows that a layer reads: its samples or tokens, or for a
 * convolution the patches at places drawn evenly from all samples. */
#ifndef SOLVE_MOMENTS_H
#define SOLVE_MOMENTS_H

#include "base/context.h"
#include "query/layers.h"
#include "solve/matrix.h"

/* Each group of a convolution has its own. Columns are in the order of query/layers.h. */
typedef struct moments {
    size_t groups, columns;
    double rows;            /* That were seen. With none, all else is zero. */
    float *mean, *variance; /* [group][column] */
    float *covariance;      /* [group][column][column], centred. NULL if it is not held. */
    /* Of an error at the layer's outputs, if one was given; else NULL. */
    size_t outputs;                     /* In a group. */
    float *error_mean, *error_variance; /* [group][output] */
    float *error_covariance;            /* [group][output][column], with the input. */
    /* The same, with every other run of rows counted against the rest. What they share cancels,
     * and as much noise is left as the covariance has. */
    float *error_noise;
} moments;

static inline matrix covariance_of(const moments *m, size_t group) {
    return matrix_of(m->covariance + group * m->columns * m->columns, m->columns, m->columns);
}

static inline size_t covariance_bytes(const weight_layer *l) {
    return (size_t)(l->groups * l->columns * l->columns) * sizeof(float);
}

void moments_release(moments *m);
void moments_drop_covariance(moments *m);

typedef enum moments_extent {
    ONLY_VARIANCE,
    WITH_COVARIANCE,
    WITH_ERROR
} moments_extent;

/* Sums rows up, less a first guess of their mean, without which floats would cancel. */
typedef struct moment_sums {
    const weight_layer *layer;
    moments *result;
    uint64_t key;
    double quota; /* Rows that are due and not yet taken. */
    size_t width; /* Of a group's row: its columns, and then its errors. */
    float *rows;  /* [group][row][width], not yet summed. */
    size_t waiting, capacity, runs;
    float *patch, *guess;
    double *sums, *squares; /* [group][width] */
} moment_sums;

/* Release both whatever the outcome. */
tn_status moment_sums_init(moment_sums *s, moments *m, const weight_layer *l, moments_extent extent,
                           uint64_t key);
void moment_sums_release(moment_sums *s);

/* Takes rows from a batch that has `share` of all the samples, and returns the multiply-adds. The
 * error is `wanted` less `present`, which are NULL or laid out as the layer's product. */
double moment_sums_add(moment_sums *s, const blas *kernels, double share, const tn_tensor *input,
                       const tn_tensor *wanted, const tn_tensor *present);
/* Fills the result, from the rows of all ranks. Fails for a NaN or an infinity. */
tn_status moment_sums_finish(moment_sums *s, const blas *kernels, const tn_context *context);

#endif
