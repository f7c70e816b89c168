/* The units in which ONNX Runtime's work is counted, and what each costs on two classes of
 * processor. bench/runtime_costs.py fits the rates. */
#ifndef MODEL_RUNTIME_RATES_H
#define MODEL_RUNTIME_RATES_H

#include <stdbool.h>

/* A "product" is one multiply-add. The other units are elements, unless they are the thing named.
 */
typedef enum runtime_unit {
    UNIT_CALL,
    UNIT_PORT,
    UNIT_NODE,
    UNIT_SHAPE_NODE,
    UNIT_INTEGER_NODE,
    UNIT_COLD_NODE, /* Streamed weights have pushed its own data out of the caches. */
    UNIT_MATRIX,    /* One of a stack, or a group. */
    UNIT_STREAMED_BYTE,

    UNIT_BLOCKED_PRODUCT,
    UNIT_STEM_PRODUCT,
    UNIT_DEPTHWISE_PRODUCT,
    UNIT_BLOCKED_FETCH,
    UNIT_BLOCKED_OUTPUT,
    UNIT_DENSE_PRODUCT,
    UNIT_DENSE_WEIGHT,
    UNIT_DENSE_OUTPUT,
    UNIT_PACKED,

    UNIT_INTEGER_CONVOLUTION_PRODUCT,
    UNIT_INTEGER_DEPTHWISE_PRODUCT,
    UNIT_INTEGER_TAP,
    UNIT_INTEGER_CONVOLUTION_OUTPUT,
    UNIT_INTEGER_DENSE_PRODUCT,
    UNIT_INTEGER_DATA_PRODUCT,
    UNIT_INTEGER_WEIGHT,
    UNIT_INTEGER_DENSE_OUTPUT,

    UNIT_8_BIT_PRODUCT,
    UNIT_8_BIT_WEIGHT,
    UNIT_4_BIT_PRODUCT,
    UNIT_4_BIT_WEIGHT,
    UNIT_BLOCK_SUM,
    UNIT_DEQUANTIZED_KERNEL_WEIGHT,
    UNIT_DEQUANTIZED_MATRIX_WEIGHT, /* Its neighbour has another scale. */

    UNIT_CONVERTED, /* By QuantizeLinear or DequantizeLinear. */
    UNIT_DYNAMICALLY_QUANTIZED,

    UNIT_PLAIN,
    UNIT_CURVED, /* Through an exponential or its kin. */
    UNIT_NORMALIZED,
    UNIT_UNVECTORIZED,
    UNIT_TRANSPOSED, /* Where the last axis moves. */
    UNIT_POOLED,
    UNIT_UNBLOCKED_POOLED,
    UNIT_INTEGER_PLAIN,
    UNIT_INTEGER_POOLED,
    UNIT_UNFUSED_POOLED, /* Bytes with their channels first. */
    UNIT_COUNT
} runtime_unit;

typedef struct runtime_work {
    double of[UNIT_COUNT];
} runtime_work;

typedef struct runtime_machine {
    bool has_vnni;   /* Or any other dot product of bytes. */
    double streamed; /* The share of the model's weights that no cache keeps between calls. */
} runtime_machine;

/* This processor's class, for a model that reads so many bytes of weights in a call. */
runtime_machine runtime_host(double weight_bytes);

/* Float convolutions take their channels in blocks of so many. */
static inline double runtime_channel_block(const runtime_machine *m) {
    return m->has_vnni ? 16 : 8;
}

const char *runtime_unit_name(runtime_unit unit);
double runtime_seconds(const runtime_machine *m, const runtime_work *work);

#endif
