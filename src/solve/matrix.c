#include "solve/matrix.h"

#include <string.h>

#include "base/float_mode.h"
#include "base/parallel.h"
#include "solve/product.h"

enum {
    LEAST_SHARE = 1 << 18, /* Of a thread, in multiply-adds. */
    COPIED_SQUARE = 32
};

tn_status blas_init(blas *b, int threads) {
    size_t count = (size_t)threads;
    *b = (blas){threads, cpu_isa_detect(), mem_alloc_aligned(count, sizeof *b->scratch)};
    if (!b->scratch)
        return TN_ERROR_MEMORY;
    /* Lanes past a matrix's edge are multiplied too, and must not be slow ones. */
    memset(b->scratch, 0, count * sizeof *b->scratch);
    return TN_OK;
}

void blas_release(blas *b) {
    mem_free(b->scratch);
    b->scratch = NULL;
}

blas blas_part(const blas *b, int part) {
    return (blas){1, b->isa, b->scratch + part};
}

typedef struct product_call {
    const blas *kernels;
    matrix c, a, b;
    float alpha;
    bool adds;
    size_t block_rows, blocks_across;
} product_call;

static void run_block(void *payload, size_t block, int part) {
    const product_call *p = payload;
    size_t row = block / p->blocks_across * p->block_rows;
    size_t column = block % p->blocks_across * BLOCK_COLUMNS;
    size_t row_end = MIN(row + p->block_rows, p->c.rows);
    size_t column_end = MIN(column + BLOCK_COLUMNS, p->c.columns);
    if (p->c.part == LOWER)
        row = MAX(row, column);
    if (row >= row_end)
        return;
    /* The terms that are not known to be zero. Whole slices go, so that every sum has one order. */
    size_t first = MAX(p->a.part == UPPER ? row : 0, p->b.part == LOWER ? column : 0);
    size_t end =
        MIN(p->a.part == LOWER ? row_end : p->b.rows, p->b.part == UPPER ? column_end : p->b.rows);
    first = first / SLICE_DEPTH * SLICE_DEPTH;
    matrix c = matrix_block(p->c, row, column, row_end - row, column_end - column);
    cpu_isa isa = p->kernels->isa;
    if (first < end)
        ISA_SELECT_WIDE(isa, multiply_block)
    (c, p->alpha, matrix_block(p->a, row, first, c.rows, end - first),
     matrix_block(p->b, first, column, end - first, c.columns), p->adds,
     ISA_SELECT(isa, panels_pack), p->kernels->scratch + part);
    else if (!p->adds) matrix_clear(c);
}

static void multiply(product_call *p) {
    size_t rows = p->c.rows, columns = p->c.columns;
    if (!rows || !columns)
        return;
    double shares = (double)rows * (double)columns * (double)p->b.rows / LEAST_SHARE;
    size_t threads = (size_t)MAX(MIN(shares, p->kernels->threads), 1);
    p->blocks_across = round_up(columns, BLOCK_COLUMNS) / BLOCK_COLUMNS;
    /* Several blocks for each thread even out their unequal work. */
    size_t wanted = threads > 1 ? round_up(4 * threads, p->blocks_across) / p->blocks_across : 1;
    size_t down = MAX(round_up(rows, BLOCK_ROWS) / BLOCK_ROWS, wanted);
    p->block_rows = round_up(round_up(rows, down) / down, STRIP_ROWS);
    down = round_up(rows, p->block_rows) / p->block_rows;

    float_mode outside = float_mode_get();
    float_mode_set(outside | FLUSH_SUBNORMALS);
    parallel_for_each((int)threads, down * p->blocks_across, run_block, p);
    float_mode_set(outside);
}

void matrix_multiply(const blas *kernels, matrix c, float alpha, matrix a, matrix b) {
    multiply(&(product_call){kernels, c, a, b, alpha, false});
}

void matrix_multiply_add(const blas *kernels, matrix c, float alpha, matrix a, matrix b) {
    multiply(&(product_call){kernels, c, a, b, alpha, true});
}

/* In squares, so that a transposition reads each cache line once. */
static void copy_squares(matrix to, matrix from, bool only_above_diagonal) {
    for (size_t top = 0; top < to.rows; top += COPIED_SQUARE)
        for (size_t left = only_above_diagonal ? top : 0; left < to.columns; left += COPIED_SQUARE)
            for (size_t i = top; i < MIN(top + COPIED_SQUARE, to.rows); i++)
                for (size_t j = only_above_diagonal ? MAX(left, i + 1) : left;
                     j < MIN(left + COPIED_SQUARE, to.columns); j++)
                    *matrix_at(to, i, j) = *matrix_at(from, i, j);
}

void matrix_copy(matrix to, matrix from) {
    if (to.column_stride != 1 || from.column_stride != 1)
        copy_squares(to, from, false);
    else
        for (size_t i = 0; i < to.rows; i++)
            memcpy(matrix_at(to, i, 0), matrix_at(from, i, 0), to.columns * sizeof(float));
}

void matrix_clear(matrix m) {
    m = m.column_stride == 1 ? m : matrix_transposed(m);
    for (size_t i = 0; i < m.rows; i++)
        memset(matrix_at(m, i, 0), 0, m.columns * sizeof(float));
}

void matrix_mirror(matrix m) {
    copy_squares(m, matrix_transposed(m), true);
}
