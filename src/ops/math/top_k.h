/* The largest or smallest elements along an axis, in order. */
#ifndef OPS_MATH_TOP_K_H
#define OPS_MATH_TOP_K_H

#include "ir/builder.h"

typedef struct top_k_params {
    int axis;
    bool largest;
    int64_t k;
} top_k_params;

/* (x) -> y, int64 indices; both have size k along the axis. The first of equals comes first, and a
 * NaN is larger than any number, as in NumPy and PyTorch. */
extern const primitive prim_top_k;

#endif
