#include "ops/tensor/walk.h"

#include <string.h>

walk walk_over(const tn_shape *shape) {
    return (walk){.outer = *shape};
}

void walk_add(walk *w, int64_t start, const int64_t *strides) {
    w->start[w->operand_count] = start;
    memcpy(w->strides[w->operand_count++], strides, (size_t)w->outer.rank * sizeof *strides);
}

void walk_add_broadcast(walk *w, const tn_shape *shape) {
    int64_t strides[TN_MAX_RANK] = {0};
    shape_strides(shape, strides);
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == 1)
            strides[axis] = 0;
    walk_add(w, 0, strides);
}

static bool continues(const walk *w, int outer, int inner) {
    for (int k = 0; k < w->operand_count; k++)
        if (w->strides[k][outer] != w->strides[k][inner] * w->outer.dims[inner])
            return false;
    return true;
}

static void merge_axes(walk *w) {
    int64_t *dims = w->outer.dims;
    int rank = 0;
    for (int axis = 0; axis < w->outer.rank; axis++) {
        if (dims[axis] == 1)
            continue;
        if (rank > 0 && continues(w, rank - 1, axis))
            dims[rank - 1] *= dims[axis];
        else
            dims[rank++] = dims[axis];
        for (int k = 0; k < w->operand_count; k++)
            w->strides[k][rank - 1] = w->strides[k][axis];
    }
    w->outer.rank = rank;
}

static bool begin(walk *w) {
    if (tn_shape_count(&w->outer) == 0)
        return false;
    merge_axes(w);
    w->begun = true;
    w->length = shape_last(&w->outer);
    if (w->outer.rank > 0) {
        w->outer.rank--;
        for (int k = 0; k < w->operand_count; k++)
            w->step[k] = w->strides[k][w->outer.rank];
    }
    return true;
}

bool walk_next(walk *w) {
    if (!w->begun)
        return begin(w);
    for (int axis = w->outer.rank - 1; axis >= 0; axis--) {
        bool wraps = w->index[axis] + 1 == w->outer.dims[axis];
        int64_t move = wraps ? -w->index[axis] : 1;
        w->index[axis] += move;
        for (int k = 0; k < w->operand_count; k++)
            w->start[k] += move * w->strides[k][axis];
        if (!wraps)
            return true;
    }
    return false;
}

void walk_copy(walk w, const tn_tensor *to, const tn_tensor *from) {
    size_t size = tn_dtype_size(to->dtype);
    while (walk_next(&w)) {
        int64_t run = w.step[0] == 1 && w.step[1] == 1 ? w.length : 1;
        for (int64_t i = 0; i < w.length; i += run)
            copy_elements(to->data, walk_at(&w, 0, i), from->data, walk_at(&w, 1, i), run, size);
    }
}
