/* What direct.c works out once, and the kernels that run on it. */
#ifndef CPU_DIRECT_KERNELS_H
#define CPU_DIRECT_KERNELS_H

#include "base/memory.h"
#include "base/parallel.h"
#include "cpu/direct/panels.h"
#include "cpu/direct/tiling.h"
#include "ops/layers/conv.h"

enum {
    /* The weight gradient takes CHUNK_ROWS pixels at a time, of which it packs BLOCK_LANES channels
     * of dy, to stay in L2, and then one strip of STRIP_WIDTH of x's taps and channels. */
    CHUNK_ROWS = 128,
    BLOCK_LANES = 256,
    STRIP_WIDTH = 8 * TILE_ROWS
};

typedef struct direct_state {
    weight_view weights;
    tiling tiles;
    clamp clamp;
    pack_function *pack;
    unpack_function *unpack;
    const float *packed; /* All the panels, if the weights are constant. */
    /* A task is one share of the pixels with one share of the weights. */
    int64_t pixel_parts, weight_parts;
    bool in_bands; /* Whether each thread has its own tasks, and their pixels are a band. */
    int threads;
    /* The scratch has `shared_bytes`, then `own_bytes` for each thread. */
    size_t shared_bytes, own_bytes;
} direct_state;

/* Where an output pixel's first tap would read: in x, in floats, and along each axis. */
typedef struct pixel_origin {
    int64_t offset, at[WINDOW_AXES];
    bool inside; /* Whether all its taps are. */
} pixel_origin;

/* A thread's own scratch for the weight gradient. The spare rows keep panels out of each other's
 * cache sets, and let the strip be written in whole vectors. */
typedef struct gradient_scratch {
    _Alignas(CACHE_LINE) float dy[BLOCK_LANES * (CHUNK_ROWS + 1)]; /* [panel][row][lane] */
    float strip[(CHUNK_ROWS + 1) * STRIP_WIDTH];
    int32_t dy_rows[CHUNK_ROWS]; /* Where in a panel of dy each row of the strip belongs. */
    pixel_origin origins[CHUNK_ROWS];
} gradient_scratch;

static inline int64_t strip_count(const weight_view *v) {
    return divide_up(v->taps * v->depth, STRIP_WIDTH);
}

static inline int64_t blocks_in_group(const weight_view *v) {
    return divide_up(v->lanes, BLOCK_LANES);
}

/* The runs come first in the scratch of a thread that walks over tiles. */
static inline size_t run_list_bytes(const weight_view *v) {
    return round_up((size_t)v->taps * sizeof(tap_run), CACHE_LINE);
}

static inline void *own_scratch(const kernel_call *call, int thread) {
    const direct_state *self = call->state;
    return worker_scratch(call, self->shared_bytes, thread, self->threads);
}

typedef tn_status direct_kernel(const kernel_call *call);
ISA_DECLARE_WIDE(direct_kernel, direct_layer); /* prim_conv and prim_conv_grad_input. */
ISA_DECLARE_WIDE(direct_kernel, direct_gradient);
ISA_DECLARE_WIDE(direct_kernel, direct_thin_gradient);

#endif
