/* Functions of one element, and their gradients. A job's tasks are the elements. */
#include "cpu/simd/families.h"
#include "cpu/simd/vec_math.h"
#include "ops/elementwise.h"

#define GELU_CUBIC 0.044715f
#define SQRT_2_OVER_PI ((float)(M_2_SQRTPI * M_SQRT1_2))

VEC_INLINE vec unit_clamp(vec x) {
    return vec_clamp(x, vec_splat(0), vec_splat(1));
}

VEC_INLINE vec keep_between(vec dy, vec y, float low, float high) {
    return vec_keep_if_passing(dy, y, vec_splat(low), vec_splat(high));
}

VEC_INLINE vec normal_distribution(vec x) {
    vec tail = 0.5f * vec_erf_tail(x * (float)M_SQRT1_2);
    return vec_select(x < 0, tail, 1 - tail);
}

VEC_INLINE vec gelu_slope(vec x) {
    vec scaled = x * (float)M_SQRT1_2; /* The exponential is then the distribution's own. */
    return normal_distribution(x) + x * (0.5f * SQRT_2_OVER_PI) * vec_exp(-scaled * scaled);
}

/* (1 + tanh(u)) / 2 is sigmoid(2 * u). */
VEC_INLINE vec gelu_tanh_gate(vec x) {
    return vec_sigmoid(2 * SQRT_2_OVER_PI * x * (1 + GELU_CUBIC * x * x));
}

/* The slope of x * sigmoid(u), given the sigmoid and x * du/dx. */
VEC_INLINE vec gated_slope(vec gate, vec growth) {
    vec bend = gate * (1 - gate);
    return gate + vec_keep(bend != 0, bend * growth); /* The growth may have overflowed. */
}

VEC_INLINE vec hard_swish_gradient(vec dy, vec x) {
    return vec_select(x >= 3, dy, vec_keep(~(x <= -3), dy * (x * (1.f / 3) + 0.5f)));
}

/* Each expression gets a loop of its own. */
#define MAP_FORWARD(expression)                                                                    \
    FOR_EACH_VECTOR(mine.begin, mine.end, {                                                        \
        vec x = vec_load_first(from + at, lanes);                                                  \
        vec_store_first(to + at, expression, lanes);                                               \
    });                                                                                            \
    break

static void forward(const kernel_call *call, share mine) {
    const unary_params *p = call->params;
    const float *from = call->in[0].data, alpha = p->alpha, beta = p->beta;
    float *to = call->out[0].data;
    switch (p->kind) {
    case UNARY_CLAMP: MAP_FORWARD(vec_clamp(x, vec_splat(alpha), vec_splat(beta)));
    case UNARY_LEAKY_RELU: MAP_FORWARD(vec_select(x < 0, alpha * x, x));
    case UNARY_ELU: MAP_FORWARD(beta * vec_select(x > 0, x, alpha * vec_expm1(x)));
    case UNARY_SIGMOID: MAP_FORWARD(vec_sigmoid(x));
    case UNARY_HARD_SIGMOID: MAP_FORWARD(unit_clamp(alpha * x + beta));
    case UNARY_HARD_SWISH: MAP_FORWARD(x * unit_clamp((x + 3) * (1.f / 6)));
    case UNARY_SWISH: MAP_FORWARD(x * vec_sigmoid(alpha * x));
    case UNARY_GELU: MAP_FORWARD(x * normal_distribution(x));
    case UNARY_GELU_TANH: MAP_FORWARD(x * gelu_tanh_gate(x));
    case UNARY_TANH: MAP_FORWARD(vec_tanh(x));
    case UNARY_SOFTPLUS: MAP_FORWARD(vec_softplus(x));
    case UNARY_ERF: MAP_FORWARD(vec_erf(x));
    case UNARY_EXP: MAP_FORWARD(vec_exp(x));
    case UNARY_LOG: MAP_FORWARD(vec_log(x));
    case UNARY_SQRT: MAP_FORWARD(vec_sqrt(x));
    case UNARY_RECIPROCAL: MAP_FORWARD(1 / x);
    case UNARY_NEG: MAP_FORWARD(-x);
    case UNARY_ABS: MAP_FORWARD(vec_abs(x));
    }
}

/* What was saved is x for some kinds and y for others, so it goes by both names. */
#define MAP_BACKWARD(expression)                                                                   \
    FOR_EACH_VECTOR(mine.begin, mine.end, {                                                        \
        vec dy = vec_load_first(gradient + at, lanes);                                             \
        __attribute__((unused)) vec x = vec_load_first(saved + at, lanes), y = x;                  \
        vec_store_first(to + at, vec_keep(dy != 0, expression), lanes);                            \
    });                                                                                            \
    break

static void backward(const kernel_call *call, share mine) {
    const unary_params *p = call->params;
    const float *gradient = call->in[0].data, *saved = call->in[1].data;
    const float alpha = p->alpha, beta = p->beta;
    float *to = call->out[0].data;
    switch (p->kind) {
    case UNARY_CLAMP: MAP_BACKWARD(keep_between(dy, y, alpha, beta));
    case UNARY_LEAKY_RELU: MAP_BACKWARD(vec_select(x > 0, dy, alpha * dy));
    case UNARY_ELU: MAP_BACKWARD(beta * vec_select(x > 0, dy, dy * alpha * vec_exp(x)));
    case UNARY_SIGMOID: MAP_BACKWARD(dy * y * (1 - y));
    case UNARY_HARD_SIGMOID: MAP_BACKWARD(keep_between(alpha * dy, y, 0, 1));
    case UNARY_HARD_SWISH: MAP_BACKWARD(hard_swish_gradient(dy, x));
    case UNARY_SWISH: MAP_BACKWARD(dy * gated_slope(vec_sigmoid(alpha * x), alpha * x));
    case UNARY_GELU: MAP_BACKWARD(dy * gelu_slope(x));
    case UNARY_GELU_TANH:
        MAP_BACKWARD(dy * gated_slope(gelu_tanh_gate(x),
                                      2 * SQRT_2_OVER_PI * x * (1 + 3 * GELU_CUBIC * x * x)));
    case UNARY_TANH: MAP_BACKWARD(dy * (1 - y) * (1 + y));
    case UNARY_SOFTPLUS: MAP_BACKWARD(dy * vec_sigmoid(x));
    case UNARY_ERF: MAP_BACKWARD(dy * (float)M_2_SQRTPI * vec_exp(-x * x));
    case UNARY_EXP: MAP_BACKWARD(dy * y);
    case UNARY_LOG: MAP_BACKWARD(dy / x);
    case UNARY_SQRT: MAP_BACKWARD(vec_keep(y != 0, 0.5f * dy / y));
    case UNARY_RECIPROCAL: MAP_BACKWARD(-dy * y * y);
    case UNARY_NEG: MAP_BACKWARD(-dy);
    case UNARY_ABS: MAP_BACKWARD(vec_keep(x > 0, dy) - vec_keep(x < 0, dy));
    }
}

static int64_t cost_of(unary_kind kind) {
    bool cheap = kind == UNARY_CLAMP || kind == UNARY_LEAKY_RELU || kind == UNARY_HARD_SIGMOID ||
                 kind == UNARY_HARD_SWISH || kind == UNARY_NEG || kind == UNARY_ABS;
    return cheap ? 1 : 6;
}

tn_status ISA_SYMBOL(simd_unary)(kernel *out, const instruction *what, int threads) {
    const unary_params *p = what->params;
    bool gradient = what->primitive == &prim_unary_grad;
    int64_t count = (int64_t)value_count(what->outputs[0]);
    job all = job_plan(gradient ? backward : forward, count, cost_of(p->kind) * count, threads);
    return job_install(out, gradient ? ISA_LABEL("unary_grad") : ISA_LABEL("unary"), &all,
                       sizeof all, 0);
}
