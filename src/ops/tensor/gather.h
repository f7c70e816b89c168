/* Reading and writing by index. */
#ifndef OPS_TENSOR_GATHER_H
#define OPS_TENSOR_GATHER_H

#include "ir/builder.h"

typedef struct gather_params {
    int axis;
    tn_shape table; /* The shape of x. */
} gather_params;

/* (x, indices) -> y */
extern const primitive prim_gather;

/* In the result, the axes of `indices` take the place of `axis`. */
value *build_gather(builder *b, value *x, value *indices, int axis);

void require_indices(builder *b, const value *indices);
/* Element `i` of `indices` as a position on an axis of `size`; negative ones count from the end. */
tn_status index_at(int64_t *out, const tn_tensor *indices, int64_t i, int64_t size);

/* Indices of several axes, turned into positions in a tensor whose leading axes are merged. */
typedef struct located {
    value *table;     /* The tensor with those axes merged. */
    value *positions; /* Along its first axis. */
} located;

/* As GatherElements and ScatterElements read their indices. */
located locate_elements(builder *b, value *x, value *indices, int64_t axis);
/* As GatherND and ScatterND do. */
located locate_tuples(builder *b, value *x, value *indices, int64_t batch_axes);

/* The table with `updates` in the place of what lies at the positions. */
value *build_scatter(builder *b, located at, value *updates);
/* The same, but they are added to it. */
value *build_scatter_add(builder *b, located at, value *updates);

#endif
