/* How one pass of a sparse convolution is cut into tiles, blocks and shares for threads.
 *
 * Every pass slides a window over a source tensor and pairs it with a target: x with y or dy, or
 * for the input gradient dy with dx. There, stride s makes s phases: the target pixels at one
 * position modulo s. Each phase has some of the taps, and all share one packing of the source. */
#ifndef CPU_SPARSE_LAYOUT_H
#define CPU_SPARSE_LAYOUT_H

#include "cpu/sparse/routines.h"
#include "ops/layers/conv.h"

typedef enum sparse_pass {
    PASS_FORWARD,
    PASS_GRAD_INPUT,
    PASS_GRAD_WEIGHTS,
    PASS_GRADS,           /* The input gradient's walk, which takes the weights' on its way. */
    PASS_FORWARD_TO_WORDS /* Each four channels of sums become one of the target. */
} sparse_pass;

typedef struct layout_axis {
    int32_t source_size, target_size;
    int32_t taps, dilation, pad;
    bool transposed;
    /* The pixels of a tile are this far apart, with those of the other lanes in between. */
    int32_t spacing;
    int32_t source_step, phases; /* One is the stride, and the other is 1. */
    int32_t tile, tiles;
    /* A window too large for the cache is cut into pieces of consecutive taps. */
    int32_t piece_taps, pieces, slots;
} layout_axis;

typedef struct sparse_layout {
    sparse_pass pass;
    const tile_shape *shape;
    tile_kernel *kernel;
    int lanes;
    layout_axis axes[PLANE_AXES];
    int32_t images, tile_groups;
    int32_t groups, source_channels, target_channels; /* The channels are those of one group. */
    /* Products of the two axes. */
    int32_t pixels, phases, pieces, slots;
    int32_t busy_phases; /* The later ones have no taps, and so no rows. */
    /* A panel is the target channels whose sums are kept together, and a block the source channels
     * that are packed together. Both widths are whole vectors; the counts are for one group. */
    int32_t panel_channels, panels;
    int32_t block_channels, blocks;
    /* The index lists a block's rows strip by strip, and a panel is one or more whole strips. */
    int32_t strip_channels, strips;
    int32_t pitch; /* The slots from one packed channel to the next: at least `slots`. */
    /* A worker takes one share of the tile groups and one of the panels. */
    int tile_shares, panel_shares;
    double cycles; /* The estimate for the busiest worker. */
} sparse_layout;

/* The cheapest layout, or false if the kernels do not handle this convolution. With `any_size`, for
 * a pass that only multiplies, all sizes of a dense or 1x1 layer's input get layouts that have the
 * same index. */
bool sparse_layout_choose(sparse_layout *out, const conv_params *conv, sparse_pass pass,
                          const tile_routines *routines, int threads, bool any_size);
/* Adds all that the index takes from the layout. */
void sparse_layout_add_to_key(weight_key *key, const sparse_layout *layout);

typedef struct tap_place {
    int32_t phase, slot;
} tap_place;

/* Gives a piece's taps their slots so that a tap finds the pixels of a tile in consecutive ones,
 * whatever the stride and dilation, and returns how many there are. Unless they are NULL, it fills
 * `offsets` with each slot's source pixel, and the piece's part of `places`. */
int32_t sparse_layout_piece(const layout_axis *axis, int32_t piece, int32_t *offsets,
                            tap_place *places);

static inline bool is_transposed(sparse_pass pass) {
    return pass == PASS_GRAD_INPUT || pass == PASS_GRADS;
}

/* Whether it makes sums of weighted sources. */
static inline bool multiplies(sparse_pass pass) {
    return pass != PASS_GRAD_WEIGHTS;
}

/* Whether it makes the gradients of the weights. */
static inline bool correlates(sparse_pass pass) {
    return pass == PASS_GRAD_WEIGHTS || pass == PASS_GRADS;
}

static inline int32_t sums_in_target(const sparse_layout *l) {
    return l->pass == PASS_FORWARD_TO_WORDS ? 4 : 1;
}

/* A row is a target channel of one phase. */
static inline int32_t panel_rows(const sparse_layout *l) {
    return l->busy_phases * l->panel_channels;
}

static inline int32_t strip_rows(const sparse_layout *l) {
    return l->busy_phases * l->strip_channels;
}

static inline int32_t panel_blocks(const sparse_layout *l) {
    return l->pieces * l->blocks;
}

/* Counted through all groups. The panel may be one past the last. */
static inline int32_t first_strip(const sparse_layout *l, int32_t panel) {
    return panel / l->panels * l->strips +
           panel % l->panels * (l->panel_channels / l->strip_channels);
}

#endif
