/* Which nodes integer runtimes have kernels for. */
#ifndef COMPRESS_QUANTIZE_INTEGER_FORM_H
#define COMPRESS_QUANTIZE_INTEGER_FORM_H

#include "query/layers.h"

/* AVX2 adds two products of uint8 and int8 in 16 bits, which holds 2 * 255 * 63. */
enum {
    BYTE = 8,
    NARROW_WEIGHT = 63
};

static inline bool node_is_integer_layer(const node *n) {
    return node_has_flag(n, OPERATOR_INTEGER_KERNEL) && node_is_product(n);
}

/* Those without a weight. Their kernels need all inputs and the output quantized. */
static inline bool node_has_integer_form(const node *n) {
    return node_has_flag(n, OPERATOR_INTEGER_KERNEL) && !node_is_product(n);
}

#endif
