/* The matrix product in Goto's blocks, with the register tile and the panels of the dense layers.
 */
#include "solve/product.h"

#include "cpu/direct/accumulators.h"

/* Rows past the end of `c` repeat its last one, and are not stored. */
VEC_INLINE void multiply_tile(matrix c, float alpha, const float *strip, const float *panel,
                              size_t depth, int lanes, bool adds) {
    const float *rows[TILE_ROWS];
    accumulators sums;
    UNROLLED (row, TILE_ROWS) {
        size_t own = MIN((size_t)row, c.rows - 1);
        rows[row] = opaque_pointer(strip + own * STRIP_STRIDE);
        PREFETCH_LANES(c.values + own * c.row_stride, 1);
        UNROLLED (v, PANEL_VECTORS)
            sums[row][v] = (vec){0};
    }
    for (int64_t k = 0; k < (int64_t)depth; k = opaque_index(k + 1), panel += PANEL_LANES) {
        vec right[PANEL_VECTORS];
        UNROLLED (v, PANEL_VECTORS)
            right[v] = vec_load(panel + v * LANES);
        UNROLLED (row, TILE_ROWS) {
            vec left = vec_splat(rows[row][k]);
            UNROLLED (v, PANEL_VECTORS)
                sums[row][v] += left * right[v];
        }
    }
    UNROLLED (row, TILE_ROWS) {
        if ((size_t)row >= c.rows)
            continue;
        float *to = c.values + (size_t)row * c.row_stride;
        UNROLLED (v, PANEL_VECTORS) {
            int count = MAX(lanes_in_vector(lanes, v), 0);
            vec before = adds ? vec_load_first(to + v * LANES, count) : (vec){0};
            vec_store_first(to + v * LANES, alpha * sums[row][v] + before, count);
        }
    }
}

static void multiply_strip(matrix c, float alpha, const product_scratch *packed, size_t depth,
                           bool adds) {
    for (size_t row = 0; row < c.rows; row += TILE_ROWS)
        for (size_t column = 0; column < c.columns; column += PANEL_LANES) {
            size_t lanes = MIN(c.columns - column, (size_t)PANEL_LANES);
            matrix to = matrix_block(c, row, column, MIN(c.rows - row, (size_t)TILE_ROWS), lanes);
            const float *strip = packed->strip + row * STRIP_STRIDE;
            const float *panel = packed->slice + column * depth;
            if (lanes == PANEL_LANES)
                multiply_tile(to, alpha, strip, panel, depth, PANEL_LANES, adds);
            else
                multiply_tile(to, alpha, strip, panel, depth, (int)lanes, adds);
        }
}

/* Into panels of [row][lane], where the lanes are columns. */
static void pack_panels(float *panels, matrix m, int lanes, pack_function *pack) {
    weight_view view = {.groups = 1,
                        .lanes = (int64_t)m.columns,
                        .depth = (int64_t)m.rows,
                        .taps = 1,
                        .lane_stride = (int64_t)m.column_stride,
                        .depth_stride = (int64_t)m.row_stride,
                        .panel_lanes = lanes};
    pack(panels, &view, 0, panel_count(&view), m.values, NULL);
}

void ISA_SYMBOL(multiply_block)(matrix c, float alpha, matrix a, matrix b, bool adds,
                                pack_function *pack, product_scratch *scratch) {
    for (size_t k = 0; k < b.rows; k += SLICE_DEPTH) {
        size_t depth = MIN(b.rows - k, (size_t)SLICE_DEPTH);
        pack_panels(scratch->slice, matrix_block(b, k, 0, depth, b.columns), PANEL_LANES, pack);
        for (size_t row = 0; row < c.rows; row += STRIP_ROWS) {
            size_t rows = MIN(c.rows - row, (size_t)STRIP_ROWS);
            pack_panels(scratch->strip, matrix_block(a, row, k, rows, depth), STRIP_STRIDE, pack);
            multiply_strip(matrix_block(c, row, 0, rows, c.columns), alpha, scratch, depth,
                           adds || k > 0);
        }
    }
}
