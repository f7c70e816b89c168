#include "ops/layers/window.h"

#include <inttypes.h>
#include <string.h>

#include "ops/movement.h"

/* For kernels, strides, dilations and pads: products of two stay far inside int64. */
enum {
    LARGEST_SETTING = 1 << 20
};

int64_t window_source(const window *w, int64_t pixel, int64_t tap) {
    int64_t source = 0, step = 1;
    for (int axis = WIDTH; axis >= DEPTH; axis--) {
        int64_t at = pixel % w->out[axis] * w->stride[axis] - w->pad_begin[axis] +
                     tap % w->kernel[axis] * w->dilation[axis];
        if (at < 0 || at >= w->in[axis])
            return -1;
        source += at * step;
        step *= w->in[axis];
        pixel /= w->out[axis];
        tap /= w->kernel[axis];
    }
    return source + pixel * step;
}

tn_shape window_shape(const window *w, const int64_t sizes[WINDOW_AXES], int64_t channels) {
    tn_shape shape = {.rank = w->rank + 2, .dims = {w->batch}};
    for (int i = 0; i < w->rank; i++)
        shape.dims[1 + i] = sizes[WINDOW_AXES - w->rank + i];
    shape.dims[w->rank + 1] = channels;
    return shape;
}

window window_of_rows(int64_t rows) {
    return (window){.batch = rows,
                    .in = {1, 1, 1},
                    .out = {1, 1, 1},
                    .kernel = {1, 1, 1},
                    .stride = {1, 1, 1},
                    .dilation = {1, 1, 1}};
}

static int64_t checked_setting(builder *b, const char *name, int64_t setting, int64_t least) {
    REQUIRE(b, setting >= least && setting <= LARGEST_SETTING,
            "has %" PRId64 " in its %s, which must be from %" PRId64 " to %d", setting, name, least,
            LARGEST_SETTING);
    return setting;
}

bool window_attribute(builder *b, const node *n, const char *name, int rank, int64_t least,
                      int groups, int64_t (*out)[WINDOW_AXES]) {
    const attribute *a = node_attribute(n, name, ATTRIBUTE_INTS);
    if (!a || !a->count)
        return false;
    REQUIRE(b, a->count == (size_t)groups * (size_t)rank, "has %zu %s for %d spatial axes",
            a->count, name, rank);
    for (int group = 0; group < groups; group++)
        for (int i = 0; i < rank; i++)
            out[group][WINDOW_AXES - rank + i] =
                checked_setting(b, name, a->ints[group * rank + i], least);
    return true;
}

window window_from_attributes(builder *b, const node *n, const tn_shape *input,
                              const int64_t *kernel) {
    int rank = input->rank - 2;
    SUPPORT(b, rank >= 1 && rank <= WINDOW_AXES,
            "has an input of shape %s; it takes a batch, channels and 1 to 3 spatial axes",
            shape_text(input).text);
    window w = window_of_rows(input->dims[0]);
    w.rank = rank;
    for (int i = 0; i < rank; i++) {
        w.in[WINDOW_AXES - rank + i] = input->dims[2 + i];
        if (kernel)
            w.kernel[WINDOW_AXES - rank + i] = checked_setting(b, "kernel", kernel[i], 1);
    }
    if (!kernel)
        REQUIRE(b, window_attribute(b, n, "kernel_shape", rank, 1, 1, &w.kernel),
                "has no kernel_shape");
    int64_t pads[2][WINDOW_AXES] = {{0}};
    window_attribute(b, n, "strides", rank, 1, 1, &w.stride);
    window_attribute(b, n, "dilations", rank, 1, 1, &w.dilation);
    window_attribute(b, n, "pads", rank, 0, 2, pads);
    memcpy(w.pad_begin, pads[0], sizeof w.pad_begin);
    memcpy(w.pad_end, pads[1], sizeof w.pad_end);
    return w;
}

auto_pad window_auto_pad(builder *b, const node *n) {
    static const char *const names[] = {[AUTO_PAD_NOT_SET] = "NOTSET",
                                        [AUTO_PAD_VALID] = "VALID",
                                        [AUTO_PAD_SAME_UPPER] = "SAME_UPPER",
                                        [AUTO_PAD_SAME_LOWER] = "SAME_LOWER"};
    const char *name = node_text(n, "auto_pad", "");
    for (size_t mode = 0; mode < COUNT_OF(names); mode++)
        if (!*name || strcmp(name, names[mode]) == 0)
            return (auto_pad)mode;
    build_fail(b, TN_ERROR_MISMATCH, "has the unknown auto_pad \"%s\"", name);
}

void window_split_padding(window *w, int axis, int64_t total, auto_pad mode) {
    total = MAX(total, 0);
    w->pad_begin[axis] = mode == AUTO_PAD_SAME_UPPER ? total / 2 : total - total / 2;
    w->pad_end[axis] = total - w->pad_begin[axis];
}

void window_fit_output(builder *b, const node *n, window *w) {
    auto_pad mode = window_auto_pad(b, n);
    bool round_up = node_int(n, "ceil_mode", 0);
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        int64_t in = w->in[axis], stride = w->stride[axis], span = window_span(w, axis);
        if (mode == AUTO_PAD_VALID)
            window_split_padding(w, axis, 0, mode);
        else if (mode != AUTO_PAD_NOT_SET)
            window_split_padding(w, axis, (divide_up(in, stride) - 1) * stride + span - in, mode);
        int64_t padded = in + w->pad_begin[axis] + w->pad_end[axis];
        int64_t room = padded - span + (round_up ? stride - 1 : 0);
        REQUIRE(b, in > 0 && room >= 0,
                "slides a window of %" PRId64 " over a size of %" PRId64 ": its input is too small",
                span, padded);
        w->out[axis] = room / stride + 1;
        /* A window that only rounding up added must start inside the input. */
        if (round_up && (w->out[axis] - 1) * stride >= in + w->pad_begin[axis])
            w->out[axis]--;
    }
}

value *build_channels_last(builder *b, value *x) {
    return build_move_axis(b, x, 1, x->shape.rank - 1);
}

value *build_channels_first(builder *b, value *x) {
    return build_move_axis(b, x, x->shape.rank - 1, 1);
}
