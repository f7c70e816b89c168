/* Fake quantization: floats that are rounded to a grid and stay floats. Gradients come from the
 * straight-through estimator, and those of the scale and zero point are as in LSQ+. */
#ifndef OPS_LAYERS_QUANTIZE_H
#define OPS_LAYERS_QUANTIZE_H

#include "ir/builder.h"
#include "ops/layers/clamp.h"
#include "ops/layers/encoding.h"

/* Scale and zero point are floats of x's rank, with at most one axis longer than 1. */
enum {
    QUANTIZE_X,
    QUANTIZE_SCALE,
    QUANTIZE_ZERO_POINT,
    QUANTIZE_DY
};

typedef struct quantize_params {
    /* If this has positions, x is a pruned tensor's survivors. Then, and if it has blocks, all the
     * operands are flat. */
    channel_indexer survivors;
    float lowest, highest; /* The integers. Infinite for a bias. */
    clamp clamp;           /* An activation that comes first. */
    /* The range follows x, so all of the gradient goes to x and none to the encoding. */
    bool follows;
    bool marks; /* There is an output 1: a byte for each element, 1 where the gradient passes. */
} quantize_params;

/* (x, scale, zero_point) -> y = scale * (clamp(round(x / scale) + z, lowest, highest) - z), where z
 * is the zero point, rounded. NaN stays NaN. */
extern const primitive prim_quantize;
/* (x, scale, zero_point, dy) -> dx, dscale, dzero_point. dx may overwrite dy. */
extern const primitive prim_quantize_grad;
/* (dy, marks) -> dx, which is cheaper where the encoding does not learn, and lets x go. */
extern const primitive prim_keep_marked;

typedef struct span_params {
    channel_indexer survivors; /* As above. */
    grid grid;
    tn_shape shape; /* Of the outputs. */
} span_params;

/* (x) -> the scale and zero point that span each channel. They do not learn. */
extern const primitive prim_span;

/* For any of these: which element of an encoding of the shape `each` goes with each one of `x`. */
channel_indexer quantize_channels(const channel_indexer *survivors, const tn_shape *x,
                                  const tn_shape *each);

/* Sets `marks` where that is the best way to the gradient. */
value *build_quantize(builder *b, quantize_params p, value *x, value *scale, value *zero_point);
/* To the nearest multiple of `step`, which has x's rank, with a straight-through gradient. */
value *build_round_to(builder *b, value *x, value *step);

#endif
