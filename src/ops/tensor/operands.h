/* Reading the operands and attributes that many operators have. */
#ifndef OPS_TENSOR_OPERANDS_H
#define OPS_TENSOR_OPERANDS_H

#include "ops/operator.h"

typedef struct axis_list {
    int count, axes[TN_MAX_RANK];
    unsigned bits;
} axis_list;

/* Fails if one is out of range or named twice. */
axis_list lower_axis_list(builder *b, const int64_t *axes, size_t count, int rank);
/* Empty if `v` is NULL. */
axis_list lower_axes(builder *b, const value *v, int rank);
axis_list first_axes(int count);
/* A constant operand with exactly `count` elements. */
void lower_exactly(builder *b, const value *v, const char *what, int64_t *out, int count);
/* Its sizes are as the file gives them, negative ones too. */
tn_shape lower_shape(builder *b, const value *v);
/* An operand with one element, without its axes. It need not be constant. */
value *lower_scalar(builder *b, value *v, const char *what);
/* The place of a text attribute in `choices`, which ends with NULL and starts with the default. */
int lower_choice(builder *b, const node *n, const char *name, const char *const *choices);
/* The element type that an attribute names. float16 is computed in float32. */
tn_dtype lower_dtype(builder *b, const node *n, const char *name, tn_dtype fallback);

/* 0, 1, 2 and so on in int64, along one axis of a tensor whose other axes have size 1. */
value *build_positions(builder *b, int64_t count, int axis, int rank);

#endif
