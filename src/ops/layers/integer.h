/* Inference on bytes. The primitives here have exact results: each kernel gives the reference's. */
#ifndef OPS_LAYERS_INTEGER_H
#define OPS_LAYERS_INTEGER_H

#include "ops/layers/conv.h"

/* The byte q stands for (q - zero) * scale. */
typedef struct byte_encoding {
    float scale;
    int32_t zero;
    clamp steps; /* Whole bounds on q - zero, which keep q from 0 to 255. */
} byte_encoding;

/* (float x) -> uint8 y. NaN takes the lowest step. The parameters are a byte_encoding. */
extern const primitive prim_encode;
/* (uint8 x) -> float y, likewise. */
extern const primitive prim_decode;

/* What becomes of a layer's value v, a float. Each product and sum is rounded on its own, and
 * rounding to a whole number takes halves to even. */
typedef struct requantization {
    /* With a residual r, v is first rounded if `rounds_twice`, and then becomes
     * clamp(v * gain + (r - residual_zero) * residual_gain). */
    bool rounds_twice;
    float gain, residual_gain;
    int32_t residual_zero;
    clamp clamp;
    int32_t zero; /* The result is round(v) + zero, which the last clamp keeps within a byte. */
} requantization;

typedef struct integer_conv_params {
    conv_params conv;
    int32_t x_zero;
    bool requantizes; /* If not, the result is the float v, and there is no residual. */
    requantization then;
} integer_conv_params;

/* v = conv.clamp(sum * scale + bias), where sum is the int32 convolution of x - x_zero with the
 * integers w / step. The operands are those of prim_conv and the step. x and the residual are
 * uint8. The rest are required, finite, constant floats, and all but w have one for each output
 * channel. y may overwrite the residual. */
enum {
    CONV_STEP = CONV_SCALE + 1,
    LARGEST_INTEGER_WEIGHT = 255
};
extern const primitive prim_integer_conv;
/* For whatever a kernel prepares from its constant operands. */
weight_key integer_conv_key(const instruction *what);

/* For a weight that lies on its grid. */
static inline int32_t integer_weight(float w, float step) {
    return (int32_t)(w / step + copysignf(0.5f, w));
}

#endif
