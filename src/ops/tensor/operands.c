#include "ops/tensor/operands.h"

#include <inttypes.h>
#include <string.h>

#include "ops/movement.h"

axis_list lower_axis_list(builder *b, const int64_t *axes, size_t count, int rank) {
    axis_list list = {0};
    for (size_t i = 0; i < count; i++) {
        int axis = lower_axis(b, axes[i], rank);
        REQUIRE(b, !(list.bits >> axis & 1), "names axis %d twice", axis);
        list.bits |= 1u << axis;
        list.axes[list.count++] = axis;
    }
    return list;
}

axis_list lower_axes(builder *b, const value *v, int rank) {
    int64_t axes[TN_MAX_RANK] = {0};
    size_t count = v ? lower_integers(b, v, "axes", axes, TN_MAX_RANK) : 0;
    return lower_axis_list(b, axes, count, rank);
}

axis_list first_axes(int count) {
    axis_list list = {.count = count, .bits = (1u << count) - 1};
    for (int axis = 0; axis < count; axis++)
        list.axes[axis] = axis;
    return list;
}

void lower_exactly(builder *b, const value *v, const char *what, int64_t *out, int count) {
    REQUIRE(b, value_count(v) == (size_t)count, "has %zu values for its %s, not %d", value_count(v),
            what, count);
    lower_integers(b, v, what, out, (size_t)count);
}

tn_shape lower_shape(builder *b, const value *v) {
    tn_shape shape = {0};
    shape.rank = (int)lower_integers(b, v, "sizes", shape.dims, TN_MAX_RANK);
    return shape;
}

value *lower_scalar(builder *b, value *v, const char *what) {
    REQUIRE(b, value_count(v) == 1, "has %zu values for its %s, not one", value_count(v), what);
    return build_reshape(b, v, &(tn_shape){0});
}

int lower_choice(builder *b, const node *n, const char *name, const char *const *choices) {
    const char *text = node_text(n, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (strcmp(text, choices[i]) == 0)
            return i;
    build_fail(b, TN_ERROR_UNSUPPORTED, "has the unknown %s \"%s\"", name, text);
}

tn_dtype lower_dtype(builder *b, const node *n, const char *name, tn_dtype fallback) {
    int64_t number = node_int(n, name, fallback);
    REQUIRE(b, number != TN_UNDEFINED, "has no attribute \"%s\"", name);
    SUPPORT(b, number > 0 && number <= INT8_MAX && tn_dtype_size((tn_dtype)number),
            "gives ONNX's element type %" PRId64 ", which is not supported", number);
    return number == TN_FLOAT16 ? TN_FLOAT32 : (tn_dtype)number;
}

value *build_positions(builder *b, int64_t count, int axis, int rank) {
    tn_shape shape = shape_along(rank, axis, (size_t)count);
    build_spend(b, (double)count);
    value *positions = build_constant(b, TN_INT64, &shape, NULL);
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)positions->data)[i] = i;
    return positions;
}
