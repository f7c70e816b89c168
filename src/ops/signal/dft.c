/* DFT and STFT. The last axis holds a real number, or the two parts of a complex one. */
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/signal/fft.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/operands.h"

static void require_signal(builder *b, const value *x) {
    int64_t parts = shape_last(&x->shape);
    REQUIRE(b, x->shape.rank >= 2 && (parts == 1 || parts == 2),
            "has a signal of shape %s, whose last axis is not 1 (real) or 2 (complex)",
            shape_text(&x->shape).text);
}

static int64_t lower_length(builder *b, const value *v, const char *what, int64_t length) {
    if (v)
        lower_exactly(b, v, what, &length, 1);
    REQUIRE(b, length > 0 && length <= MOST_ELEMENTS, "has the impossible %s %" PRId64, what,
            length);
    return length;
}

/* Along the axis before the last, which is first cut or filled with zeros to `length`. */
static value *transform(builder *b, value *x, int64_t length, bool inverse) {
    int axis = x->shape.rank - 2;
    x = build_narrow(b, x, axis, 0, MIN(length, x->shape.dims[axis]));
    slice_params whole = slice_of_all(&x->shape);
    whole.shape.dims[axis] = length;
    whole.shape.dims[axis + 1] = 2;
    if (!shape_equal(&whole.shape, &x->shape))
        x = EMIT(b, &prim_unslice, &whole, x);
    value *y = EMIT(b, &prim_fft, &inverse, x);
    return inverse ? build_with_number(b, BINARY_DIV, y, (double)length) : y;
}

/* The other half of a real signal's spectrum mirrors this one. */
static value *first_half(builder *b, value *spectrum, int64_t length) {
    int axis = spectrum->shape.rank - 2;
    return build_narrow(b, spectrum, axis, 0, MIN(length / 2 + 1, spectrum->shape.dims[axis]));
}

/* A bin and its mirror image add up to twice the real part of the one. */
static value *real_inverse(builder *b, value *spectrum, int64_t length) {
    value *half = first_half(b, spectrum, length);
    value *bins = build_positions(b, half->shape.dims[half->shape.rank - 2], 0, 2);
    value *counts = build_fill_where(b, build_is(b, bins, 0), 1, build_scalar(b, half->dtype, 2));
    if (length % 2 == 0)
        counts = build_fill_where(b, build_is(b, bins, (double)length / 2), 1, counts);
    value *y = transform(b, build_binary(b, BINARY_MUL, half, counts), length, true);
    return build_narrow(b, y, y->shape.rank - 1, 0, 1);
}

static void lower_dft(builder *b, lowering *op) {
    value *x = op->in[0];
    require_signal(b, x);
    int64_t named = -2;
    if (op->in[2])
        lower_exactly(b, op->in[2], "axis", &named, 1);
    int last = x->shape.rank - 2, axis = lower_axis(b, named, x->shape.rank);
    REQUIRE(b, axis <= last, "names the last axis, which holds real and imaginary parts");
    bool inverse = node_int(op->node, "inverse", 0), one_sided = node_int(op->node, "onesided", 0);
    int64_t size = x->shape.dims[axis];
    int64_t length =
        lower_length(b, op->in[1], "length", inverse && one_sided ? 2 * size - 2 : size);
    x = build_move_axis(b, x, axis, last);
    value *y = !one_sided ? transform(b, x, length, inverse)
               : inverse  ? real_inverse(b, x, length)
                          : first_half(b, transform(b, x, length, false), length);
    op->out[0] = build_move_axis(b, y, last, axis);
}

static void lower_stft(builder *b, lowering *op) {
    value *x = op->in[0], *window = op->in[2];
    if (x->shape.rank == 2) /* PyTorch leaves out the last axis, and ONNX Runtime allows it. */
        x = build_reshape(b, x, &SHAPE(x->shape.dims[0], x->shape.dims[1], 1));
    REQUIRE(b, x->shape.rank == 3, "has a signal with %d axes, not 3", x->shape.rank);
    require_signal(b, x);
    int64_t samples = x->shape.dims[1], step = lower_length(b, op->in[1], "frame step", 0);
    int64_t length =
        lower_length(b, op->in[3], "frame length", window ? (int64_t)value_count(window) : samples);
    REQUIRE(b, length <= samples, "has frames of %" PRId64 " samples, but a signal of %" PRId64,
            length, samples);
    value *starts = build_with_number(
        b, BINARY_MUL, build_positions(b, (samples - length) / step + 1, 0, 2), (double)step);
    value *frames = build_gather(
        b, x, build_binary(b, BINARY_ADD, starts, build_positions(b, length, 1, 2)), 1);
    if (window) {
        REQUIRE(b, shape_equal(&window->shape, &SHAPE(length)),
                "has a window of shape %s for frames of %" PRId64 " samples",
                shape_text(&window->shape).text, length);
        frames = build_binary(b, BINARY_MUL, frames, build_reshape(b, window, &SHAPE(length, 1)));
    }
    value *y = transform(b, frames, length, false);
    op->out[0] = node_int(op->node, "onesided", 1) ? first_half(b, y, length) : y;
}

const op_def op_dft = {"DFT", 1, 3, lower_dft};
const op_def op_stft = {"STFT", 2, 4, lower_stft, .roles = {[2] = ROLE_SETTING}};
