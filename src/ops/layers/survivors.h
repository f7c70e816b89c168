/* Converts between a pruned parameter's survivors and the dense tensor, for whatever has no sparse
 * kernel. */
#ifndef OPS_LAYERS_SURVIVORS_H
#define OPS_LAYERS_SURVIVORS_H

#include "ops/layers/conv.h"

typedef struct survivors_params {
    pattern pattern;
    tn_shape shape; /* Of the dense tensor. */
} survivors_params;

/* (survivors) -> dense */
extern const primitive prim_spread_survivors;
/* (dense) -> survivors */
extern const primitive prim_collect_survivors;
/* (survivors, indices) -> what a gather along the first axis of the dense tensor would give */
extern const primitive prim_survivor_rows;

/* An infer() whose output has one float for each survivor. */
void infer_survivors(builder *b, instruction *self);

/* The first survivor in [begin, end) that lies at `limit` or beyond. */
static inline int64_t survivors_until(const uint32_t *positions, int64_t begin, int64_t end,
                                      size_t limit) {
    while (begin < end) {
        int64_t middle = begin + (end - begin) / 2;
        if (positions[middle] < limit)
            begin = middle + 1;
        else
            end = middle;
    }
    return begin;
}

#endif
