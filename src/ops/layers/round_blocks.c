#include "ops/layers/round_blocks.h"

#include <math.h>

#include "ops/elementwise.h"

enum {
    STEPS = 127
};

/* Adding this leaves no bits for a fraction. Unlike rintf(), that vectorizes on every processor. */
static const float ROUNDER = 0x1.8p23f;

static void round_block(float *y, const float *x, size_t count) {
    float largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, fabsf(x[i]));
    float step = largest / STEPS, gain = isnormal(step) ? STEPS / largest : 0;
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        y[i] = (x[i] * gain + ROUNDER - ROUNDER) * step;
}

static tn_status round_blocks_reference(const kernel_call *call) {
    const float *x = call->in->data;
    float *y = call->out->data;
    size_t width = (size_t)shape_last(&call->in->shape), count = tn_shape_count(&call->in->shape);
    size_t block = ((const round_blocks_params *)call->params)->block;
    for (size_t row = 0; row < count; row += width)
        for (size_t i = 0; i < width; i += block)
            round_block(y + row + i, x + row + i, MIN(width - i, block));
    return TN_OK;
}

const primitive prim_round_blocks = {.name = "round_blocks",
                                     .params_size = sizeof(round_blocks_params),
                                     .infer = infer_float_map,
                                     .reference = round_blocks_reference,
                                     .overwrites = 1};
