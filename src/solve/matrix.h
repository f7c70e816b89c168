/* Views of float matrices, and their product on the tuned kernels. No sum is split among threads,
 * so results do not depend on their number. */
#ifndef SOLVE_MATRIX_H
#define SOLVE_MATRIX_H

#include "base/checked.h"
#include "base/error.h"
#include "cpu/isa.h"

/* The part of a square matrix that matters. An operand must hold zeros in the rest. */
typedef enum triangle {
    WHOLE,
    LOWER,
    UPPER
} triangle;

/* One of the two strides is 1. */
typedef struct matrix {
    float *values;
    size_t rows, columns;
    size_t row_stride, column_stride;
    triangle part;
} matrix;

static inline matrix matrix_of(const float *values, size_t rows, size_t columns) {
    return (matrix){(float *)values, rows, columns, columns, 1};
}

static inline float *matrix_at(matrix m, size_t row, size_t column) {
    return m.values + row * m.row_stride + column * m.column_stride;
}

static inline matrix matrix_block(matrix m, size_t row, size_t column, size_t rows,
                                  size_t columns) {
    return (matrix){matrix_at(m, row, column), rows, columns, m.row_stride, m.column_stride};
}

static inline matrix matrix_transposed(matrix m) {
    triangle part = m.part == LOWER ? UPPER : m.part == UPPER ? LOWER : WHOLE;
    return (matrix){m.values, m.columns, m.rows, m.column_stride, m.row_stride, part};
}

static inline matrix matrix_lower(matrix m) {
    m.part = LOWER;
    return m;
}

/* Threads and their scratch memory, so that a product cannot fail. */
typedef struct blas {
    int threads;
    cpu_isa isa;
    struct product_scratch *scratch;
} blas;

/* Release it whatever the outcome. */
tn_status blas_init(blas *b, int threads);
void blas_release(blas *b);

/* A single thread of `b`, for use inside a parallel_for() of up to b->threads parts. */
blas blas_part(const blas *b, int part);

/* c = alpha a b, and c += alpha a b. The rows of `c` are contiguous, and it overlaps neither
 * operand. If it is LOWER, what lies above its diagonal is left undefined. */
void matrix_multiply(const blas *kernels, matrix c, float alpha, matrix a, matrix b);
void matrix_multiply_add(const blas *kernels, matrix c, float alpha, matrix a, matrix b);

void matrix_copy(matrix to, matrix from);
void matrix_clear(matrix m);
/* Copies the lower triangle to the upper one. */
void matrix_mirror(matrix m);

#endif
