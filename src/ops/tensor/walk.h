/* Visits every position of a shape, a row at a time, in several strided operands at once.
 *
 *     walk w = walk_over(&y->shape);
 *     walk_add_broadcast(&w, &x->shape);
 *     while (walk_next(&w))
 *         for (int64_t i = 0; i < w.length; i++)
 *             ... x[walk_at(&w, 0, i)] ...
 *
 * Axes that are contiguous in every operand are merged, so rows are as long as they can be. */
#ifndef OPS_TENSOR_WALK_H
#define OPS_TENSOR_WALK_H

#include "graph/shape.h"

enum {
    WALK_OPERANDS = 4
};

typedef struct walk {
    /* The current row: its length, and each operand's first element and stride. */
    int64_t length, start[WALK_OPERANDS], step[WALK_OPERANDS];
    tn_shape outer;
    int64_t index[TN_MAX_RANK], strides[WALK_OPERANDS][TN_MAX_RANK];
    int operand_count;
    bool begun;
} walk;

walk walk_over(const tn_shape *shape);
/* Operands are numbered as they are added. Positions and strides count elements. */
void walk_add(walk *w, int64_t start, const int64_t *strides);
/* A row-major operand of the walk's rank, which stays put along its axes of size 1. */
void walk_add_broadcast(walk *w, const tn_shape *shape);
bool walk_next(walk *w);

static inline int64_t walk_at(const walk *w, int operand, int64_t i) {
    return w->start[operand] + i * w->step[operand];
}

/* Does the whole walk, copying operand 1 in `from` to operand 0 in `to`. */
void walk_copy(walk w, const tn_tensor *to, const tn_tensor *from);

/* Copies `count` elements of `size` bytes. Single elements mostly need no call to memcpy(). */
static inline void copy_elements(void *to, int64_t to_index, const void *from, int64_t from_index,
                                 int64_t count, size_t size) {
    char *target = (char *)to + (size_t)to_index * size;
    const char *source = (const char *)from + (size_t)from_index * size;
    if (count == 1 && size == sizeof(float))
        __builtin_memcpy(target, source, sizeof(float));
    else if (count == 1 && size == 1)
        *target = *source;
    else if (count == 1 && size == sizeof(int64_t))
        __builtin_memcpy(target, source, sizeof(int64_t));
    else
        __builtin_memcpy(target, source, (size_t)count * size);
}

/* A tensor seen as [outer, size, inner] around one axis. */
typedef struct axis_view {
    int64_t outer, size, inner;
} axis_view;

static inline axis_view view_around(const tn_shape *shape, int axis) {
    return (axis_view){shape_product(shape, 0, axis), shape->dims[axis],
                       shape_product(shape, axis + 1, shape->rank)};
}

/* Where element `i` is of one of the outer * inner lines that run along the axis. */
static inline int64_t along_line(axis_view v, int64_t line, int64_t i) {
    return (line / v.inner * v.size + i) * v.inner + line % v.inner;
}

#endif
