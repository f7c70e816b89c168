#include "solve/cholesky.h"

#include <float.h>
#include <math.h>

enum {
    SMALL = 32 /* Up to this size the work is scalar, in doubles. */
};

static const double DAMPING = 0.01, SHARED_DAMPING = 0.1;

void damp(matrix h) {
    double mean = 0;
    for (size_t j = 0; j < h.rows; j++)
        mean += fmaxf(*matrix_at(h, j, j), 0) / (double)h.rows;
    /* With inputs that never vary, all of them count alike. */
    double shared = mean > sqrtf(FLT_MIN) ? SHARED_DAMPING * mean : 1;
    for (size_t j = 0; j < h.rows; j++) {
        float *entry = matrix_at(h, j, j);
        *entry = (float)((1 + DAMPING) * fmaxf(*entry, 0) + DAMPING * shared);
    }
}

static bool factor_small(matrix m) {
    double l[SMALL][SMALL], inverse[SMALL][SMALL];
    for (size_t i = 0; i < m.rows; i++) {
        for (size_t j = 0; j <= i; j++) {
            double rest = *matrix_at(m, i, j);
            for (size_t k = 0; k < j; k++)
                rest -= l[i][k] * l[j][k];
            if (j == i && !(rest > 0))
                return false;
            l[i][j] = j == i ? sqrt(rest) : rest / l[j][j];
        }
        for (size_t j = 0; j < m.rows; j++) {
            double rest = j == i;
            for (size_t k = j; k < i; k++)
                rest -= l[i][k] * inverse[k][j];
            inverse[i][j] = rest / l[i][i];
            *matrix_at(m, i, j) = (float)inverse[i][j];
        }
    }
    return true;
}

/* Replaces a lower triangle by its inverse factor, and zeroes the upper one.
 *
 *     L21 = H21 M11'      H22 -= L21 L21'      M21 = -M22 L21 M11 */
/* NOLINTNEXTLINE(misc-no-recursion): each call halves the size. */
static bool factor_in_place(const blas *kernels, matrix m) {
    if (m.rows <= SMALL)
        return factor_small(m);
    size_t head = round_up(m.rows / 2, SMALL), tail = m.rows - head;
    matrix first = matrix_lower(matrix_block(m, 0, 0, head, head));
    matrix second = matrix_lower(matrix_block(m, head, head, tail, tail));
    matrix below = matrix_block(m, head, 0, tail, head),
           room = matrix_block(m, 0, head, head, tail);
    if (!factor_in_place(kernels, first))
        return false;
    matrix_multiply(kernels, room, 1, first, matrix_transposed(below));
    matrix_multiply_add(kernels, second, -1, matrix_transposed(room), room);
    if (!factor_in_place(kernels, second))
        return false;
    matrix_multiply(kernels, below, 1, matrix_transposed(room), first);
    matrix_multiply(kernels, room, -1, matrix_transposed(below), matrix_transposed(second));
    matrix_copy(below, matrix_transposed(room));
    matrix_clear(room);
    return true;
}

matrix inverse_factor(const blas *kernels, matrix factor, matrix h) {
    /* From a gain of its size on, a covariance matrix is diagonally dominant. */
    double extra = 0;
    while (extra <= 10 * (double)h.rows) {
        matrix_copy(factor, h);
        for (size_t j = 0; j < h.rows; j++)
            *matrix_at(factor, j, j) *= (float)(1 + extra);
        if (factor_in_place(kernels, factor))
            return matrix_lower(factor);
        extra = fmax(10 * extra, DAMPING);
    }
    matrix_clear(factor);
    for (size_t j = 0; j < h.rows; j++)
        *matrix_at(factor, j, j) = 1 / sqrtf(fmaxf(*matrix_at(h, j, j), FLT_MIN));
    return matrix_lower(factor);
}

void invert(const blas *kernels, matrix h, matrix room) {
    matrix factor = inverse_factor(kernels, room, h);
    matrix_multiply(kernels, matrix_lower(h), 1, matrix_transposed(factor), factor);
    matrix_mirror(h);
}

void divide_by(const blas *kernels, matrix b, matrix factor, matrix room) {
    matrix_multiply(kernels, room, 1, b, matrix_transposed(factor));
    matrix_multiply(kernels, b, 1, room, factor);
}
