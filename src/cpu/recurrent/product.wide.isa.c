/* A few rows times a packed matrix. One row waits for the cache, so it keeps four sums going. */
#include "cpu/recurrent/routines.h"
#include "cpu/vec.h"

enum {
    PANEL = LANES == 16 ? WIDE_PANEL_LANES : NARROW_PANEL_LANES,
    ROWS = 6,
    VECTORS = 4,
    STRIP = VECTORS * LANES,
    /* More rows than this take a strip in two halves. */
    ROWS_OF_WHOLE_STRIP = VEC_REGISTERS == 32 ? ROWS : 2
};

VEC_INLINE void multiply_tile(const panel_product *p, int64_t row, int64_t column, const int rows,
                              const int vectors) {
    const int64_t depth = p->depth;
    const float *left = p->left + row * depth;
    const float *right = p->panels + column / PANEL * depth * PANEL + column % PANEL;
    vec sums[ROWS][VECTORS];
    UNROLLED (i, rows)
        UNROLLED (v, vectors)
            sums[i][v] = (vec){0};
    for (int64_t k = 0; k < depth; k++, right += PANEL)
        UNROLLED (v, vectors) {
            vec weights = vec_load(right + v * LANES / PANEL * depth * PANEL + v * LANES % PANEL);
            UNROLLED (i, rows)
                sums[i][v] += left[i * depth + k] * weights;
        }
    float *out = p->out + row * p->columns + column;
    const int64_t stride = p->columns, width = p->columns - column;
    UNROLLED (v, vectors)
        UNROLLED (i, rows)
            if (v * LANES < width)
                vec_store_first(out + i * stride + v * LANES, sums[i][v],
                                (int)MIN(width - v * LANES, LANES));
}

/* The last strip may have only its first half in a panel. */
VEC_INLINE void multiply_strip(const panel_product *p, int64_t row, int64_t column,
                               const int rows) {
    const int64_t end = MIN(column + STRIP, p->columns);
    if (rows <= ROWS_OF_WHOLE_STRIP && end - column > STRIP / 2)
        multiply_tile(p, row, column, rows, VECTORS);
    else
        for (; column < end; column += STRIP / 2)
            multiply_tile(p, row, column, rows, VECTORS / 2);
}

void ISA_SYMBOL(recurrent_multiply)(const panel_product *p, int64_t first, int64_t end) {
    const int64_t strips = divide_up(end - first, STRIP);
    for (int64_t i = 0; i < strips; i++) {
        const int64_t column = first + (p->descends ? strips - 1 - i : i) * STRIP;
        for (int64_t row = 0; row < p->rows; row += ROWS)
            switch (p->rows - row) {
            case 1: multiply_strip(p, row, column, 1); break;
            case 2: multiply_strip(p, row, column, 2); break;
            case 3: multiply_strip(p, row, column, 3); break;
            case 4: multiply_strip(p, row, column, 4); break;
            case 5: multiply_strip(p, row, column, 5); break;
            default: multiply_strip(p, row, column, ROWS);
            }
    }
}
