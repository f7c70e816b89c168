/* Primitives that move elements, of any type, and compute nothing. */
#ifndef OPS_MOVEMENT_H
#define OPS_MOVEMENT_H

#include "ir/builder.h"
#include "ops/tensor/walk.h"

typedef struct shape_params {
    tn_shape shape; /* Of the output. */
} shape_params;

/* (x) -> y, a view. */
extern const primitive prim_reshape;
/* (x) -> y of the same rank, repeating axes of size 1. */
extern const primitive prim_expand;

typedef struct transpose_params {
    int order[TN_MAX_RANK]; /* Axis i of y is axis order[i] of x. */
} transpose_params;

/* (x) -> y */
extern const primitive prim_transpose;
/* Its copy, as walk_copy() takes it. */
walk transpose_walk(const transpose_params *p, const tn_shape *x, const tn_shape *y);

typedef struct axis_params {
    int axis;
} axis_params;

/* (x...) -> y */
extern const primitive prim_concat;

typedef struct slice_params {
    tn_shape shape; /* Of the output. */
    int64_t start[TN_MAX_RANK], step[TN_MAX_RANK];
} slice_params;

/* (x) -> y, where y[i] = x[start + i * step]. */
extern const primitive prim_slice;
/* (x) -> y, all zeros but for y[start + i * step] = x[i]. Slice's gradient, and padding. */
extern const primitive prim_unslice;
/* The copy of either, as walk_copy() takes it. */
walk slice_walk(const slice_params *p, const tn_shape *x, const tn_shape *y, bool unslices);
/* A slice that takes everything, to be narrowed from there. */
slice_params slice_of_all(const tn_shape *shape);

/* Each gives `x` itself where it would change nothing. */
value *build_reshape(builder *b, value *x, const tn_shape *shape);
value *build_flatten(builder *b, value *x);
/* Always a prim_transpose, even where only axes of size 1 move: the layout pass reads them. */
value *build_transpose(builder *b, value *x, const int *order);
/* `x` may have fewer axes than `shape`. */
value *build_expand(builder *b, value *x, const tn_shape *shape);
/* Elements [start, start + count) of one axis. */
value *build_narrow(builder *b, value *x, int axis, int64_t start, int64_t count);
/* Puts axes of size 1 in front until there are `rank`. */
value *build_raise_rank(builder *b, value *x, int rank);
/* Drops the axes, all of size 1, whose bits are set. */
value *build_squeeze(builder *b, value *x, unsigned axes);
/* Takes an axis to another place and keeps the order of the others. */
value *build_move_axis(builder *b, value *x, int from, int to);
value *build_slice(builder *b, value *x, const slice_params *params);
value *build_concat(builder *b, int axis, value *const *parts, int count);

/* For permute(). */
void permute_sizes(int64_t *sizes, const int *order, int rank);
/* A permute() for parameters whose first member, an int, is the only axis that they name. */
void permute_leading_axis(void *params, const int *order, int rank);

#endif
