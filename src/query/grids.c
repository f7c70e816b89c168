#include "query/grids.h"

#include "graph/dtype.h"
#include "query/facts.h"

enum {
    MOST_REARRANGEMENTS = 16
};

static bool pads_with_zero(const node *n) {
    tn_tensor fill;
    if (strcmp(node_text(n, "mode", "constant"), "constant") != 0 || !node_input(n, 2))
        return true;
    return edge_constant(n->inputs[2], &fill) && tn_shape_count(&fill.shape) == 1 &&
           element_get_real(fill.dtype, fill.data, 0) == 0;
}

bool node_copies_floats(const node *n) {
    if (!n || !node_input(n, 0) || !node_first_output(n))
        return false;
    if (node_is(n, "Cast"))
        return node_int(n, "to", 0) == TN_FLOAT32 || node_int(n, "to", 0) == TN_FLOAT16;
    return node_is_any(n, "Identity Dropout");
}

bool node_keeps_grid(const node *n) {
    if (!n || !node_input(n, 0))
        return false;
    if (node_is(n, "Pad"))
        return pads_with_zero(n);
    if (node_is(n, "Resize"))
        return strcmp(node_text(n, "mode", "nearest"), "nearest") == 0 &&
               node_float(n, "extrapolation_value", 0) == 0;
    return node_copies_floats(n) ||
           node_is_any(n, "DepthToSpace Expand Flatten Gather GlobalMaxPool MaxPool Relu Reshape "
                          "Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze");
}

static const edge *kept_from(const edge *e) {
    const node *n = e->producer;
    return node_keeps_grid(n) && (e == n->outputs[0] || node_is(n, "Split")) ? n->inputs[0] : NULL;
}

const edge *grid_source(const edge *e) {
    while (e && !edge_is_quantized(e))
        e = kept_from(e);
    return e;
}

const edge *grid_source_above(const edge *e) {
    return grid_source(kept_from(e));
}

/* The axis of a Transpose's input that became `axis`, where that has `rank` axes; -1 if the node
 * is malformed. */
static int transposed_from(const node *n, int axis, int rank) {
    const attribute *order = node_attribute(n, "perm", ATTRIBUTE_INTS);
    if (!order)
        return rank - 1 - axis;
    bool fits = order->count == (size_t)rank && order->ints[axis] >= 0 && order->ints[axis] < rank;
    return fits ? (int)order->ints[axis] : -1;
}

static tn_shape reshaped(const node *n, const tn_shape *from) {
    tn_tensor target;
    tn_shape unknown = {.rank = -1};
    if (!edge_constant(node_input(n, 1), &target) || tn_shape_count(&target.shape) > TN_MAX_RANK)
        return unknown;
    tn_shape to = {.rank = (int)tn_shape_count(&target.shape)};
    int open = -1;
    for (int i = 0; i < to.rank; i++) {
        int64_t size = element_get_integer(target.dtype, target.data, (size_t)i);
        open = size == -1 ? i : open;
        to.dims[i] = size == -1 ? 1 : size == 0 && i < from->rank ? from->dims[i] : size;
    }
    if (!shape_is_valid(&to) || !tn_shape_count(&to))
        return unknown;
    if (open >= 0)
        to.dims[open] = (int64_t)(tn_shape_count(from) / tn_shape_count(&to));
    return to;
}

/* The shape of an initializer that may have been reshaped and transposed; else rank -1. */
static tn_shape weight_shape(const edge *e, int steps_left) {
    const node *n = e->producer;
    tn_shape unknown = {.rank = -1};
    if (edge_is_initializer(e))
        return e->shape;
    if (!steps_left || !kept_from(e))
        return unknown;
    tn_shape from = weight_shape(n->inputs[0], steps_left - 1), to = from;
    if (from.rank < 0 || node_copies_floats(n))
        return from;
    if (!node_is(n, "Transpose"))
        return node_is(n, "Reshape") ? reshaped(n, &from) : unknown;
    for (int axis = 0; axis < to.rank; axis++) {
        int source = transposed_from(n, axis, to.rank);
        if (source < 0)
            return unknown;
        to.dims[axis] = from.dims[source];
    }
    return to;
}

/* Where `axis` of the node's input 0 lies in its output. */
static int axis_through(const node *n, int axis) {
    if (node_copies_floats(n) || node_is(n, "Relu"))
        return axis;
    const attribute *order = node_attribute(n, "perm", ATTRIBUTE_INTS);
    tn_shape from = weight_shape(n->inputs[0], MOST_REARRANGEMENTS);
    if (node_is(n, "Transpose")) {
        int rank = order && order->count <= TN_MAX_RANK ? (int)order->count : from.rank;
        for (int i = 0; i < rank; i++)
            if (transposed_from(n, i, rank) == axis)
                return i;
    } else if (node_is(n, "Reshape") && axis < from.rank) {
        tn_shape to = reshaped(n, &from);
        for (int i = 0; i < to.rank; i++)
            if (to.dims[i] == from.dims[axis] &&
                shape_product(&to, 0, i) == shape_product(&from, 0, axis))
                return i;
    }
    return -1;
}

int axis_below(const edge *source, int axis, const edge *e) {
    const node *path[MOST_REARRANGEMENTS];
    int steps = 0;
    for (; e != source; e = kept_from(e)) {
        if (!e || steps == MOST_REARRANGEMENTS)
            return -1;
        path[steps++] = e->producer;
    }
    while (steps && axis >= 0)
        axis = axis_through(path[--steps], axis);
    return axis;
}

int output_channel_axis(const node *layer) {
    if (node_is(layer, "Conv"))
        return 0;
    if (node_is(layer, "Gemm"))
        return !node_int(layer, "transB", 0);
    if (node_is(layer, "ConvTranspose"))
        return node_int(layer, "group", 1) == 1 ? 1 : -1;
    bool by_matrix = node_is(layer, "MatMul") && node_input(layer, 1) &&
                     weight_shape(layer->inputs[1], MOST_REARRANGEMENTS).rank == 2;
    return by_matrix ? 1 : -1;
}

bool integer_layer_of(integer_layer *out, const node *n) {
    if (!node_is_any(n, "Conv ConvTranspose Gemm MatMul") || !node_first_output(n) ||
        node_float(n, "alpha", 1) != 1 || node_float(n, "beta", 1) != 1)
        return false;
    *out = (integer_layer){n, grid_source(node_input(n, 0)), grid_source(node_input(n, 1))};
    if (!out->input || !out->weight || out->input->quantizer->settings.channels > 1)
        return false;
    const tn_quantizer *q = &out->weight->quantizer->settings;
    int axis = output_channel_axis(n);
    return q->channels == 1 ||
           (axis >= 0 && axis_below(out->weight, q->axis, n->inputs[1]) == axis);
}

/* Whether `bias` has a number for each output channel of the layer, on the axis that has
 * `following` others after it. */
static bool is_bias_of(const node *layer, const edge *bias, int following) {
    tn_shape weights = weight_shape(layer->inputs[1], MOST_REARRANGEMENTS);
    int axis = output_channel_axis(layer), place = bias->shape.rank - 1 - following;
    return axis >= 0 && axis < weights.rank && place >= 0 && bias->shape.rank <= weights.rank &&
           bias->shape.dims[place] == weights.dims[axis] &&
           (int64_t)tn_shape_count(&bias->shape) == weights.dims[axis];
}

static bool adds_bias(integer_layer *out, const edge *sum, const edge *bias) {
    const edge *e = sum;
    while (!edge_is_quantized(e) && kept_from(e) &&
           (node_copies_floats(e->producer) || node_is(e->producer, "Transpose")))
        e = kept_from(e);
    if (edge_is_quantized(e) || !integer_layer_of(out, e->producer) || node_input(out->node, 2))
        return false;
    int rank = weight_shape(out->node->inputs[1], MOST_REARRANGEMENTS).rank;
    if (node_is(out->node, "MatMul")) /* Its rank is open, so no Transpose can be followed. */
        for (const edge *between = sum; between != e; between = kept_from(between))
            if (node_is(between->producer, "Transpose"))
                return false;
    int axis = axis_below(e, 1, sum);
    return axis >= 0 && axis < rank && is_bias_of(out->node, bias, rank - 1 - axis);
}

static bool is_float_initializer(const edge *e) {
    return edge_is_initializer(e) && e->dtype == TN_FLOAT32;
}

int integer_bias_input(integer_layer *out, const node *n) {
    if (node_is(n, "Add") && node_input(n, 0) && node_input(n, 1) && node_first_output(n))
        for (int side = 0; side < 2; side++)
            if (is_float_initializer(n->inputs[side]) &&
                adds_bias(out, n->inputs[!side], n->inputs[side]))
                return side;
    const edge *bias = node_input(n, 2);
    if (!is_float_initializer(bias) || !integer_layer_of(out, n))
        return -1;
    size_t count = tn_shape_count(&bias->shape),
           channels = out->weight->quantizer->settings.channels;
    bool is_row = count && (int64_t)count == shape_last(&bias->shape);
    return is_row && (channels == 1 || channels == count) ? 2 : -1;
}
