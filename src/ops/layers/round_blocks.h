/* Dynamic quantization in blocks, as ONNX Runtime's MatMulNBits applies it to its input. */
#ifndef OPS_LAYERS_ROUND_BLOCKS_H
#define OPS_LAYERS_ROUND_BLOCKS_H

#include "ir/builder.h"

typedef struct round_blocks_params {
    size_t block;
} round_blocks_params;

/* (x) -> y. Each `block` elements of the last axis are rounded, halves to even, to steps of 1/127
 * of their largest magnitude. It has no gradient. */
extern const primitive prim_round_blocks;

#endif
