/* Arithmetic on shapes. */
#ifndef GRAPH_SHAPE_H
#define GRAPH_SHAPE_H

#include <thinnet/tensor.h>

/* The most elements in a tensor: byte counts then cannot overflow, nor can sums of them. */
#define MOST_ELEMENTS ((int64_t)1 << 40)

/* SHAPE(2, 3) */
#define SHAPE(...)                                                                                 \
    ((tn_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* Whether the rank and every size are in range, and the product too. */
bool shape_is_valid(const tn_shape *shape);
bool shape_equal(const tn_shape *a, const tn_shape *b);
/* The product of dims[first .. end). */
int64_t shape_product(const tn_shape *shape, int first, int end);
/* Row-major, in elements. */
void shape_strides(const tn_shape *shape, int64_t strides[TN_MAX_RANK]);
/* NumPy's broadcasting; false if the shapes do not allow it. */
bool shape_broadcast(const tn_shape *a, const tn_shape *b, tn_shape *result);

static inline int64_t shape_last(const tn_shape *shape) {
    return shape->rank > 0 ? shape->dims[shape->rank - 1] : 1;
}

/* Of a vector that lies along one axis of `rank`, to broadcast over the others. */
static inline tn_shape shape_along(int rank, int axis, size_t length) {
    tn_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i == axis ? (int64_t)length : 1;
    return shape;
}

/* For messages: printf("%s", shape_text(&s).text) gives "[1, 3, ?]". */
typedef struct shape_string {
    char text[TN_MAX_RANK * 22 + 3];
} shape_string;
shape_string shape_text(const tn_shape *shape);

#endif
