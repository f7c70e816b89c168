/* How a convolution or pool slides over a channels-last tensor [batch, space..., channels]. */
#ifndef OPS_LAYERS_WINDOW_H
#define OPS_LAYERS_WINDOW_H

#include "ops/operator.h"

/* There are always three spatial axes. A tensor with fewer has the last of them, and the others
 * have size 1, kernel 1, stride 1, dilation 1 and no padding. */
enum {
    DEPTH,
    HEIGHT,
    WIDTH,
    WINDOW_AXES
};

/* Tap k of output o reads input o * stride - pad_begin + k * dilation, if that is inside. */
typedef struct window {
    int rank; /* The spatial axes that the tensor really has. */
    int64_t batch;
    int64_t in[WINDOW_AXES], out[WINDOW_AXES];
    int64_t kernel[WINDOW_AXES], stride[WINDOW_AXES], dilation[WINDOW_AXES];
    /* Never negative. With ceil_mode, a pool's last window may reach beyond pad_end. */
    int64_t pad_begin[WINDOW_AXES], pad_end[WINDOW_AXES];
} window;

static inline int64_t volume(const int64_t sizes[WINDOW_AXES]) {
    return sizes[DEPTH] * sizes[HEIGHT] * sizes[WIDTH];
}

/* How many input positions lie between the first tap and the last, both included. */
static inline int64_t window_span(const window *w, int axis) {
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

/* The input pixel that `tap` of output pixel `pixel` reads, or -1 in the padding. All three count
 * in raster order, and the pixels across the batch. */
int64_t window_source(const window *w, int64_t pixel, int64_t tap);

/* [batch, sizes..., channels] */
tn_shape window_shape(const window *w, const int64_t sizes[WINDOW_AXES], int64_t channels);

/* A window with no spatial axes: `rows` samples of one pixel. */
window window_of_rows(int64_t rows);
/* Reads strides, dilations and pads for a channels-first input, leaving `out` unset. Without
 * `kernel` it reads kernel_shape too. */
window window_from_attributes(builder *b, const node *n, const tn_shape *input,
                              const int64_t *kernel);
/* Applies auto_pad and ceil_mode, and sets `out`. */
void window_fit_output(builder *b, const node *n, window *w);
/* Reads an attribute with `groups` values for each of the window's axes, if the node has it. */
bool window_attribute(builder *b, const node *n, const char *name, int rank, int64_t least,
                      int groups, int64_t (*out)[WINDOW_AXES]);

typedef enum auto_pad {
    AUTO_PAD_NOT_SET,
    AUTO_PAD_VALID,
    AUTO_PAD_SAME_UPPER,
    AUTO_PAD_SAME_LOWER
} auto_pad;

auto_pad window_auto_pad(builder *b, const node *n);
/* An odd total leaves the extra at the end for SAME_UPPER, and else at the beginning. */
void window_split_padding(window *w, int axis, int64_t total, auto_pad mode);

value *build_channels_last(builder *b, value *x);
value *build_channels_first(builder *b, value *x);

#endif
