#include "onnx/fused/partial_shapes.h"

#include "base/checked.h"
#include "graph/dtype.h"
#include "graph/subgraph.h"
#include "query/facts.h"

static const partial_shape UNKNOWN = {-1, -1};

typedef struct inference {
    const node *node;
    int position;
    const partial_shape *known;
} inference;

static partial_shape operand(const inference *f, int input) {
    const edge *e = node_input(f->node, input);
    return e ? f->known[e->index] : UNKNOWN;
}

/* An element of a constant list. A negative `index` counts from the end. */
static int64_t element_of(const edge *e, int64_t index, int64_t fallback) {
    tn_tensor list;
    int64_t count = edge_constant(e, &list) ? (int64_t)tn_shape_count(&list.shape) : 0;
    index += index < 0 ? count : 0;
    return index >= 0 && index < count ? element_get_integer(list.dtype, list.data, (size_t)index)
                                       : fallback;
}

/* The length of a list of axes or sizes, or -1. */
static int length_of(const inference *f, int input) {
    int64_t width = operand(f, input).width;
    return width <= TN_MAX_RANK ? (int)width : -1;
}

static bool may_be_last(int64_t axis, int rank) {
    return rank < 0 || axis == -1 || axis == rank - 1;
}

/* Whether a constant list of axes is known to leave the last one out. */
static bool spares_last(const inference *f, int input, int rank) {
    for (int i = 0; i < length_of(f, input); i++)
        if (may_be_last(element_of(f->node->inputs[input], i, -1), rank))
            return false;
    return length_of(f, input) > 0;
}

static partial_shape infer_same(const inference *f) {
    return f->position ? UNKNOWN : operand(f, 0);
}

static partial_shape infer_dynamic_quantizer(const inference *f) {
    return f->position ? (partial_shape){0, 1} : operand(f, 0);
}

static partial_shape infer_same_rank(const inference *f) {
    return (partial_shape){operand(f, 0).rank, -1};
}

static partial_shape infer_matrix(const inference *f) {
    bool has_width = node_is(f->node, "Gemm") && !node_int(f->node, "transB", 0);
    return (partial_shape){2, has_width ? operand(f, 1).width : -1};
}

static partial_shape infer_broadcast(const inference *f) {
    partial_shape y = operand(f, 0);
    for (int i = 1; i < f->node->input_count; i++) {
        partial_shape x = operand(f, i);
        bool has_ranks = x.rank >= 0 && y.rank >= 0;
        if (has_ranks && y.rank <= 1 && x.rank > y.rank)
            y.rows = x.rows;
        else if (!has_ranks || (x.rows != y.rows && x.rank > 1))
            y.rows = NULL;
        y.rank = has_ranks ? MAX(x.rank, y.rank) : -1;
        y.width = y.width == 1 || x.width > 1 ? x.width : y.width;
    }
    return y;
}

static partial_shape infer_product(const inference *f) {
    partial_shape a = operand(f, 0), b = operand(f, 1);
    if (b.rank < 2)
        return UNKNOWN;
    return (partial_shape){a.rank < 2 ? -1 : MAX(a.rank, b.rank), b.width,
                           b.rank == 2 ? a.rows : NULL};
}

static partial_shape infer_transpose(const inference *f) {
    const attribute *order = node_attribute(f->node, "perm", ATTRIBUTE_INTS);
    if (!order || !order->count || order->count > TN_MAX_RANK)
        return infer_same_rank(f);
    int rank = (int)order->count;
    return (partial_shape){rank, order->ints[rank - 1] == rank - 1 ? operand(f, 0).width : -1};
}

static partial_shape infer_reshape(const inference *f) {
    const edge *sizes = node_input(f->node, node_is(f->node, "Reshape"));
    if (sizes && node_is(sizes->producer, "Concat") && sizes->producer->input_count)
        sizes = sizes->producer->inputs[sizes->producer->input_count - 1];
    int64_t last = element_of(sizes, -1, -1);
    return (partial_shape){length_of(f, node_is(f->node, "Reshape")), last > 0 ? last : -1};
}

static partial_shape infer_expand(const inference *f) {
    int rank = operand(f, 0).rank, length = length_of(f, 1);
    return (partial_shape){rank < 0 || length < 0 ? -1 : MAX(rank, length), -1};
}

static partial_shape infer_unsqueeze(const inference *f) {
    partial_shape x = operand(f, 0);
    int rank = x.rank < 0 || length_of(f, 1) < 0 ? -1 : x.rank + length_of(f, 1);
    return (partial_shape){rank, !x.rank || spares_last(f, 1, rank) ? x.width : -1};
}

/* Squeeze and the reductions. */
static partial_shape infer_reduction(const inference *f) {
    partial_shape x = operand(f, 0);
    bool keeps = !node_is(f->node, "Squeeze") && node_int(f->node, "keepdims", 1);
    int rank = keeps ? x.rank : x.rank < 0 || length_of(f, 1) < 1 ? -1 : x.rank - length_of(f, 1);
    return (partial_shape){rank, spares_last(f, 1, x.rank) ? x.width : -1};
}

static partial_shape infer_concat(const inference *f) {
    int rank = -1;
    for (int i = 0; i < f->node->input_count; i++)
        rank = MAX(rank, operand(f, i).rank);
    bool joins_last = may_be_last(node_int(f->node, "axis", -1), rank);
    int64_t width = rank < 0 ? -1 : 0;
    for (int i = 0; i < f->node->input_count && width >= 0; i++) {
        int64_t part = operand(f, i).width;
        width = part < 0 || width > MOST_ELEMENTS ? -1 : joins_last ? width + part : part;
    }
    return (partial_shape){rank, width};
}

static partial_shape infer_split(const inference *f) {
    partial_shape x = operand(f, 0);
    int parts = f->node->output_count;
    if (x.rank < 0 || !may_be_last(node_int(f->node, "axis", 0), x.rank))
        return (partial_shape){x.rank, x.rank < 0 ? -1 : x.width};
    x.width = node_input(f->node, 1) ? element_of(f->node->inputs[1], f->position, -1)
              : x.width % parts      ? -1
                                     : x.width / parts;
    return x;
}

static int64_t clamp_index(int64_t index, int64_t length) {
    return index < 0 ? MAX(index, -length) + length : MIN(index, length);
}

static partial_shape infer_slice(const inference *f) {
    const node *n = f->node;
    partial_shape x = operand(f, 0);
    if (spares_last(f, 3, x.rank))
        return (partial_shape){x.rank, x.width};
    int64_t start = element_of(node_input(n, 1), 0, INT64_MIN);
    int64_t end = element_of(node_input(n, 2), 0, INT64_MIN);
    if (x.rank != 1 || x.width < 0 || start == INT64_MIN || end == INT64_MIN ||
        (node_input(n, 4) && element_of(n->inputs[4], 0, 0) != 1))
        return (partial_shape){x.rank, -1};
    return (partial_shape){1, MAX(clamp_index(end, x.width) - clamp_index(start, x.width), 0)};
}

static partial_shape infer_gather(const inference *f) {
    partial_shape x = operand(f, 0), indices = operand(f, 1);
    bool picks_last = may_be_last(node_int(f->node, "axis", 0), x.rank);
    return (partial_shape){x.rank < 1 || indices.rank < 0 ? -1 : x.rank + indices.rank - 1,
                           !picks_last   ? x.width
                           : x.rank == 1 ? indices.width
                                         : -1};
}

static partial_shape infer_shape(const inference *f) {
    int rank = operand(f, 0).rank;
    if (rank < 0)
        return (partial_shape){1, -1};
    int64_t start = clamp_index(node_int(f->node, "start", 0), rank);
    return (partial_shape){1, MAX(clamp_index(node_int(f->node, "end", rank), rank) - start, 0)};
}

static partial_shape infer_list(const inference *f) {
    (void)f;
    return (partial_shape){1, -1};
}

static partial_shape infer_choice(const inference *f) {
    int first = node_subgraph(f->node, "then_branch"),
        second = node_subgraph(f->node, "else_branch");
    if (first < 0 || second < 0)
        return UNKNOWN;
    partial_shape a = operand(f, first + 1 + f->position), b = operand(f, second + 1 + f->position);
    return (partial_shape){a.rank == b.rank ? a.rank : -1, a.width == b.width ? a.width : -1};
}

/* Its `rows` lie outside, where the nodes of the subgraph may not read them. */
static partial_shape infer_capture(const inference *f) {
    if (!f->node->subgraph || f->position < entry_first_capture(f->node))
        return UNKNOWN;
    partial_shape outer = operand(f, entry_captured_input(f->node, f->position));
    return (partial_shape){outer.rank, outer.width};
}

static const struct {
    const char *op_types;
    partial_shape (*infer)(const inference *f);
} RULES[] = {
    {"Abs BatchNormalization Cast CastLike Ceil Celu Clip Cos CumSum DequantizeLinear Dropout Elu "
     "Erf Exp Floor Gelu GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization "
     "IsInf IsNaN LRN LayerNormalization LeakyRelu Log LogSoftmax LpNormalization Mish Neg Not "
     "PRelu QuantizeLinear RMSNormalization Reciprocal Relu RotaryEmbedding Round ScatterElements "
     "ScatterND Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Swish Tanh ThresholdedRelu "
     "Trilu",
     infer_same},
    {"Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub "
     "Sum Where Xor",
     infer_broadcast},
    {"AveragePool Conv ConvInteger ConvTranspose DepthToSpace GatherElements GlobalAveragePool "
     "GlobalMaxPool MaxPool Pad Resize SpaceToDepth Tile",
     infer_same_rank},
    {"ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Squeeze",
     infer_reduction},
    {"Concat", infer_concat},
    {"ConstantOfShape Reshape", infer_reshape},
    {"DynamicQuantizeLinear", infer_dynamic_quantizer},
    {"Expand", infer_expand},
    {"Flatten Gemm", infer_matrix},
    {"Gather", infer_gather},
    {"If", infer_choice},
    {"MatMul MatMulInteger", infer_product},
    {"Range", infer_list},
    {"Shape", infer_shape},
    {"Slice", infer_slice},
    {"Split", infer_split},
    {"Transpose", infer_transpose},
    {"Unsqueeze", infer_unsqueeze},
};

partial_shape declared_shape(edge *e) {
    tn_tensor contents;
    const tn_shape *shape = edge_constant(e, &contents) ? &contents.shape : &e->shape;
    return (partial_shape){shape->rank, shape->rank < 0 ? -1 : shape_last(shape), e};
}

partial_shape infer_partial_shape(const node *n, int position, const partial_shape *known) {
    size_t i = 0;
    while (i < COUNT_OF(RULES) && !node_is_any(n, RULES[i].op_types))
        i++;
    const inference f = {n, position, known};
    partial_shape y = (i < COUNT_OF(RULES) ? RULES[i].infer : infer_capture)(&f);
    partial_shape declared = declared_shape(n->outputs[position]);
    return (partial_shape){y.rank >= 0 && y.rank <= TN_MAX_RANK ? y.rank : declared.rank,
                           y.width >= 0 && y.width <= MOST_ELEMENTS ? y.width : declared.width,
                           y.rows ? y.rows : declared.rows};
}
