/* The activation functions that ONNX allows in a recurrent cell. */
#ifndef OPS_RECURRENT_GATE_FUNCTION_H
#define OPS_RECURRENT_GATE_FUNCTION_H

#include <stdint.h>

typedef enum gate_kind {
    GATE_SIGMOID,
    GATE_TANH,
    GATE_RELU,
    GATE_AFFINE, /* alpha * x + beta */
    GATE_LEAKY_RELU,
    GATE_THRESHOLDED_RELU,
    GATE_SCALED_TANH,  /* alpha * tanh(beta * x) */
    GATE_HARD_SIGMOID, /* clamp(alpha * x + beta, 0, 1) */
    GATE_ELU,
    GATE_SOFTSIGN,
    GATE_SOFTPLUS
} gate_kind;

typedef struct gate_function {
    gate_kind kind;
    float alpha, beta;
    float clip; /* x is first clamped to this magnitude, which may be infinite. */
} gate_function;

/* y = f(x), and its derivative unless `slopes` is NULL. y may be x. */
typedef void gate_activation(const gate_function *f, const float *x, float *y, float *slopes,
                             int64_t count);
gate_activation gate_activate;

#endif
