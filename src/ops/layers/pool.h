/* Pooling, channels last. */
#ifndef OPS_LAYERS_POOL_H
#define OPS_LAYERS_POOL_H

#include "ops/layers/window.h"

typedef struct pool_params {
    window window;
    bool count_padding; /* Average: taps inside the padding count in the divisor. */
    bool with_choice;   /* Max: the second output is wanted. */
} pool_params;

/* (x) -> y, choice. `choice` has y's shape and holds the first tap that has the maximum, as uint8
 * for windows of up to 256 taps and else as int32. A NaN wins. x may also be uint8, without a
 * choice. */
extern const primitive prim_max_pool;
/* (dy, choice) -> dx */
extern const primitive prim_max_pool_grad;

/* (x) -> y */
extern const primitive prim_average_pool;
/* (dy) -> dx */
extern const primitive prim_average_pool_grad;

/* What the sum for output pixel `pixel` of a sample is divided by. */
int64_t average_pool_divisor(const pool_params *p, int64_t pixel);

#endif
