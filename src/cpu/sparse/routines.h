/* The loops of the sparse kernels that are compiled for each instruction set.
 *
 * They work on packed data: for each channel, a few slots of one vector each. The lanes of a vector
 * are the same pixel of different tiles. */
#ifndef CPU_SPARSE_ROUTINES_H
#define CPU_SPARSE_ROUTINES_H

#include <stddef.h>
#include <stdint.h>

#include "cpu/isa.h"
#include "ops/layers/clamp.h"

enum {
    MOST_LANES = 16,
    /* The weight gradient takes this many survivors at once, and its rows are padded to suit. */
    GRADIENT_RUN = 4,
    /* All the slots of this many channels are moved together, while they are in the L1 cache. */
    STRETCH = 64,
    OUTSIDE = -1 /* In place of a pixel's index. */
};

enum {
    DOWN,
    ACROSS,
    PLANE_AXES
};

/* The pixels that a tile touches along one axis of a tensor. */
typedef struct view_axis {
    int32_t size, tile_step; /* In pixels. */
    int pieces, slots;
    int32_t *offsets; /* [pieces][slots], from the tile's origin. */
} view_axis;

typedef struct tensor_view {
    view_axis axes[PLANE_AXES];
    int32_t channels;
} tensor_view;

/* Where each lane's tile is. A lane without one has the image OUTSIDE. */
typedef struct tile_group {
    int32_t image[MOST_LANES], tile[PLANE_AXES][MOST_LANES];
} tile_group;

/* Some channels of one piece of a view. */
typedef struct patch {
    const int32_t *pixels; /* [slots][lanes]: the index of a pixel's first float, or OUTSIDE. */
    int slots;
    int32_t first_channel, channels;
    int pitch; /* For packing: the slots that each channel has room for, if more than it fills. */
} patch;

/* The sums that a batch norm needs of the results, for each channel of one patch.
 *
 * Without `normed`, they are of each result's distance from the pivot, and of its square. The pivot
 * is the patch's first result, so they stay small however far the mean is from zero. With it, they
 * are of the results, and of their products with normed - mean. */
typedef struct tally {
    const float *normed, *mean;
    float *pivot, *plain, *product; /* With room for whole vectors. */
} tally;

typedef struct epilogue {
    const float *bias, *residual; /* Either may be NULL, and so may the last two. */
    clamp clamp;
    /* Has the result's shape, and may be its memory. The results are then not clamped, but zero
     * wherever this does not pass the clamp. */
    const float *gate;
    const tally *tally;
} epilogue;

/* The survivors that one target channel has in one block. */
typedef struct sparse_row {
    uint16_t target, count;
} sparse_row;

/* A tile kernel works through some rows and leaves the first five pointers after them. */
typedef struct tile_work {
    const sparse_row *rows;
    const uint16_t *offsets; /* For each survivor: the byte of `source` that pixel 0 reads. */
    const float *weights;
    float *gradients;
    const uint16_t *coupled; /* See sparse_index. */
    const char *source;
    size_t line_bytes; /* From a slot of `source` to the one below it. */
    float *sums;
    const float *factor; /* Packed as the sums are. */
    bool accumulate;     /* Whether there are sums already. */
} tile_work;

typedef void tile_kernel(tile_work *work, int rows);

/* Its pixels take a register each. */
typedef struct tile_shape {
    int size[PLANE_AXES];
    tile_kernel *multiply;  /* sums += weights * source */
    tile_kernel *correlate; /* gradients += factor . source */
    tile_kernel *both;      /* Reads the source once, but a pixel takes two registers. */
} tile_shape;

typedef struct tile_routines {
    const char *names[4]; /* For each pass. */
    int lanes, registers;
    double vector_cycles;  /* The time of a vector operation, relative to AVX2. */
    double product_cycles; /* Of one vector in `multiply`, before that factor. */
    const tile_shape *shapes;
    size_t shape_count;
} tile_routines;

typedef struct packing_routines {
    /* Fills `pixels`, which is [pieces down][pieces across][slots down][slots across][lanes]. */
    void (*locate)(int32_t *pixels, const tensor_view *view, const tile_group *group);
    /* `packed` has room for the channels rounded up to whole vectors. Pixels outside read the
     * STRETCH floats of `padding`, or zeros if that is NULL. */
    void (*pack)(float *packed, const float *tensor, const patch *where, const float *padding);
    void (*unpack)(float *tensor, const float *packed, const patch *where, const epilogue *finish);
    /* As unpack() does for sums of zero, with only a residual or NULL. */
    void (*pass_through)(float *tensor, const float *residual, const patch *where);
} packing_routines;

/* Turns packed sums into packed results, in place. `residual` is packed too, or NULL. */
typedef void convert_routine(float *sums, const float *residual, const patch *where,
                             const void *payload);

ISA_DECLARE_WIDE(const tile_routines, sparse_tiles);
ISA_DECLARE_WIDE(const packing_routines, sparse_packing);

#endif
