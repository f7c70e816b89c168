/* Smooth and piecewise smooth functions of one real number, and their derivatives. */
#include <math.h>

#include "ops/math/broadcast.h"

static const double root_half = 0.70710678118654752, root_two_over_pi = 0.79788456080286536;
static const double two_over_root_pi = 1.1283791670955126, gelu_cubic = 0.044715;

static double clamped(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double normal_cdf(double x) {
    return 0.5 * erfc(-x * root_half);
}

static double tanh_cdf(double x) {
    return sigmoid(2 * root_two_over_pi * x * (1 + gelu_cubic * x * x));
}

static double apply(const void *params, double x) {
    const unary_params *p = params;
    switch (p->kind) {
    case UNARY_CLAMP: return clamped(x, p->alpha, p->beta);
    case UNARY_LEAKY_RELU: return x > 0 ? x : p->alpha * x;
    case UNARY_ELU: return p->beta * (x > 0 ? x : p->alpha * expm1(x));
    case UNARY_SIGMOID: return sigmoid(x);
    case UNARY_HARD_SIGMOID: return clamped(p->alpha * x + p->beta, 0, 1);
    case UNARY_HARD_SWISH: return x * clamped(x / 6 + 0.5, 0, 1);
    case UNARY_SWISH: return x * sigmoid(p->alpha * x);
    case UNARY_GELU: return x * normal_cdf(x);
    case UNARY_GELU_TANH: return x * tanh_cdf(x);
    case UNARY_TANH: return tanh(x);
    case UNARY_SOFTPLUS: return fmax(x, 0) + log1p(exp(-fabs(x)));
    case UNARY_ERF: return erf(x);
    case UNARY_EXP: return exp(x);
    case UNARY_LOG: return log(x);
    case UNARY_SQRT: return sqrt(x);
    case UNARY_RECIPROCAL: return 1 / x;
    case UNARY_NEG: return -x;
    case UNARY_ABS: return fabs(x);
    }
    return NAN;
}

/* The derivative of x * s, where s is a sigmoid whose argument grows at `rate`. */
static double gated_slope(double x, double s, double rate) {
    return s + x * s * (1 - s) * rate;
}

/* `v` is y where saves_output(), and otherwise x. */
static double slope(const unary_params *p, double v) {
    switch (p->kind) {
    case UNARY_CLAMP: return !(v <= p->alpha || v >= p->beta);
    case UNARY_LEAKY_RELU: return v > 0 ? 1 : p->alpha;
    case UNARY_ELU: return p->beta * (v > 0 ? 1 : p->alpha * exp(v));
    case UNARY_SIGMOID: return v * (1 - v);
    case UNARY_HARD_SIGMOID: return v <= 0 || v >= 1 ? 0 : p->alpha;
    case UNARY_HARD_SWISH: return v <= -3 ? 0 : v >= 3 ? 1 : v / 3 + 0.5;
    case UNARY_SWISH: return gated_slope(v, sigmoid(p->alpha * v), p->alpha);
    case UNARY_GELU: return normal_cdf(v) + v * 0.5 * root_two_over_pi * exp(-0.5 * v * v);
    case UNARY_GELU_TANH:
        return gated_slope(v, tanh_cdf(v), 2 * root_two_over_pi * (1 + 3 * gelu_cubic * v * v));
    case UNARY_TANH: return 1 - v * v;
    case UNARY_SOFTPLUS: return sigmoid(v);
    case UNARY_ERF: return two_over_root_pi * exp(-v * v);
    case UNARY_EXP: return v;
    case UNARY_LOG: return 1 / v;
    case UNARY_SQRT: return v == 0 ? 0 : 0.5 / v;
    case UNARY_RECIPROCAL: return -v * v;
    case UNARY_NEG: return -1;
    case UNARY_ABS: return (v > 0) - (v < 0);
    }
    return NAN;
}

static bool saves_output(unary_kind kind) {
    return kind == UNARY_CLAMP || kind == UNARY_SIGMOID || kind == UNARY_HARD_SIGMOID ||
           kind == UNARY_TANH || kind == UNARY_EXP || kind == UNARY_SQRT ||
           kind == UNARY_RECIPROCAL;
}

void infer_float_map(builder *b, instruction *self) {
    const value *x = self->inputs[0];
    SUPPORT(b, dtype_is_float(x->dtype), "has an input of type %s, and is computed only for floats",
            tn_dtype_name(x->dtype));
    build_output(b, self, x->dtype, &x->shape);
}

static tn_status unary_reference(const kernel_call *call) {
    return map_reals(call, apply);
}

static void unary_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    const unary_params *p = forward->params;
    value *saved = saves_output(p->kind) ? forward->outputs[0] : forward->inputs[0];
    call->dx[0] = p->kind == UNARY_NEG ? build_unary(b, UNARY_NEG, call->dy[0])
                                       : EMIT(b, &prim_unary_grad, p, call->dy[0], saved);
}

static scalar chain(const void *params, tn_dtype dtype, scalar dy, scalar saved) {
    double rate = slope(params, saved.real);
    return rate == 0 || dy.real == 0 ? scalar_of(dtype, 0) : (scalar){.real = dy.real * rate};
}

static tn_status unary_grad_reference(const kernel_call *call) {
    return map_pairs(call, chain);
}

const primitive prim_unary = {.name = "unary",
                              .params_size = sizeof(unary_params),
                              .infer = infer_float_map,
                              .reference = unary_reference,
                              .gradient = unary_gradient,
                              .flags = PRIMITIVE_ELEMENTWISE,
                              .overwrites = 1};

const primitive prim_unary_grad = {.name = "unary_grad",
                                   .params_size = sizeof(unary_params),
                                   .infer = infer_float_map,
                                   .reference = unary_grad_reference,
                                   .flags = PRIMITIVE_ELEMENTWISE,
                                   .overwrites = 1};

value *build_unary(builder *b, unary_kind kind, value *x) {
    return EMIT(b, &prim_unary, &(unary_params){.kind = kind}, x);
}

value *build_clamp(builder *b, value *x, float low, float high) {
    return EMIT(b, &prim_unary, (&(unary_params){UNARY_CLAMP, low, high}), x);
}

void lower_unary(builder *b, lowering *op) {
    op->out[0] = build_unary(b, lower_variant(op), op->in[0]);
}

value *build_negation(builder *b, value *x) {
    return dtype_is_float(x->dtype) ? build_unary(b, UNARY_NEG, x)
                                    : build_with_number(b, BINARY_MUL, x, -1);
}

value *build_magnitude(builder *b, value *x) {
    if (dtype_is_float(x->dtype))
        return build_unary(b, UNARY_ABS, x);
    value *negative = build_compare(b, COMPARE_LESS, x, build_scalar(b, x->dtype, 0));
    return build_where(b, negative, build_negation(b, x), x);
}
