#include "query/views.h"

#include "graph/dtype.h"

static bool read_list(const edge *e, tn_shape *list) {
    tn_tensor contents;
    if (!edge_constant(e, &contents) || tn_shape_count(&contents.shape) > TN_MAX_RANK)
        return false;
    list->rank = (int)tn_shape_count(&contents.shape);
    for (int i = 0; i < list->rank; i++)
        list->dims[i] = element_get_integer(contents.dtype, contents.data, (size_t)i);
    return true;
}

static bool has_axis(const tn_shape *list, int axis, int rank) {
    for (int i = 0; i < list->rank; i++)
        if (list->dims[i] == axis || list->dims[i] == axis - rank)
            return true;
    return false;
}

/* `to` starts as the target. */
static bool resolve_target(tn_shape *to, const tn_shape *from) {
    int open = -1;
    for (int axis = 0; axis < to->rank; axis++) {
        if (to->dims[axis] == 0 && axis < from->rank)
            to->dims[axis] = from->dims[axis];
        if (to->dims[axis] == -1)
            to->dims[open = axis] = 1;
    }
    if (!shape_is_valid(to) || !tn_shape_count(to))
        return false;
    if (open >= 0)
        to->dims[open] = (int64_t)(tn_shape_count(from) / tn_shape_count(to));
    return true;
}

static bool insert_axes(tn_shape *to, const tn_shape *from, const tn_shape *axes) {
    to->rank = from->rank + axes->rank;
    for (int axis = 0, next = 0; to->rank <= TN_MAX_RANK && axis < to->rank; axis++)
        to->dims[axis] =
            has_axis(axes, axis, to->rank) || next == from->rank ? 1 : from->dims[next++];
    return to->rank <= TN_MAX_RANK;
}

/* For a node that keeps the order of the elements. */
static bool shape_after(tn_shape *to, const tn_shape *from, const node *n) {
    tn_shape list = {0};
    *to = *from;
    if (node_is(n, "Reshape"))
        return read_list(node_input(n, 1), to) && resolve_target(to, from);
    if (node_is(n, "Unsqueeze"))
        return read_list(node_input(n, 1), &list) && insert_axes(to, from, &list);
    if (node_is(n, "Squeeze")) {
        if (node_input(n, 1) && !read_list(n->inputs[1], &list))
            return false;
        to->rank = 0;
        for (int axis = 0; axis < from->rank; axis++)
            if (list.rank ? !has_axis(&list, axis, from->rank) : from->dims[axis] != 1)
                to->dims[to->rank++] = from->dims[axis];
    } else if (node_is(n, "Flatten")) {
        int64_t axis = node_int(n, "axis", 1);
        int cut = (int)MAX(MIN(axis < 0 ? axis + from->rank : axis, from->rank), 0);
        *to = SHAPE(shape_product(from, 0, cut), shape_product(from, cut, from->rank));
    }
    return true;
}

static bool is_contiguous(const weight_view *v) {
    for (int axis = 0; axis < v->shape.rank; axis++)
        if (v->shape.dims[axis] > 1 &&
            v->strides[axis] != shape_product(&v->shape, axis + 1, v->shape.rank))
            return false;
    return true;
}

static bool reshape_view(weight_view *v, const node *n) {
    weight_view from = *v;
    if (!node_has_flag(n, OPERATOR_KEEPS_ORDER) || !shape_after(&v->shape, &from.shape, n) ||
        tn_shape_count(&v->shape) != tn_shape_count(&from.shape))
        return false;
    if (!shape_equal(&v->shape, &from.shape)) {
        v->has_strides = from.has_strides && is_contiguous(&from);
        shape_strides(&v->shape, v->strides);
    }
    return true;
}

static bool transpose_view(weight_view *v, const node *n) {
    weight_view from = *v;
    unsigned seen = 0;
    for (int axis = 0; axis < from.shape.rank; axis++) {
        int source = transposed_from(n, from.shape.rank, axis);
        if (source < 0 || seen >> source & 1)
            return false;
        seen |= 1u << source;
        v->shape.dims[axis] = from.shape.dims[source];
        v->strides[axis] = from.strides[source];
    }
    return true;
}

weight_view view_of(const edge *e) {
    const weight_view none = {.shape.rank = -1};
    const node *way[MOST_REARRANGEMENTS];
    int steps = 0;
    for (; !edge_is_initializer(e); e = node_input(e->producer, 0)) {
        if (!e || steps == MOST_REARRANGEMENTS || !node_has_flag(e->producer, OPERATOR_REARRANGES))
            return none;
        way[steps++] = e->producer;
    }
    weight_view v = {e, e->shape, .has_strides = true};
    shape_strides(&v.shape, v.strides);
    while (steps--)
        if (!(node_is(way[steps], "Transpose") ? transpose_view : reshape_view)(&v, way[steps]))
            return none;
    return v;
}

int transposed_from(const node *transpose, int rank, int axis) {
    const attribute *order = node_attribute(transpose, "perm", ATTRIBUTE_INTS);
    if (!order)
        return rank - 1 - axis;
    int64_t from = order->count == (size_t)rank ? order->ints[axis] : rank;
    return from < -rank || from >= rank ? -1 : (int)(from < 0 ? from + rank : from);
}

int axis_through(const node *n, int axis, const tn_shape *from, const tn_shape *to) {
    if (axis < 0 || node_copies_floats(n))
        return axis;
    if (node_is(n, "Transpose")) {
        const attribute *order = node_attribute(n, "perm", ATTRIBUTE_INTS);
        int rank = order && order->count <= TN_MAX_RANK ? (int)order->count : from->rank;
        for (int i = 0; i < rank; i++)
            if (transposed_from(n, rank, i) == axis)
                return i;
    } else if (node_has_flag(n, OPERATOR_KEEPS_ORDER) && axis < from->rank) {
        for (int i = 0; i < to->rank; i++)
            if (to->dims[i] == from->dims[axis] &&
                shape_product(to, 0, i) == shape_product(from, 0, axis))
                return i;
    }
    return -1;
}
