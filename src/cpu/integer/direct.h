/* Integer layers with few zeros, where a dot product of bytes is one instruction: a tile of pixels
 * times a panel of weights, in registers. The lanes are channels, so nothing is transposed. */
#ifndef CPU_INTEGER_DIRECT_H
#define CPU_INTEGER_DIRECT_H

#include "cpu/integer/words.h"

enum {
    BYTE_TILE_ROWS = 6,
    BYTE_PANEL_VECTORS = 4
};

/* Some pixels times some consecutive panels. */
typedef struct byte_block {
    const integer_conv_params *params;
    /* A pixel reads `run_words` words at each of the runs' offsets from its own address. */
    const uint8_t *const *pixels;
    const int64_t *runs;
    int64_t pixel_count, run_count, run_words;
    /* A panel has rows of one word for each of its channels, in whole vectors. The first rows are
     * the members of channel_terms, and the rest the weights, run by run. */
    const uint32_t *panels;
    int64_t channels;
    /* At the first pixel and channel. */
    const uint8_t *residual;
    void *result;
} byte_block;

enum {
    PANEL_CORRECTION,
    PANEL_SCALE,
    PANEL_BIAS,
    PANEL_WEIGHTS
};

typedef struct direct_routines {
    void (*multiply)(const byte_block *block); /* NULL for a set on which this does not pay. */
} direct_routines;

ISA_DECLARE_DOT(const direct_routines, byte_tiles);

/* Leaves out->run NULL if the layer is better left to the sparse kernels' sweep. */
tn_status direct_integer_prepare(kernel *out, word_filters *filters, const word_census *census,
                                 cpu_isa isa, int threads);

#endif
