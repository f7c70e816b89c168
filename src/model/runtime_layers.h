/* The work that ONNX Runtime's kernels do for one layer of given sizes, in each of its forms. */
#ifndef MODEL_RUNTIME_LAYERS_H
#define MODEL_RUNTIME_LAYERS_H

#include "model/runtime_rates.h"

typedef enum runtime_form {
    RUNTIME_FLOAT,
    RUNTIME_STATIC_INT8,
    RUNTIME_DYNAMIC_INT8,
    /* Float activations. A dense layer becomes MatMulNBits; a convolution runs in float. */
    RUNTIME_WEIGHTS_8,
    RUNTIME_WEIGHTS_4,
    RUNTIME_WEIGHTS_2, /* They reach the kernel as 4 bits. */
    /* No kernel takes its quantizers, so the weights are dequantized in every call. */
    RUNTIME_UNFUSED
} runtime_form;

typedef enum runtime_conversion {
    RUNTIME_QUANTIZE,
    RUNTIME_DEQUANTIZE,
    RUNTIME_QUANTIZE_DYNAMICALLY,
    RUNTIME_SCALE /* By a Mul. */
} runtime_conversion;

typedef enum runtime_layer_kind {
    RUNTIME_DENSE,
    RUNTIME_DATA_PRODUCT, /* Of two activations, as in attention. */
    RUNTIME_IMAGE_CONVOLUTION,
    RUNTIME_OTHER_CONVOLUTION /* Transposed, or not over two axes. */
} runtime_layer_kind;

typedef struct runtime_sizes {
    runtime_layer_kind kind;
    double rows, input_rows; /* Tokens or pixels in the call, that it writes and that it reads. */
    double inputs, outputs;  /* Channels, across all groups. Heads are groups. */
    double taps, groups;
    double block_size; /* Inputs that share a scale of the weights; 0 for all. */
} runtime_sizes;

void runtime_count_layer(runtime_work *sum, const runtime_machine *m, const runtime_sizes *s,
                         runtime_form form);

/* The bytes of weights that a call reads. */
double runtime_weight_bytes(const runtime_sizes *s, runtime_form form);

/* Seconds of the kernel alone. */
double runtime_layer_time(const runtime_machine *m, const runtime_sizes *s, runtime_form form);

#endif
