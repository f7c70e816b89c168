/* The circular and hyperbolic functions and their inverses. Tanh is among the activations. */
#include <math.h>

#include "ops/math/broadcast.h"
#include "ops/operator.h"

typedef enum curve {
    SIN,
    COS,
    TAN,
    ASIN,
    ACOS,
    ATAN,
    SINH,
    COSH,
    ASINH,
    ACOSH,
    ATANH
} curve;

static double apply(const void *params, double x) {
    static double (*const functions[])(double) = {sin,  cos,  tan,   asin,  acos, atan,
                                                  sinh, cosh, asinh, acosh, atanh};
    return functions[*(const curve *)params](x);
}

static double slope(curve which, double x) {
    switch (which) {
    case SIN: return cos(x);
    case COS: return -sin(x);
    case TAN: return 1 / (cos(x) * cos(x));
    case ASIN: return 1 / sqrt(1 - x * x);
    case ACOS: return -1 / sqrt(1 - x * x);
    case ATAN: return 1 / (1 + x * x);
    case SINH: return cosh(x);
    case COSH: return sinh(x);
    case ASINH: return 1 / sqrt(x * x + 1);
    case ACOSH: return 1 / sqrt(x * x - 1);
    case ATANH: return 1 / (1 - x * x);
    }
    return NAN;
}

static scalar chain(const void *params, tn_dtype dtype, scalar dy, scalar x) {
    return dy.real == 0 ? scalar_of(dtype, 0)
                        : (scalar){.real = dy.real * slope(*(const curve *)params, x.real)};
}

static tn_status curve_reference(const kernel_call *call) {
    return map_reals(call, apply);
}

static tn_status curve_grad_reference(const kernel_call *call) {
    return map_pairs(call, chain);
}

/* (dy, x) -> dx */
static const primitive prim_trigonometric_grad = {.name = "trigonometric_grad",
                                                  .params_size = sizeof(curve),
                                                  .infer = infer_float_map,
                                                  .reference = curve_grad_reference,
                                                  .flags = PRIMITIVE_ELEMENTWISE,
                                                  .overwrites = 1};

static void curve_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    call->dx[0] =
        EMIT(b, &prim_trigonometric_grad, forward->params, call->dy[0], forward->inputs[0]);
}

/* (x) -> y */
static const primitive prim_trigonometric = {.name = "trigonometric",
                                             .params_size = sizeof(curve),
                                             .infer = infer_float_map,
                                             .reference = curve_reference,
                                             .gradient = curve_gradient,
                                             .flags = PRIMITIVE_ELEMENTWISE,
                                             .overwrites = 1};

static void lower_curve(builder *b, lowering *op) {
    op->out[0] = EMIT(b, &prim_trigonometric, &(curve){lower_variant(op)}, op->in[0]);
}

const op_def op_sin = {"Sin", 1, 1, lower_curve, SIN};
const op_def op_cos = {"Cos", 1, 1, lower_curve, COS};
const op_def op_tan = {"Tan", 1, 1, lower_curve, TAN};
const op_def op_asin = {"Asin", 1, 1, lower_curve, ASIN};
const op_def op_acos = {"Acos", 1, 1, lower_curve, ACOS};
const op_def op_atan = {"Atan", 1, 1, lower_curve, ATAN};
const op_def op_sinh = {"Sinh", 1, 1, lower_curve, SINH};
const op_def op_cosh = {"Cosh", 1, 1, lower_curve, COSH};
const op_def op_asinh = {"Asinh", 1, 1, lower_curve, ASINH};
const op_def op_acosh = {"Acosh", 1, 1, lower_curve, ACOSH};
const op_def op_atanh = {"Atanh", 1, 1, lower_curve, ATANH};
