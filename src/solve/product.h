/* What matrix.c hands to the vector kernel: one block of a product. */
#ifndef SOLVE_PRODUCT_H
#define SOLVE_PRODUCT_H

#include "cpu/direct/panels.h"
#include "solve/matrix.h"

enum {
    /* A slice of the right operand stays in L2, and a strip of the left one passes through it. */
    BLOCK_ROWS = 384,
    BLOCK_COLUMNS = 192,
    SLICE_DEPTH = 256,
    STRIP_ROWS = 48,
    STRIP_STRIDE = SLICE_DEPTH + LINE_FLOATS /* Keeps its rows out of each other's cache sets. */
};

typedef struct product_scratch {
    _Alignas(CACHE_LINE) float slice[SLICE_DEPTH * BLOCK_COLUMNS];
    float strip[STRIP_ROWS * STRIP_STRIDE];
} product_scratch;

/* c = alpha a b, or with `adds` c += alpha a b, for at most BLOCK_COLUMNS columns. */
typedef void block_kernel(matrix c, float alpha, matrix a, matrix b, bool adds, pack_function *pack,
                          product_scratch *scratch);
ISA_DECLARE_WIDE(block_kernel, multiply_block);

#endif
