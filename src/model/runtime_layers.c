#include "model/runtime_layers.h"

#include <math.h>

/* Matrix kernels write so many columns at a time, and integer ones sum four inputs in a step. */
static const double PANEL = 16, INTEGER_STEP = 4;
/* What MatMulNBits makes of a scale for each channel. */
static const double USUAL_BLOCK = 32;

static double padded(double count, double block) {
    return ceil(count / block) * block;
}

static double depth_of(const runtime_sizes *s) {
    return s->inputs / s->groups;
}

static double width_of(const runtime_sizes *s) {
    return s->outputs / s->groups;
}

static double weights_of(const runtime_sizes *s) {
    return s->taps * depth_of(s) * s->outputs;
}

static bool is_convolution(const runtime_sizes *s) {
    return s->kind == RUNTIME_IMAGE_CONVOLUTION || s->kind == RUNTIME_OTHER_CONVOLUTION;
}

static bool is_depthwise(const runtime_sizes *s) {
    return s->groups > 1 && s->groups == s->inputs && s->groups == s->outputs;
}

static bool is_integer(runtime_form form) {
    return form == RUNTIME_STATIC_INT8 || form == RUNTIME_DYNAMIC_INT8;
}

/* Whether the runtime takes its NCHWc kernels, which keep the channels in blocks. */
static bool is_blocked(const runtime_machine *m, const runtime_sizes *s) {
    double block = runtime_channel_block(m);
    if (s->kind != RUNTIME_IMAGE_CONVOLUTION)
        return false;
    if (s->groups > 1 && !is_depthwise(s))
        return fmod(depth_of(s), block) == 0 && fmod(width_of(s), block) == 0;
    return (s->groups == 1 && s->inputs < block) || fmod(s->inputs, 4) == 0;
}

static void count_blocked(runtime_work *sum, const runtime_machine *m, const runtime_sizes *s) {
    double block = runtime_channel_block(m), outputs = padded(s->outputs, block);
    double places = s->rows * s->taps, depth = padded(depth_of(s), block);
    sum->of[UNIT_BLOCKED_OUTPUT] += s->rows * outputs;
    if (is_depthwise(s)) {
        sum->of[UNIT_DEPTHWISE_PRODUCT] += places * outputs;
    } else if (s->inputs < block) {
        sum->of[UNIT_STEM_PRODUCT] += places * s->inputs * outputs;
    } else {
        sum->of[UNIT_BLOCKED_PRODUCT] += places * depth * outputs;
        sum->of[UNIT_BLOCKED_FETCH] += places * depth * s->groups;
        sum->of[UNIT_DENSE_WEIGHT] += weights_of(s);
    }
}

/* An unblocked convolution multiplies its weights by the unfolded input, so its rows are columns.
 */
static void count_unfolded(runtime_work *sum, const runtime_sizes *s) {
    sum->of[UNIT_MATRIX] += s->groups;
    sum->of[UNIT_PACKED] += s->rows * s->taps * s->inputs;
    sum->of[UNIT_DENSE_PRODUCT] += weights_of(s) * padded(s->rows, PANEL);
    sum->of[UNIT_DENSE_OUTPUT] += s->rows * s->outputs;
}

static void count_dense(runtime_work *sum, const runtime_sizes *s, bool packs) {
    double weights = s->inputs * padded(width_of(s), PANEL);
    sum->of[UNIT_MATRIX] += s->groups;
    sum->of[UNIT_DENSE_PRODUCT] += s->rows * weights;
    sum->of[packs && s->rows > 1 ? UNIT_PACKED : UNIT_DENSE_WEIGHT] += weights;
    sum->of[UNIT_DENSE_OUTPUT] += s->rows * s->outputs;
}

static void count_integer_convolution(runtime_work *sum, const runtime_sizes *s) {
    double places = s->rows * s->taps;
    sum->of[UNIT_INTEGER_CONVOLUTION_OUTPUT] += s->rows * s->outputs;
    if (is_depthwise(s)) {
        sum->of[UNIT_INTEGER_DEPTHWISE_PRODUCT] += places * padded(s->outputs, PANEL);
        return;
    }
    sum->of[UNIT_INTEGER_TAP] += s->taps > 1 ? places * s->groups : 0;
    sum->of[UNIT_INTEGER_WEIGHT] += weights_of(s);
    sum->of[UNIT_INTEGER_CONVOLUTION_PRODUCT] += s->rows * s->groups * padded(width_of(s), PANEL) *
                                                 padded(s->taps * depth_of(s), INTEGER_STEP);
}

static void count_integer_dense(runtime_work *sum, const runtime_sizes *s) {
    double weights = s->groups * padded(depth_of(s), INTEGER_STEP) * padded(width_of(s), PANEL);
    bool is_data = s->kind == RUNTIME_DATA_PRODUCT;
    sum->of[UNIT_MATRIX] += s->groups;
    sum->of[is_data ? UNIT_INTEGER_DATA_PRODUCT : UNIT_INTEGER_DENSE_PRODUCT] += s->rows * weights;
    sum->of[is_data ? UNIT_PACKED : UNIT_INTEGER_WEIGHT] += weights;
    sum->of[UNIT_INTEGER_DENSE_OUTPUT] += s->rows * s->outputs;
}

static double block_of(const runtime_sizes *s) {
    return s->block_size > 0 ? s->block_size : USUAL_BLOCK;
}

/* MatMulNBits rounds its input to bytes, and scales the sum of each block. */
static void count_narrow_weights(runtime_work *sum, const runtime_sizes *s, runtime_form form) {
    double weights = padded(s->inputs, block_of(s)) * s->outputs;
    bool has_bytes = form == RUNTIME_WEIGHTS_8;
    sum->of[has_bytes ? UNIT_8_BIT_PRODUCT : UNIT_4_BIT_PRODUCT] += s->rows * weights;
    sum->of[has_bytes ? UNIT_8_BIT_WEIGHT : UNIT_4_BIT_WEIGHT] += weights;
    sum->of[UNIT_BLOCK_SUM] += s->rows * weights / block_of(s);
    sum->of[UNIT_DYNAMICALLY_QUANTIZED] += s->rows * s->inputs;
}

static bool has_narrow_weights(const runtime_sizes *s, runtime_form form) {
    return s->kind == RUNTIME_DENSE && form >= RUNTIME_WEIGHTS_8 && form <= RUNTIME_WEIGHTS_2;
}

double runtime_weight_bytes(const runtime_sizes *s, runtime_form form) {
    if (s->kind == RUNTIME_DATA_PRODUCT)
        return 0;
    if (has_narrow_weights(s, form))
        return weights_of(s) *
               ((form == RUNTIME_WEIGHTS_8 ? 1 : 0.5) + sizeof(float) / block_of(s));
    return weights_of(s) * (is_integer(form) ? 1 : 4);
}

void runtime_count_layer(runtime_work *sum, const runtime_machine *m, const runtime_sizes *s,
                         runtime_form form) {
    if (s->rows * s->inputs * s->outputs <= 0)
        return;
    bool is_unfused = form == RUNTIME_UNFUSED && s->kind != RUNTIME_DATA_PRODUCT;
    sum->of[is_integer(form) ? UNIT_INTEGER_NODE : UNIT_NODE]++;
    sum->of[UNIT_STREAMED_BYTE] += m->streamed * runtime_weight_bytes(s, form);
    sum->of[is_convolution(s) ? UNIT_DEQUANTIZED_KERNEL_WEIGHT : UNIT_DEQUANTIZED_MATRIX_WEIGHT] +=
        is_unfused ? weights_of(s) : 0;
    if (is_integer(form) && is_convolution(s))
        count_integer_convolution(sum, s);
    else if (is_integer(form))
        count_integer_dense(sum, s);
    else if (has_narrow_weights(s, form))
        count_narrow_weights(sum, s, form);
    else if (!is_convolution(s))
        count_dense(sum, s, is_unfused || s->kind == RUNTIME_DATA_PRODUCT);
    else if (is_blocked(m, s) && !is_unfused)
        count_blocked(sum, m, s);
    else
        count_unfolded(sum, s);
}

double runtime_layer_time(const runtime_machine *m, const runtime_sizes *s, runtime_form form) {
    runtime_work work = {0};
    runtime_count_layer(&work, m, s, form);
    return runtime_seconds(m, &work);
}
