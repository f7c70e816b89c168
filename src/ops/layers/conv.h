/* Convolution, channels last. A dense layer is one with no spatial axes: x is then [..., in], and
 * window.batch is the product of its leading sizes. */
#ifndef OPS_LAYERS_CONV_H
#define OPS_LAYERS_CONV_H

#include "ops/layers/clamp.h"
#include "ops/layers/window.h"

/* The survivors of a pruned tensor: ascending positions among its elements. They belong to the
 * parameter and outlast the plan's use of them. */
typedef struct pattern {
    const uint32_t *positions; /* NULL if the tensor is dense. */
    size_t count;
    uint64_t identity; /* Of the positions: see ir/prepared.h. */
} pattern;

/* The weights keep the file's layout, whatever it is. The one for output channel o, input channel
 * i of o's group, and tap (d, h, w) is at o * out + i * in + d * tap[0] + h * tap[1] + w * tap[2].
 * The strides describe a dense array with its axes in some order, and none is 0. */
typedef struct weight_strides {
    int64_t out, in, tap[WINDOW_AXES];
} weight_strides;

typedef struct conv_params {
    window window;
    int64_t in_channels, out_channels, groups; /* The channel counts span all groups. */
    weight_strides strides;
    /* With a pattern, the weights and their gradient are the survivors alone. */
    pattern pattern;
    clamp clamp; /* Of y; but see prim_conv_grads_sums. */
} conv_params;

/* y = clamp(conv(x, w) * scale + bias + residual). The last three are optional; bias and scale
 * have one value for each output channel. y may overwrite the residual. */
enum {
    CONV_X,
    CONV_W,
    CONV_BIAS,
    CONV_RESIDUAL,
    CONV_SCALE
};
extern const primitive prim_conv;

/* dx = the transposed convolution of (dy * scale) with w, + residual. The operands are in the same
 * places, with dy for x and never a bias. dx may overwrite the residual. */
extern const primitive prim_conv_grad_input;

/* (x, dy) -> dw, flat and laid out as w is. */
extern const primitive prim_conv_grad_weights;

/* Both at once: the operands of prim_conv_grad_input, with x in place of the scale, give (dx, dw).
 * dx may overwrite the residual or x. */
enum {
    CONV_GRADS_X = CONV_SCALE
};
extern const primitive prim_conv_grads;

/* Of the dense weights. */
static inline int64_t conv_weight_count(const conv_params *p) {
    return p->out_channels * (p->in_channels / p->groups) * volume(p->window.kernel);
}

static inline size_t conv_stored_weights(const conv_params *p) {
    return p->pattern.positions ? p->pattern.count : (size_t)conv_weight_count(p);
}

static inline bool conv_is_depthwise(const conv_params *p) {
    return p->groups > 1 && p->groups == p->in_channels && p->groups == p->out_channels;
}

/* Whether the weights, with the scale folded in, can be packed once. */
static inline bool conv_has_constant_weights(const instruction *what) {
    const value *scale = what->inputs[CONV_SCALE];
    return what->primitive != &prim_conv_grad_weights && what->inputs[CONV_W]->data &&
           (!scale || scale->data);
}

/* Adds all about the weights of `what` that is the same for every size of input: their layout and
 * pattern and, if they are constant, their values and scale. */
void conv_add_weights_to_key(weight_key *key, const instruction *what, bool constant);

tn_shape conv_output_shape(const conv_params *p, const value *x);
/* For any primitive whose parameters start with a conv_params. */
uint64_t conv_multiply_adds(const instruction *self);
uint64_t conv_grads_multiply_adds(const instruction *self);

typedef struct weight_place {
    int64_t out, in; /* Channels, counted across all groups. */
    int64_t tap[WINDOW_AXES];
} weight_place;

/* Which weight lies at `position` of the dense array. */
static inline weight_place conv_weight_place(const conv_params *p, int64_t position) {
    int64_t group_in = p->in_channels / p->groups, group_out = p->out_channels / p->groups;
    weight_place place = {.out = position / p->strides.out % p->out_channels};
    place.in = place.out / group_out * group_in + position / p->strides.in % group_in;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        place.tap[axis] = position / p->strides.tap[axis] % p->window.kernel[axis];
    return place;
}

/* The same for the `index`-th of those that are stored. */
static inline weight_place conv_stored_place(const conv_params *p, size_t index) {
    return conv_weight_place(p,
                             p->pattern.positions ? p->pattern.positions[index] : (int64_t)index);
}

/* In raster order. */
static inline int64_t conv_tap_index(const conv_params *p, const weight_place *at) {
    const int64_t *kernel = p->window.kernel;
    return (at->tap[DEPTH] * kernel[HEIGHT] + at->tap[HEIGHT]) * kernel[WIDTH] + at->tap[WIDTH];
}

/* Looks through transposes of `w`, whose axes are [out, in, taps...], or [in, out] if `in_first`.
 * Sets p->strides and gives the value that they describe. */
value *conv_weights_in_place(value *w, bool in_first, conv_params *p);

/* x [..., in] times the matrix w, which is [out, in] if `transposed` and [in, out] if not. */
value *build_dense(builder *b, value *x, value *w, bool transposed, value *bias);

#endif
