/* Inverted dropout, with a counter-based hash in place of a stored mask. */
#ifndef OPS_LAYERS_DROPOUT_H
#define OPS_LAYERS_DROPOUT_H

#include "base/random.h"
#include "ir/builder.h"

typedef struct dropout_params {
    float ratio;
    uint64_t node_key;
} dropout_params;

/* (x) -> y = x / (1 - ratio) where kept, else 0. No mask is stored: the gradient is the same
 * instruction on dy. y may overwrite x. */
extern const primitive prim_dropout;

/* The key of one instruction in one step. */
static inline uint32_t dropout_key(const kernel_call *call) {
    const dropout_params *p = call->params;
    return (uint32_t)random_bits(call->random_key, p->node_key);
}

/* A 32-bit hash, so that a vector unit can draw for many elements at once. */
static inline bool dropout_keeps(uint32_t key, uint32_t element, float ratio) {
    uint32_t bits = element * 0x9e3779b9u + key;
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ key ^ (bits >> 13)) * 0xc2b2ae35u;
    return (float)(int32_t)((bits ^ (bits >> 16)) >> 8) * 0x1p-24f >= ratio;
}

#endif
