/* Operators whose result is known while planning. */
#include <math.h>

#include "ir/elements.h"
#include "ops/math/broadcast.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"

/* NULL if the node has no attribute "value". */
static value *tensor_attribute(builder *b, const node *n) {
    const attribute *a = node_attribute(n, "value", ATTRIBUTE_TENSOR);
    if (!a)
        return NULL;
    value *v = build_constant(b, a->tensor.dtype, &a->tensor.shape, a->tensor.data);
    return v->dtype == TN_FLOAT16 ? build_cast(b, v, TN_FLOAT32) : v;
}

static void lower_constant(builder *b, lowering *op) {
    static const struct {
        const char *name;
        attribute_kind kind;
        tn_dtype dtype;
        int rank;
    } forms[] = {{"value_float", ATTRIBUTE_FLOAT, TN_FLOAT32, 0},
                 {"value_floats", ATTRIBUTE_FLOATS, TN_FLOAT32, 1},
                 {"value_int", ATTRIBUTE_INT, TN_INT64, 0},
                 {"value_ints", ATTRIBUTE_INTS, TN_INT64, 1}};
    op->out[0] = tensor_attribute(b, op->node);
    for (size_t i = 0; i < COUNT_OF(forms) && !op->out[0]; i++) {
        const attribute *a = node_attribute(op->node, forms[i].name, forms[i].kind);
        if (a)
            op->out[0] =
                build_constant(b, forms[i].dtype, &(tn_shape){forms[i].rank, {(int64_t)a->count}},
                               forms[i].dtype == TN_INT64 ? (const void *)a->ints : a->floats);
    }
    SUPPORT(b, op->out[0], "has no dense, numeric value");
}

static void lower_constant_of_shape(builder *b, lowering *op) {
    tn_shape shape = lower_shape(b, op->in[0]);
    value *fill = tensor_attribute(b, op->node);
    fill = fill ? lower_scalar(b, fill, "value") : build_scalar(b, TN_FLOAT32, 0);
    op->out[0] = build_expand(b, fill, &shape);
}

static int64_t shape_bound(const node *n, const char *name, int fallback, int rank) {
    int64_t axis = node_int(n, name, fallback);
    return axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank);
}

static void lower_shape_of(builder *b, lowering *op) {
    const tn_shape *shape = &op->in[0]->shape;
    int64_t start = shape_bound(op->node, "start", 0, shape->rank);
    int64_t end = shape_bound(op->node, "end", shape->rank, shape->rank);
    op->out[0] = build_constant(b, TN_INT64, &SHAPE(MAX(end - start, 0)), shape->dims + start);
}

static void lower_size(builder *b, lowering *op) {
    op->out[0] = build_scalar(b, TN_INT64, (double)value_count(op->in[0]));
}

/* Rounded, if at all, only where it is far too long for a tensor. */
static double integer_range_length(value *const *in) {
    int64_t start = element_get_integer(in[0]->dtype, in[0]->data, 0);
    int64_t limit = element_get_integer(in[1]->dtype, in[1]->data, 0);
    int64_t delta = element_get_integer(in[2]->dtype, in[2]->data, 0);
    if (delta == 0 || (delta > 0 ? limit <= start : limit >= start))
        return 0;
    uint64_t span = (uint64_t)MAX(start, limit) - (uint64_t)MIN(start, limit);
    uint64_t length = (span - 1) / (delta > 0 ? (uint64_t)delta : 0 - (uint64_t)delta) + 1;
    return (double)length;
}

/* Where the data decides it, a Range is most often the steps of a sequence. */
static const double GUESSED_LIMIT = 128;

static void lower_range(builder *b, lowering *op) {
    value **in = op->in;
    build_elements(b, in[1], "limit", GUESSED_LIMIT);
    double start = lower_number(b, in[0], "start", 0), limit = lower_number(b, in[1], "limit", 0);
    double delta = lower_number(b, in[2], "delta", 0);
    REQUIRE(b, delta != 0, "has a delta of 0");
    common_dtype(b, in[0], in[1]);
    tn_dtype dtype = common_dtype(b, in[0], in[2]);
    double length =
        dtype_is_float(dtype) ? ceil((limit - start) / delta) : integer_range_length(in);
    REQUIRE(b, length <= (double)MOST_ELEMENTS, "has the impossible length %g", length);
    value *steps = build_cast(b, build_positions(b, (int64_t)fmax(length, 0), 0, 1), dtype);
    value *offsets = build_binary(b, BINARY_MUL, steps, lower_scalar(b, in[2], "delta"));
    op->out[0] = build_binary(b, BINARY_ADD, offsets, lower_scalar(b, in[0], "start"));
}

const op_def op_constant = {
    .name = "Constant",
    .fewest_inputs = 0,
    .most_inputs = 0,
    .lower = lower_constant,
    .limits = "no strings or sparse tensors",
};
const op_def op_constant_of_shape = {
    .name = "ConstantOfShape",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_constant_of_shape,
};
const op_def op_shape = {"Shape", 1, 1, lower_shape_of, .flags = OPERATOR_READS_SHAPE};
const op_def op_size = {"Size", 1, 1, lower_size, .flags = OPERATOR_READS_SHAPE};
const op_def op_range = {
    .name = "Range",
    .fewest_inputs = 3,
    .most_inputs = 3,
    .lower = lower_range,
    .roles = {ROLE_SETTING, ROLE_SETTING, ROLE_SETTING},
};
