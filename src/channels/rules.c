/* How channels pass through each operator. One that has no rule pins all that it touches. */
#include "channels/tracer.h"
#include "query/layers.h"

static const char MIXES[] = "works across the channels";
static const char PICKS[] = "picks channels by their index";
static const char SLIDES[] = "slides a window along them";

/* One that the operator requires, which lowering has seen to. */
static edge *input(const tracer *t, int position) {
    return t->node->inputs[position];
}

static edge *optional(const tracer *t, int position) {
    return node_input(t->node, position);
}

static edge *output(const tracer *t) {
    return t->node->outputs[0];
}

static int axis_attribute(const tracer *t, int64_t fallback, int rank) {
    int64_t axis = node_int(t->node, "axis", fallback);
    return (int)(axis < 0 ? axis + rank : axis);
}

/* The place of an axis in an operand that lists axes, or -1. */
static int find_axis(const tracer *t, const edge *axes, int axis, int rank) {
    for (size_t i = 0; i < count_of(t, axes); i++) {
        int64_t named = known_integer(t, axes, i, rank);
        if (named == axis || named == axis - rank)
            return (int)i;
    }
    return -1;
}

static void pin_both(tracer *t, int axis, const char *why) {
    pin_axis(t, AXIS(input(t, 0), axis), why);
    pin_axis(t, AXIS(output(t), axis), why);
}

static void tie_through(tracer *t, int axis) {
    tie(t, AXIS(input(t, 0), axis), AXIS(output(t), axis));
}

/* Aligned at their ends, and leaving out the last `skipped` axes. */
static void tie_broadcast(tracer *t, const edge *operand, const edge *result, int skipped) {
    int rank = rank_of(t, operand), shift = rank_of(t, result) - rank;
    for (int axis = MAX(-shift, 0); operand && result && axis < rank - skipped; axis++)
        if (length_of(t, AXIS(operand, axis)) == length_of(t, AXIS(result, axis + shift)))
            tie(t, AXIS(operand, axis), AXIS(result, axis + shift));
}

static void trace_nothing(tracer *t) {
    (void)t;
}

static void trace_first_input(tracer *t) {
    for (int i = 0; i < t->node->output_count; i++)
        tie_broadcast(t, input(t, 0), t->node->outputs[i], 0);
}

static void trace_elementwise(tracer *t) {
    for (int i = 0; i < t->node->input_count; i++) {
        tie_broadcast(t, input(t, i), output(t), 0);
        if (node_is(t->node, "Mul") || (node_is(t->node, "Div") && i == 1))
            note_factor(t, input(t, i), node_is(t->node, "Mul") ? USE_MULTIPLIES : USE_DIVIDES);
    }
}

/* Layers */

static parameter *weight_in(const edge *e) {
    parameter *p = operand_parameter(e);
    return p && p->info.kind == TN_PARAMETER_WEIGHT ? p : NULL;
}

static size_t spread_of(const tracer *t, axis_of a, unsigned axes) {
    size_t spread = 1;
    for (int axis = 0; axis < rank_of(t, a.edge); axis++)
        spread *= axis != a.axis && axes >> axis & 1 ? (size_t)length_of(t, AXIS(a.edge, axis)) : 1;
    return spread;
}

static void note_layer(tracer *t, const weight_layer *l, axis_of columns, axis_of rows) {
    parameter *p = weight_in(rows.edge);
    for (int64_t i = 0; i < length_of(t, rows); i++)
        slot_root(slot_at(t, rows, i))->written = true;
    note_use(t, columns,
             (channel_use){.kind = USE_READS,
                           .parameter = p,
                           .spread = spread_of(t, columns, l->input_axes)});
    note_use(t, rows,
             (channel_use){
                 .kind = USE_WRITES, .parameter = p, .spread = spread_of(t, rows, l->output_axes)});
}

/* A writer's slots must exist before they are tied, so that its group is listed even if pinned. */
static void tie_rows(tracer *t, axis_of rows, axis_of result) {
    slot_at(t, rows, 0);
    tie(t, rows, result);
}

static void trace_depthwise(tracer *t, bool transposed, axis_of x, axis_of y) {
    axis_of kernels = AXIS(input(t, 1), 0);
    int64_t multiplier = length_of(t, y) / length_of(t, x);
    tie(t, kernels, transposed ? x : y);
    for (int64_t i = 0; i < length_of(t, y); i++)
        tie_index(t, x, i / multiplier, y, i);
    pin_from(t, kernels.edge, 1, SLIDES);
    note_length(t, x, GROUP_ATTRIBUTE, 0);
    note_factor(t, kernels.edge, USE_MULTIPLIES);
}

static void trace_convolution(tracer *t, const weight_layer *l) {
    const edge *w = l->weight;
    axis_of x = AXIS(l->input, 1), y = AXIS(l->product, 1);
    int64_t groups = l->groups;
    bool transposed = l->kind == PRODUCT_TRANSPOSED_CONVOLUTION;
    axis_of rows = AXIS(w, l->output_axis), columns = AXIS(w, l->input_axis);
    if (!weight_in(w) || !length_of(t, x)) {
        pin_operands(t, "has weights that are computed");
        return;
    }
    if (groups > 1 && groups == length_of(t, x)) {
        trace_depthwise(t, transposed, x, y);
    } else if (groups == 1) {
        tie(t, x, columns);
        tie_rows(t, rows, y);
        note_layer(t, l, columns, rows);
    } else if (transposed) {
        pin_operands(t, "is both grouped and transposed");
    } else {
        /* Groups must stay alike in size, so each loses the same places. */
        tie_repeats(t, x, columns, length_of(t, columns));
        tie_repeats(t, rows, rows, length_of(t, rows) / groups);
        tie_rows(t, rows, y);
        note_layer(t, l, columns, rows);
    }
    if (l->addend)
        tie(t, AXIS(l->addend, 0), y);
    tie_through(t, 0);
    pin_from(t, x.edge, 2, SLIDES);
    pin_from(t, y.edge, 2, SLIDES);
    pin_from(t, w, 2, SLIDES);
}

/* Ties each axis of an operand to the product's axis with its label. An axis that is summed over
 * is pinned, unless it holds the inputs of the layer's weights. */
static void trace_operand(tracer *t, const weight_layer *l, bool is_weight, bool has_weights) {
    const edge *e = is_weight ? l->weight : l->input;
    const char *labels = is_weight ? l->labels.weight : l->labels.input;
    for (int axis = 0; labels[axis]; axis++) {
        const char *kept = strchr(l->labels.product, labels[axis]);
        axis_of from = AXIS(e, axis),
                to = AXIS(l->product, kept ? (int)(kept - l->labels.product) : 0);
        if (kept && has_weights && is_weight && axis == l->output_axis)
            tie_rows(t, from, to);
        else if (kept && length_of(t, from) == length_of(t, to))
            tie(t, from, to);
        else if (!kept && !(has_weights && labels[axis] == l->labels.weight[l->input_axis]))
            pin_axis(t, from, "sums over them with no weights of its own");
    }
}

/* Attention multiplies a stack of matrices, with one for each sample and head. */
static void mark_stack(tracer *t, const weight_layer *l) {
    const edge *operands[] = {l->input, l->weight};
    const char *labels[] = {l->labels.input, l->labels.weight};
    for (int i = 0; i < 2; i++)
        for (int axis = 0; labels[i][axis]; axis++) {
            axis_of a = AXIS(operands[i], axis);
            if (strchr(labels[1 - i], labels[i][axis]) &&
                strchr(l->labels.product, labels[i][axis]) && length_of(t, a) > 1 &&
                (traced(t, a)->slots || !traced(t, a)->pin.why))
                slot_root(slot_at(t, a, 0))->stacked = true;
        }
}

/* Keras's weights have an axis of heads and one of their size, in place of one of channels. Gives
 * the first of two such axes, and pins the second. */
static int heads_among(tracer *t, const weight_layer *l, unsigned axes, int only) {
    if (!t->resized || !l->is_matrix || __builtin_popcount(axes) != 2)
        return only;
    axis_of heads = AXIS(l->weight, __builtin_ctz(axes));
    pin_axis(t, AXIS(l->weight, __builtin_ctz(axes & (axes - 1))), "has them within its heads");
    for (int64_t i = 0; i < length_of(t, heads); i++)
        slot_root(slot_at(t, heads, i))->is_head = true;
    return heads.axis;
}

/* The input's axis that the weight's `input_axis` meets, or -1. */
static int summed_axis(const tracer *t, const weight_layer *l) {
    const char *at =
        l->input_axis < 0 ? NULL : strchr(l->labels.input, l->labels.weight[l->input_axis]);
    int axis = at ? (int)(at - l->labels.input) : -1;
    return at && length_of(t, AXIS(l->input, axis)) == length_of(t, AXIS(l->weight, l->input_axis))
               ? axis
               : -1;
}

static void trace_product(tracer *t, weight_layer *l) {
    bool has_weights = weight_in(l->weight) && is_data(t, l->input);
    if (rank_of(t, l->input) < 2 || rank_of(t, l->weight) < 2) {
        pin_operands(t, "multiplies by a vector");
        return;
    }
    if (has_weights) {
        l->output_axis = heads_among(t, l, l->output_axes, l->output_axis);
        l->input_axis = heads_among(t, l, l->input_axes, l->input_axis);
    }
    if (t->node->input_count > 2 + node_takes_bias(t->node) ||
        (has_weights && (l->output_axis < 0 || summed_axis(t, l) < 0))) {
        pin_operands(t, "is no product with one axis of inputs and one of outputs");
        return;
    }
    for (int i = 0; i < 2; i++)
        trace_operand(t, l, i == l->weight_input, has_weights);
    tie_broadcast(t, l->addend, l->product, 0);
    if (t->resized && is_data(t, l->input) && is_data(t, l->weight))
        mark_stack(t, l);
    if (!has_weights)
        return;
    axis_of columns = AXIS(l->weight, l->input_axis);
    tie(t, AXIS(l->input, summed_axis(t, l)), columns);
    note_layer(t, l, columns, AXIS(l->weight, l->output_axis));
}

static void trace_pool(tracer *t) {
    if (t->node->output_count > 1 && t->node->outputs[1])
        pin_operands(t, "gives indices that count the channels");
    tie_through(t, 0);
    tie_through(t, 1);
    pin_from(t, input(t, 0), 2, SLIDES);
    pin_from(t, output(t), 2, SLIDES);
}

static void trace_channel_normalization(tracer *t) {
    axis_of channels = AXIS(input(t, 0), 1);
    tie_broadcast(t, input(t, 0), output(t), 0);
    for (int i = 1; i < t->node->input_count; i++)
        tie(t, channels, AXIS(input(t, i), 0));
    for (int i = 1; i < t->node->output_count; i++)
        if (rank_of(t, t->node->outputs[i]) == 1)
            tie(t, channels, AXIS(t->node->outputs[i], 0));
    note_factor(t, input(t, 1), USE_MULTIPLIES);
    note_factor(t, optional(t, 4), USE_IS_VARIANCE);
    if (node_is(t->node, "InstanceNormalization"))
        pin_from(t, input(t, 0), 2, MIXES);
}

static void trace_layer_normalization(tracer *t) {
    for (int i = 0; i < t->node->output_count; i++)
        for (int k = 0; k < t->node->input_count; k++)
            tie_broadcast(t, input(t, k), t->node->outputs[i], 0);
    pin_from(t, input(t, 0), axis_attribute(t, -1, rank_of(t, input(t, 0))),
             "normalizes across the channels");
}

static void trace_response_normalization(tracer *t) {
    pin_operands(t, "normalizes across the channels");
}

static void trace_softmax(tracer *t) {
    trace_first_input(t);
    if (rank_of(t, output(t)) > 0)
        pin_both(t, axis_attribute(t, -1, rank_of(t, output(t))), MIXES);
}

static void trace_reduction(tracer *t) {
    const edge *x = input(t, 0), *y = output(t);
    int rank = rank_of(t, x);
    bool keeps_axes = rank_of(t, y) == rank;
    bool all = !count_of(t, optional(t, 1)) && !node_int(t->node, "noop_with_empty_axes", 0);
    for (int axis = 0, next = 0; axis < rank; axis++) {
        if (!all && find_axis(t, optional(t, 1), axis, rank) < 0)
            tie(t, AXIS(x, axis), AXIS(y, next++));
        else {
            pin_axis(t, AXIS(x, axis), MIXES);
            next += keeps_axes;
        }
    }
}

/* Movement */

static void trace_transpose(tracer *t) {
    for (int axis = 0, rank = rank_of(t, output(t)); axis < rank; axis++)
        tie(t, AXIS(input(t, 0), transposed_from(t->node, rank, axis)), AXIS(output(t), axis));
}

static void trace_concat(tracer *t) {
    const edge *y = output(t);
    int joined = axis_attribute(t, 0, rank_of(t, y));
    int64_t start = 0;
    const edge *part;
    for (int i = 0; i < t->node->input_count && (part = input(t, i)); i++) {
        for (int axis = 0; axis < rank_of(t, part); axis++)
            if (axis != joined)
                tie(t, AXIS(part, axis), AXIS(y, axis));
        tie_part(t, AXIS(part, joined), AXIS(y, joined), start);
        start += length_of(t, AXIS(part, joined));
    }
}

static void trace_split(tracer *t) {
    axis_of whole = AXIS(input(t, 0), axis_attribute(t, 0, rank_of(t, input(t, 0))));
    for (int i = 0; i < t->node->output_count; i++)
        if (rank_of(t, t->node->outputs[i]) < 0) {
            pin_operands(t, "leaves out one of its parts");
            return;
        }
    int64_t start = 0;
    for (int i = 0; i < t->node->output_count; i++) {
        axis_of part = AXIS(t->node->outputs[i], whole.axis);
        for (int axis = 0; axis < rank_of(t, whole.edge); axis++)
            if (axis != whole.axis)
                tie(t, AXIS(whole.edge, axis), AXIS(part.edge, axis));
        tie_part(t, part, whole, start);
        note_range(t, whole, 1, i, start, start + length_of(t, part));
        start += length_of(t, part);
    }
}

static void trace_slice(tracer *t) {
    for (int axis = 0; axis < rank_of(t, output(t)); axis++) {
        slice_range taken = slice_along(t, t->node, axis);
        axis_of whole = AXIS(input(t, 0), axis), part = AXIS(output(t), axis);
        if (taken.position < 0) {
            tie_through(t, axis);
        } else if (taken.step != 1) {
            pin_both(t, axis, "takes the channels in steps");
        } else {
            tie_part(t, part, whole, taken.start);
            note_range(t, whole, 1, taken.position, 0, taken.start);
            note_range(t, whole, 2, taken.position, 0, taken.start + length_of(t, part));
        }
    }
}

static void trace_pad(tracer *t) {
    const edge *pads = input(t, 1);
    int rank = rank_of(t, output(t)), listed = (int)count_of(t, pads) / 2;
    bool constant = strcmp(node_text(t->node, "mode", "constant"), "constant") == 0;
    for (int axis = 0; axis < rank; axis++) {
        int at = optional(t, 3) ? find_axis(t, optional(t, 3), axis, rank) : axis;
        int64_t before = at < 0 ? 0 : known_integer(t, pads, (size_t)at, -1);
        int64_t after = at < 0 ? 0 : known_integer(t, pads, (size_t)at + (size_t)listed, -1);
        axis_of x = AXIS(input(t, 0), axis), y = AXIS(output(t), axis);
        if (!before && !after) {
            tie_through(t, axis);
        } else if (!constant || before < 0 || after < 0 || !has_channels(t, x)) {
            pin_both(t, axis, "pads the channels");
        } else {
            tie_part(t, x, y, before);
            note_range(t, y, 1, at, 0, before);
            note_range(t, y, 1, at + listed, length_of(t, y) - after, length_of(t, y));
        }
    }
}

/* The sizes in the last operand are aligned with the output's last axes. 1 keeps a size. */
static void trace_expand(tracer *t) {
    int operand = t->node->input_count - 1, listed = (int)count_of(t, input(t, operand));
    if (operand)
        trace_first_input(t);
    for (int i = 0; i < listed; i++)
        if (known_integer(t, input(t, operand), (size_t)i, 0) != 1)
            note_length(t, AXIS(output(t), rank_of(t, output(t)) - listed + i), operand, i);
}

static void trace_resize(tracer *t) {
    const attribute *axes = node_attribute(t->node, "axes", ATTRIBUTE_INTS);
    for (int axis = 0, rank = rank_of(t, output(t)); axis < rank; axis++) {
        if (length_of(t, AXIS(input(t, 0), axis)) != length_of(t, AXIS(output(t), axis))) {
            pin_both(t, axis, "resamples the channels");
            continue;
        }
        tie_through(t, axis);
        for (int i = 0; i < (int)count_of(t, optional(t, 3)); i++)
            if (axes ? axes->ints[i] == axis || axes->ints[i] == axis - rank : i == axis)
                note_length(t, AXIS(output(t), axis), 3, i);
    }
}

static void trace_tile(tracer *t) {
    for (int axis = 0; axis < rank_of(t, output(t)); axis++) {
        axis_of x = AXIS(input(t, 0), axis);
        if (length_of(t, x) == length_of(t, AXIS(output(t), axis)))
            tie_through(t, axis);
        else if (has_channels(t, x))
            tie_repeats(t, AXIS(output(t), axis), x, length_of(t, x));
        else
            pin_both(t, axis, "repeats a tensor along the channels");
    }
}

static void trace_gather(tracer *t) {
    const edge *x = input(t, 0), *indices = input(t, 1), *y = output(t);
    int picked = axis_attribute(t, 0, rank_of(t, x)), added = rank_of(t, indices);
    for (int axis = 0; axis < rank_of(t, x); axis++)
        if (axis != picked)
            tie(t, AXIS(x, axis), AXIS(y, axis < picked ? axis : axis + added - 1));
    if (trace_picked_channels(t, AXIS(x, picked)))
        return;
    for (int axis = 0; axis < added; axis++)
        tie(t, AXIS(indices, axis), AXIS(y, picked + axis));
    pin_axis(t, AXIS(x, picked), PICKS);
}

/* PyTorch spells some interpolation this way, with the channels among the axes that it leaves. */
static void trace_gather_nd(tracer *t) {
    const edge *x = input(t, 0), *indices = input(t, 1), *y = output(t);
    int picked = (int)(node_int(t->node, "batch_dims", 0) + shape_last(shape_of(t, indices)));
    int shift = rank_of(t, y) - rank_of(t, x);
    for (int axis = 0; axis < picked; axis++)
        pin_axis(t, AXIS(x, axis), PICKS);
    for (int axis = 0; axis < picked + shift; axis++)
        pin_axis(t, AXIS(y, axis), PICKS);
    for (int axis = picked; axis < rank_of(t, x); axis++)
        tie(t, AXIS(x, axis), AXIS(y, axis + shift));
    pin_from(t, indices, 0, PICKS);
}

/* With three axes, an attribute counts the heads. */
static void trace_rotary_embedding(tracer *t) {
    if (rank_of(t, output(t)) != 4) {
        pin_operands(t, "has a fixed number of heads");
        return;
    }
    tie_through(t, 1);
    pin_all_but(t, AXIS(input(t, 0), 1), "turns them in pairs");
    pin_all_but(t, AXIS(output(t), 1), "turns them in pairs");
    for (int i = 1; i < t->node->input_count; i++)
        pin_from(t, optional(t, i), 0, "turns them in pairs");
}

static void trace_shape(tracer *t) {
    pin_from(t, output(t), 0, "gives sizes");
}

static const struct {
    const char *op_types;
    void (*trace)(tracer *t);
} RULES[] = {
    {"Abs Cast CastLike Ceil Celu Cos Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
     "Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign Sin "
     "Softplus Softsign Sqrt Swish Tanh ThresholdedRelu",
     trace_first_input},
    {"Add And Clip Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or PRelu "
     "Pow Sub Sum Where Xor",
     trace_elementwise},
    {"AveragePool MaxPool GlobalAveragePool GlobalMaxPool", trace_pool},
    {"BatchNormalization InstanceNormalization", trace_channel_normalization},
    {"LayerNormalization RMSNormalization", trace_layer_normalization},
    {"GroupNormalization", trace_group_normalization},
    {"LRN", trace_response_normalization},
    {"Softmax LogSoftmax LpNormalization", trace_softmax},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare",
     trace_reduction},
    {"GRU LSTM RNN", trace_recurrent},
    {"Transpose", trace_transpose},
    {"Reshape Flatten Squeeze Unsqueeze", trace_reshape},
    {"DepthToSpace SpaceToDepth", trace_pixel_blocks},
    {"Concat", trace_concat},
    {"Split", trace_split},
    {"Slice", trace_slice},
    {"Pad", trace_pad},
    {"Expand ConstantOfShape", trace_expand},
    {"Resize", trace_resize},
    {"Tile", trace_tile},
    {"Gather", trace_gather},
    {"GatherND", trace_gather_nd},
    {"RotaryEmbedding", trace_rotary_embedding},
    {"Shape Size", trace_shape},
    {"Constant", trace_nothing},
};

void trace_node(tracer *t) {
    weight_layer l;
    if (node_first_output(t->node) && t->skipped[t->node->outputs[0]->index])
        return;
    if (layer_of(&l, t->node, NULL, t->tensors) && rank_of(t, l.product) >= 0) {
        if (layer_is_convolution(&l))
            trace_convolution(t, &l);
        else
            trace_product(t, &l);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(RULES) && rank_of(t, node_first_output(t->node)) >= 0; i++)
        if (node_is_any(t->node, RULES[i].op_types)) {
            RULES[i].trace(t);
            return;
        }
    pin_operands(t, "is an operator that channels cannot be followed through");
}
