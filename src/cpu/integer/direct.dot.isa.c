/* The micro-kernel of the direct integer convolution: it multiplies a tile of pixels by a panel of
 * weights with dot products of bytes, and requantizes the sums while they are in registers. */
#include "cpu/integer/direct.h"

#include "cpu/integer/requantize.h"
#include "cpu/vec_dot.h"

#if VEC_REGISTERS == 32 && DOT_PAIR_LIMIT == 256
enum {
    PANEL_LANES = BYTE_PANEL_VECTORS * LANES,
    SHORT_ROWS = 4,
    /* Between them, a block's first tiles fetch as many weights again as it has, for the next. */
    FETCHING_TILES = 8
};

typedef ivec tile_sums[BYTE_TILE_ROWS][BYTE_PANEL_VECTORS];

typedef struct tile {
    const byte_block *block;
    int64_t pixel, channel;
    int rows, lanes;
    const ivec *panel;
    const char *ahead;
    size_t ahead_step;
} tile;

VEC_INLINE void multiply(tile_sums sums, tile *t, int rows, int vectors) {
    const byte_block *b = t->block;
    const uint8_t *pixels[BYTE_TILE_ROWS];
    UNROLLED (row, rows) {
        pixels[row] = b->pixels[t->pixel + MIN(row, t->rows - 1)];
        UNROLLED (v, vectors)
            sums[row][v] = t->panel[PANEL_CORRECTION * vectors + v];
    }
    const ivec *weights = t->panel + PANEL_WEIGHTS * vectors;
    const char *ahead = t->ahead;
    const size_t ahead_step = t->ahead_step;
    const int64_t *run = b->runs, *last_run = run + b->run_count - 1;
    const int64_t run_bytes = b->run_words * WORD_BYTES;
    /* One loop: around an inner one, GCC moves the sums between registers at every step. */
    for (int64_t at = *run, end = at + run_bytes;; weights += vectors, ahead += ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        UNROLLED (row, rows) {
            ivec x = ivec_splat_word(pixels[row] + at);
            UNROLLED (v, vectors)
                sums[row][v] = ivec_dot_bytes(sums[row][v], x, weights[v]);
        }
        at += WORD_BYTES;
        if (__builtin_expect(at == end, 0)) {
            if (run == last_run)
                break;
            at = *++run;
            end = at + run_bytes;
        }
    }
    t->ahead = ahead + ahead_step;
}

typedef enum outcome {
    TO_FLOATS,
    TO_BYTES,
    TO_BYTES_WITH_RESIDUAL
} outcome;

VEC_INLINE void finish(tile_sums sums, const tile *t, int rows, int vectors, int lanes,
                       outcome kind) {
    const byte_block *b = t->block;
    const requantization then = b->params->then;
    const clamp bounds = b->params->conv.clamp;
    const int64_t stride = b->params->conv.out_channels, first = t->pixel * stride + t->channel;
    const vec *terms = (const vec *)t->panel;
    const uint8_t *residual = b->residual;
    void *result = b->result;
    const int filled = t->rows;
    UNROLLED (v, vectors) {
        const vec scale = terms[PANEL_SCALE * vectors + v], bias = terms[PANEL_BIAS * vectors + v];
        const int count = v < vectors - 1 ? LANES : lanes - v * LANES;
        UNROLLED (row, rows) {
            if (row >= filled)
                continue;
            int64_t at = first + row * stride + v * LANES;
            vec y = vec_clamp_to(vec_of_integers(sums[row][v]) * scale + bias, bounds);
            if (kind == TO_BYTES_WITH_RESIDUAL)
                y = add_residual(y, ivec_load_bytes(residual + at, count), &then);
            if (kind == TO_FLOATS)
                vec_store_first((float *)result + at, y, count);
            else
                ivec_store_bytes((uint8_t *)result + at, round_into_lanes(y, then.zero), count);
        }
    }
}

VEC_INLINE void compute(tile *t, int rows, int vectors, int lanes) {
    tile_sums sums;
    multiply(sums, t, rows, vectors);
    if (!t->block->params->requantizes)
        finish(sums, t, rows, vectors, lanes, TO_FLOATS);
    else if (t->block->residual)
        finish(sums, t, rows, vectors, lanes, TO_BYTES_WITH_RESIDUAL);
    else
        finish(sums, t, rows, vectors, lanes, TO_BYTES);
}

/* Each is a function of its own, so that it has all the registers. */
#define DEFINE_COMPUTE(name, rows, vectors, lanes)                                                 \
    __attribute__((noinline)) static void name(tile *t) {                                          \
        compute(t, rows, vectors, lanes);                                                          \
    }

DEFINE_COMPUTE(compute_whole, BYTE_TILE_ROWS, BYTE_PANEL_VECTORS, PANEL_LANES)
DEFINE_COMPUTE(compute_short, SHORT_ROWS, BYTE_PANEL_VECTORS, PANEL_LANES)
DEFINE_COMPUTE(compute_single, 1, BYTE_PANEL_VECTORS, PANEL_LANES)
DEFINE_COMPUTE(compute_ragged_1, BYTE_TILE_ROWS, 1, t->lanes)
DEFINE_COMPUTE(compute_ragged_2, BYTE_TILE_ROWS, 2, t->lanes)
DEFINE_COMPUTE(compute_ragged_3, BYTE_TILE_ROWS, 3, t->lanes)
DEFINE_COMPUTE(compute_ragged_4, BYTE_TILE_ROWS, 4, t->lanes)

static void multiply_block(const byte_block *b) {
    static void (*const ragged[BYTE_PANEL_VECTORS])(tile *) = {compute_ragged_1, compute_ragged_2,
                                                               compute_ragged_3, compute_ragged_4};
    const int64_t panel_rows = PANEL_WEIGHTS + b->run_count * b->run_words;
    tile t = {.block = b,
              .ahead = (const char *)((const ivec *)b->panels +
                                      panel_rows * divide_up(b->channels, LANES))};
    for (; t.pixel < b->pixel_count; t.pixel += BYTE_TILE_ROWS) {
        t.rows = (int)MIN(b->pixel_count - t.pixel, BYTE_TILE_ROWS);
        t.ahead_step = t.pixel < FETCHING_TILES * BYTE_TILE_ROWS
                           ? BYTE_PANEL_VECTORS * sizeof(ivec) / FETCHING_TILES
                           : 0;
        t.panel = (const ivec *)b->panels;
        for (t.channel = 0; t.channel < b->channels; t.channel += PANEL_LANES) {
            t.lanes = (int)MIN(b->channels - t.channel, PANEL_LANES);
            if (t.lanes < PANEL_LANES)
                ragged[(t.lanes - 1) / LANES](&t);
            else if (t.rows > SHORT_ROWS)
                compute_whole(&t);
            else
                (t.rows > 1 ? compute_short : compute_single)(&t);
            if (t.lanes == PANEL_LANES)
                t.panel += panel_rows * BYTE_PANEL_VECTORS;
        }
    }
}

const direct_routines ISA_SYMBOL(byte_tiles) = {multiply_block};
#else
const direct_routines ISA_SYMBOL(byte_tiles) = {NULL};
#endif
