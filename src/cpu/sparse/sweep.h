/* One worker's walk over its tiles, panels and blocks. */
#ifndef CPU_SPARSE_SWEEP_H
#define CPU_SPARSE_SWEEP_H

#include "cpu/sparse/index.h"
#include "cpu/sparse/queue.h"
#include "cpu/sparse/totals.h"
#include "cpu/sparse/views.h"

typedef struct sweep {
    const sparse_layout *layout;
    const sparse_index *index;
    const sparse_views *views;
    const packing_routines *packing;
    const float *source, *padding;
    const float *weights; /* For each entry of the index. */
    /* These have the target's shape. A pass that correlates reads one, and one that multiplies
     * writes the other. */
    const float *factor;
    float *result;
    epilogue finish; /* Without a tally: the worker brings its own. */
    /* If there are any, the worker adds to those of its panels. See `tally` for the other two. */
    totals totals;
    const float *normed, *mean;
    /* If there is one, it takes the sums and the residual, and stands for the rest of `finish`. */
    convert_routine *convert;
    const void *payload;
    /* With these, workers help each other. Sums over tiles would then depend on who did which. */
    tile_queue *queues;
} sweep;

/* Of each worker; a multiple of the cache line. */
size_t sparse_sweep_scratch_bytes(const sparse_layout *layout);

/* If the pass correlates, `gradients` has a place for each entry of the index, and the worker sets
 * those in its panels to their sums over its tiles. */
void sparse_sweep(const sweep *job, int tile_share, int panel_share, float *gradients,
                  void *scratch);

#endif
