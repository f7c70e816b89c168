#include "solve/moments.h"

#include <math.h>
#include <string.h>

#include "base/group.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/random.h"

enum {
    /* More rows than these change a solution little. */
    ROWS_FOR_A_COLUMN = 64,
    FEWEST_ROWS = 2048,
    MOST_ROWS = 16384,
    WAITING_ROWS = 256, /* One slice of a product. */
    FEW_WAITING_ROWS = 16
};

void moments_drop_covariance(moments *m) {
    mem_free_pages(m->covariance);
    m->covariance = NULL;
}

void moments_release(moments *m) {
    mem_free(m->mean);
    mem_free_pages(m->covariance);
    mem_free(m->error_covariance);
    *m = (moments){0};
}

tn_status moment_sums_init(moment_sums *s, moments *m, const weight_layer *l, moments_extent extent,
                           uint64_t key) {
    size_t groups = (size_t)l->groups, columns = (size_t)l->columns;
    size_t outputs = extent == WITH_ERROR ? (size_t)l->outputs / groups : 0;
    size_t all = groups * (columns + outputs);
    *m = (moments){groups, columns, .mean = mem_alloc(2 * all, sizeof(float)), .outputs = outputs};
    *s = (moment_sums){l, m, key, .width = columns + outputs,
                       .capacity = extent == ONLY_VARIANCE ? FEW_WAITING_ROWS : WAITING_ROWS};
    s->rows = mem_alloc_aligned((s->capacity + 2) * all, sizeof *s->rows);
    s->sums = mem_alloc(2 * all, sizeof *s->sums);
    if (!m->mean || !s->rows || !s->sums)
        return TN_ERROR_MEMORY;
    s->patch = s->rows + s->capacity * all;
    s->guess = memset(s->patch + all, 0, all * sizeof *s->guess);
    s->squares = s->sums + all;
    m->variance = m->mean + groups * columns;
    if (extent != ONLY_VARIANCE && !(m->covariance = mem_alloc(covariance_bytes(l), 1)))
        return TN_ERROR_MEMORY;
    if (extent != WITH_ERROR)
        return TN_OK;
    m->error_mean = m->variance + groups * columns;
    m->error_variance = m->error_mean + groups * outputs;
    if (!(m->error_covariance = mem_alloc(groups * outputs * columns, 2 * sizeof(float))))
        return TN_ERROR_MEMORY;
    m->error_noise = m->error_covariance + groups * outputs * columns;
    return TN_OK;
}

void moment_sums_release(moment_sums *s) {
    mem_free(s->rows);
    mem_free(s->sums);
    *s = (moment_sums){0};
}

static matrix rows_of(const moment_sums *s, size_t group, size_t count) {
    return matrix_of(s->rows + group * s->capacity * s->width, count, s->width);
}

/* Adds `left`' `right` to the group's covariances. Until the end, the two arrays for the
 * error each have every other run of rows. */
static void add_products(const moment_sums *s, const blas *kernels, size_t group, matrix left,
                         matrix right) {
    const moments *m = s->result;
    matrix x = matrix_block(right, 0, 0, right.rows, m->columns), across = matrix_transposed(left);
    if (m->covariance)
        matrix_multiply_add(kernels, matrix_lower(covariance_of(m, group)), 1,
                            matrix_block(across, 0, 0, m->columns, left.rows), x);
    if (m->outputs)
        matrix_multiply_add(kernels,
                            matrix_of((s->runs % 2 ? m->error_noise : m->error_covariance) +
                                          group * m->outputs * m->columns,
                                      m->outputs, m->columns),
                            1, matrix_block(across, m->columns, 0, m->outputs, left.rows), x);
}

static void sum_group(moment_sums *s, const blas *kernels, size_t group) {
    matrix rows = rows_of(s, group, s->waiting);
    float *guess = s->guess + group * s->width;
    double *sums = s->sums + group * s->width, *squares = s->squares + group * s->width;
    /* A running mean is exact for an input that never varies. */
    for (size_t i = 0; s->result->rows == 0 && i < rows.rows; i++)
        for (size_t j = 0; j < s->width; j++)
            guess[j] += (*matrix_at(rows, i, j) - guess[j]) / (float)(i + 1);
    for (size_t i = 0; i < rows.rows; i++) {
        float *row = matrix_at(rows, i, 0);
#pragma omp simd
        for (size_t j = 0; j < s->width; j++) {
            row[j] -= guess[j];
            sums[j] += row[j];
            squares[j] += (double)row[j] * row[j];
        }
    }
    add_products(s, kernels, group, rows, rows);
}

typedef struct summing {
    moment_sums *sums;
    const blas *kernels;
} summing;

static void sum_group_alone(void *payload, size_t group, int part) {
    const summing *call = payload;
    blas own = blas_part(call->kernels, part);
    sum_group(call->sums, &own, group);
}

static void sum_waiting(moment_sums *s, const blas *kernels) {
    if (s->result->groups == 1)
        sum_group(s, kernels, 0);
    else
        parallel_for_each(kernels->threads, s->result->groups, sum_group_alone,
                          &(summing){s, kernels});
    s->result->rows += (double)s->waiting;
    s->waiting = 0;
    s->runs++;
}

static void take_input(moment_sums *s, const weight_layer *l, const tn_tensor *input, size_t row) {
    size_t groups = (size_t)l->groups, channels = (size_t)l->inputs / groups;
    float *first = s->rows + s->waiting * s->width;
    layer_copy_row(l, input, (int64_t)row, groups == 1 ? first : s->patch);
    for (size_t group = 0; groups > 1 && group < groups; group++) {
        float *to = first + group * s->capacity * s->width;
        for (size_t k = 0; k < (size_t)l->taps; k++)
            for (size_t c = 0; c < channels; c++)
                *to++ = s->patch[(k * groups + group) * channels + c];
    }
}

/* `run` rows lie side by side in each channel. */
static void take_error(moment_sums *s, const float *wanted, const float *present, size_t run,
                       size_t row) {
    const moments *m = s->result;
    size_t at = row / run * run * m->groups * m->outputs + row % run;
    for (size_t group = 0; group < m->groups; group++) {
        float *to = matrix_at(rows_of(s, group, s->capacity), s->waiting, m->columns);
        for (size_t i = 0; i < m->outputs; i++, at += run)
            to[i] = (wanted[at] - present[at]) / s->layer->alpha;
    }
}

double moment_sums_add(moment_sums *s, const blas *kernels, double share, const tn_tensor *input,
                       const tn_tensor *wanted, const tn_tensor *present) {
    window room;
    const weight_layer sized = layer_for_input(s->layer, &input->shape, &room), *l = &sized;
    const moments *m = s->result;
    size_t rows = layer_row_count(l, &input->shape);
    if (wanted && (tn_shape_count(&wanted->shape) != rows * (size_t)l->outputs ||
                   tn_shape_count(&present->shape) != rows * (size_t)l->outputs))
        return 0;
    int64_t run = layer_product_run(l, &input->shape);
    s->quota += share * (double)MIN(MAX(ROWS_FOR_A_COLUMN * m->columns, FEWEST_ROWS), MOST_ROWS);
    size_t count = MIN((size_t)ceil(fmax(s->quota, 0)), rows);
    s->quota -= (double)count;
    s->key = random_mix(s->key + 1);
    for (size_t i = 0; i < count; i++) { /* One row from each of `count` equal stretches. */
        size_t first = rows * i / count, end = rows * (i + 1) / count;
        size_t row = first + random_below(s->key, i, MAX(end - first, 1));
        take_input(s, l, input, row);
        if (wanted)
            take_error(s, wanted->data, present->data, (size_t)run, row);
        if (++s->waiting == s->capacity)
            sum_waiting(s, kernels);
    }
    return (double)(count * m->groups * m->columns) *
           (m->covariance ? (double)m->columns / 2 + (double)m->outputs : 1);
}

/* Moves the origin of a group's sums from the guess to `mean`. With d = guess - mean, s the sum of
 * the rows and n their number, the products gain d (s + n d)' + s d'. */
static void centre(moment_sums *s, const blas *kernels, size_t group, const float *mean,
                   float *squares) {
    matrix left = rows_of(s, group, 4), right = matrix_block(left, 2, 0, 2, s->width);
    left.rows = 2;
    for (size_t j = 0, at = group * s->width; j < s->width; j++, at++) {
        double d = (double)s->guess[at] - mean[at], moved = s->sums[at] + s->result->rows * d;
        *matrix_at(left, 0, j) = *matrix_at(right, 1, j) = (float)d;
        *matrix_at(left, 1, j) = (float)s->sums[at];
        *matrix_at(right, 0, j) = (float)moved;
        squares[at] = (float)fmax(s->squares[at] + d * (moved + s->sums[at]), 0);
    }
    add_products(s, kernels, group, left, right);
}

static tn_status average(float *values, size_t count, double rows, const tn_context *context) {
    TRY(values ? sum_over_ranks(context, values, count) : TN_OK);
    float factor = (float)(1 / fmax(rows, 1));
    for (size_t i = 0; values && i < count; i++)
        values[i] *= factor;
    return TN_OK;
}

/* From [group][width] to the result's two arrays. */
static void split(const moment_sums *s, const float *all, float *of_input, float *of_error) {
    const moments *m = s->result;
    for (size_t group = 0; group < m->groups; group++, all += s->width) {
        memcpy(of_input + group * m->columns, all, m->columns * sizeof *all);
        if (of_error)
            memcpy(of_error + group * m->outputs, all + m->columns, m->outputs * sizeof *all);
    }
}

/* For a layer that no sample reaches, as in a branch: with inputs that are independent and all
 * alike, solvers round to the nearest and prune by magnitude. */
static void assume_white_input(moments *m) {
    for (size_t group = 0; group < m->groups; group++)
        for (size_t j = 0; j < m->columns; j++) {
            m->variance[group * m->columns + j] = 1;
            if (m->covariance)
                *matrix_at(covariance_of(m, group), j, j) = 1;
        }
}

tn_status moment_sums_finish(moment_sums *s, const blas *kernels, const tn_context *context) {
    moments *m = s->result;
    size_t all = m->groups * s->width;
    sum_waiting(s, kernels);
    float rows = (float)m->rows, *mean = s->patch, *squares = s->guess;
    TRY(sum_over_ranks(context, &rows, 1));
    for (size_t j = 0; j < all; j++)
        mean[j] = (float)((s->sums[j] + m->rows * s->guess[j]) / fmaxf(rows, 1));
    TRY(sum_over_ranks(context, mean, all));
    for (size_t i = 0; i < m->groups * m->outputs * m->columns; i++) {
        float even = m->error_covariance[i], odd = m->error_noise[i];
        m->error_covariance[i] = even + odd;
        m->error_noise[i] = even - odd;
    }
    s->runs = 0;
    for (size_t group = 0; group < m->groups; group++)
        centre(s, kernels, group, mean, squares);
    m->rows = rows;
    TRY(sum_over_ranks(context, squares, all));
    for (size_t j = 0; j < all; j++) {
        if (!isfinite(squares[j] + rows * mean[j] * mean[j]) || !isfinite(s->squares[j]))
            return FAIL(TN_ERROR_NUMERIC,
                        "the layer \"%s\" reads a NaN, an infinity or numbers too large to square: "
                        "check the data and its preprocessing",
                        s->layer->node->name);
        squares[j] /= fmaxf(rows, 1);
    }
    split(s, mean, m->mean, m->error_mean);
    split(s, squares, m->variance, m->error_variance);
    TRY(average(m->covariance, m->groups * m->columns * m->columns, rows, context));
    for (size_t group = 0; m->covariance && group < m->groups; group++)
        matrix_mirror(covariance_of(m, group));
    if (rows == 0)
        assume_white_input(m);
    return average(m->error_covariance, 2 * m->groups * m->outputs * m->columns, rows, context);
}
