/* Operators from integers to integers. Each is its float operator between DequantizeLinear and
 * QuantizeLinear, which is also how ONNX Runtime finds it again. */
#include <inttypes.h>

#include "onnx/fused/expansions.h"

void expand_converter(speller *s) {
    quantized x = take_quantized(s, 0);
    edge *y = LAYER(s, spell_subject(s)->op_type, x.codes, x.scale, x.zero_point);
    give_output(s, 0, pass_attributes(s, y, "axis"));
}

/* Three inputs in a row, with one encoding. */
static edge *take_activation(speller *s, int first) {
    return spell_dequantize(s, take_quantized(s, first), 1);
}

/* The scale is input `first`, and the zero point the next. Without that, the result has the type
 * of input 0. */
static edge *requantize(speller *s, edge *y, int first) {
    edge *scale = take_input(s, first), *zero_point = take_optional(s, first + 1);
    if (!zero_point)
        zero_point = spell_number(s, known_dtype(s, take_input(s, 0)), 0);
    return OP(s, "QuantizeLinear", y, scale, zero_point);
}

/* Moves the channels from the last axis to the second, or back. */
static edge *move_channels(speller *s, edge *x, int rank, bool to_last) {
    DEMAND(s, rank >= 3 && rank <= TN_MAX_RANK, "needs images of 3 to %d axes", TN_MAX_RANK);
    int order[TN_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        order[axis] = 1 + (to_last ? axis : axis + rank - 3) % (rank - 1);
    return spell_transpose(s, x, order, rank);
}

/* The rank of the images if their channels come last, or else 0. */
static int take_channels_last(speller *s, const edge *like) {
    if (!take_int(s, "channels_last", spell_is(s, "NhwcMaxPool")))
        return 0;
    const attribute *window = node_attribute(spell_subject(s), "kernel_shape", ATTRIBUTE_INTS);
    return window ? (int)MIN(window->count, TN_MAX_RANK) + 2 : MAX(needed_rank(s, like), 1);
}

static edge *channels_first(speller *s, edge *x, int rank) {
    return rank ? move_channels(s, x, rank, false) : x;
}

static edge *channels_as_given(speller *s, edge *y, int rank) {
    return rank ? move_channels(s, y, rank, true) : y;
}

/* A bias counts in steps of the layer's sums. NULL if it is left out. */
static edge *take_bias(speller *s, int position, quantized x, quantized weight, float alpha) {
    edge *codes = take_optional(s, position);
    if (!codes)
        return NULL;
    edge *steps = spell_scaled(s, OP(s, "Mul", x.scale, weight.scale), alpha);
    if (is_single(s, steps) || known_shape(s, codes).width == known_shape(s, steps).width)
        return spell_dequantize(s, (quantized){codes, steps}, -1);
    return OP(s, "Mul", spell_cast(s, codes, TN_FLOAT32), steps);
}

void expand_qlinear_conv(speller *s) {
    quantized x = take_quantized(s, 0), weight = take_quantized(s, 3);
    int rank = take_channels_last(s, weight.codes);
    x.codes = channels_first(s, x.codes, rank);
    edge *input = spell_dequantize(s, x, 1), *kernel = spell_dequantize(s, weight, 0);
    edge *y = LAYER(s, "Conv", input, kernel, take_bias(s, 8, x, weight, 1));
    y = requantize(s, pass_attributes(s, y, CONV_ATTRIBUTES), 6);
    give_output(s, 0, channels_as_given(s, y, rank));
}

void expand_qlinear_matmul(speller *s) {
    edge *a = spell_dequantize(s, take_quantized(s, 0), -2);
    edge *y = LAYER(s, "MatMul", a, spell_dequantize(s, take_quantized(s, 3), -1));
    COVER(s, is_single(s, take_input(s, 6)), "may have several scales for its result");
    give_output(s, 0, requantize(s, y, 6));
}

/* Without a scale for it, the result stays in floats. */
void expand_qlinear_gemm(speller *s) {
    quantized a = take_quantized(s, 0), b = take_quantized(s, 3);
    edge *input = spell_dequantize(s, a, 0);
    edge *weight = spell_dequantize(s, b, take_int(s, "transB", 0) ? 0 : 1);
    edge *y = LAYER(s, "Gemm", input, weight, take_bias(s, 6, a, b, take_float(s, "alpha", 1)));
    y = pass_attributes(s, y, "alpha transA transB");
    give_output(s, 0, take_optional(s, 7) ? requantize(s, y, 7) : y);
}

static const char *float_operator(const speller *s) {
    return spell_subject(s)->op_type + strlen("QLinear");
}

void expand_qlinear_arithmetic(speller *s) {
    edge *a = take_activation(s, 0);
    give_output(s, 0, requantize(s, LAYER(s, float_operator(s), a, take_activation(s, 3)), 6));
}

void expand_qlinear_activation(speller *s) {
    edge *y = LAYER(s, float_operator(s), take_activation(s, 0));
    give_output(s, 0, requantize(s, pass_attributes(s, y, "alpha"), 3));
}

/* Before opset 13, Softmax took all the axes from `axis` on as one. */
void expand_qlinear_softmax(speller *s) {
    enum {
        FIRST_OPSET_OF_ONE_AXIS = 13
    };
    edge *x = take_activation(s, 0), *y;
    int64_t axis = take_int(s, "axis", -1), opset = take_count(s, "opset", 0);
    if (opset >= FIRST_OPSET_OF_ONE_AXIS || axis == -1 ||
        (axis >= 0 && axis == known_shape(s, x).rank - 1)) {
        y = LAYER(s, spell_text(s, "Softmax axis=%" PRId64, axis), x);
    } else {
        y = LAYER(s, "Softmax axis=1", OP(s, spell_text(s, "Flatten axis=%" PRId64, axis), x));
        y = OP(s, "Reshape", y, OP(s, "Shape", x));
    }
    give_output(s, 0, requantize(s, y, 3));
}

#define POOL_ATTRIBUTES "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"

void expand_qlinear_pool(speller *s) {
    quantized x = take_quantized(s, 0);
    int rank = take_channels_last(s, x.codes);
    x.codes = channels_first(s, x.codes, rank);
    edge *y = LAYER(s, float_operator(s), spell_dequantize(s, x, 1));
    y = requantize(s, pass_attributes(s, y, POOL_ATTRIBUTES), 3);
    give_output(s, 0, channels_as_given(s, y, rank));
}

void expand_channels_last_max_pool(speller *s) {
    edge *x = take_input(s, 0);
    int rank = take_channels_last(s, x);
    edge *y = LAYER(s, "MaxPool", channels_first(s, x, rank));
    give_output(s, 0, channels_as_given(s, pass_attributes(s, y, POOL_ATTRIBUTES), rank));
}

void expand_qlinear_concat(speller *s) {
    int operands = spell_subject(s)->input_count - 2, count = operands / 3;
    DEMAND(s, count > 0 && operands % 3 == 0,
           "needs a scale and a zero point, and then three inputs for each tensor");
    DEMAND(s, take_attribute(s, "axis", ATTRIBUTE_INT) && take_input(s, 1), "lacks its \"axis\"");
    edge **parts = spell_alloc(s, (size_t)count, sizeof *parts);
    for (int i = 0; i < count; i++)
        parts[i] = take_activation(s, 2 + 3 * i);
    edge *y = pass_attributes(s, spell_layer(s, "Concat", parts, count), "axis");
    give_output(s, 0, requantize(s, y, 0));
}

void expand_qlinear_where(speller *s) {
    edge *condition = take_input(s, 0), *chosen = take_activation(s, 1);
    take_input(s, 8);
    give_output(s, 0,
                requantize(s, LAYER(s, "Where", condition, chosen, take_activation(s, 4)), 7));
}
