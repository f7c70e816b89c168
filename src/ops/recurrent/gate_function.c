#include "ops/recurrent/gate_function.h"

#include <math.h>

typedef struct tangent {
    double y, slope;
} tangent;

static tangent tangent_at(const gate_function *f, double x) {
    double y, line = f->alpha * x + f->beta;
    switch (f->kind) {
    case GATE_SIGMOID: y = 1 / (1 + exp(-x)); return (tangent){y, y * (1 - y)};
    case GATE_TANH: y = tanh(x); return (tangent){y, 1 - y * y};
    case GATE_RELU: return x <= 0 ? (tangent){0} : (tangent){x, 1};
    case GATE_AFFINE: return (tangent){line, f->alpha};
    case GATE_LEAKY_RELU: return x <= 0 ? (tangent){f->alpha * x, f->alpha} : (tangent){x, 1};
    case GATE_THRESHOLDED_RELU: return x <= f->alpha ? (tangent){0} : (tangent){x, 1};
    case GATE_SCALED_TANH:
        y = tanh(f->beta * x);
        return (tangent){f->alpha * y, f->alpha * f->beta * (1 - y * y)};
    case GATE_HARD_SIGMOID:
        return line <= 0 || line >= 1 ? (tangent){line >= 1} : (tangent){line, f->alpha};
    case GATE_ELU:
        return x <= 0 ? (tangent){f->alpha * expm1(x), f->alpha * exp(x)} : (tangent){x, 1};
    case GATE_SOFTSIGN: y = 1 / (1 + fabs(x)); return (tangent){x * y, y * y};
    case GATE_SOFTPLUS: return (tangent){fmax(x, 0) + log1p(exp(-fabs(x))), 1 / (1 + exp(-x))};
    }
    return (tangent){NAN, NAN};
}

void gate_activate(const gate_function *f, const float *x, float *y, float *slopes, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int is_clipped = fabsf(x[i]) > f->clip;
        tangent at = tangent_at(f, is_clipped ? copysignf(f->clip, x[i]) : x[i]);
        y[i] = (float)at.y;
        if (slopes)
            slopes[i] = is_clipped ? 0 : (float)at.slope;
    }
}
