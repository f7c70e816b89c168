/* The functions of gates. Those that exporters hardly ever write are left to the reference. */
#include "cpu/recurrent/routines.h"
#include "cpu/simd/vec_math.h"

typedef struct tangent {
    vec y, slope;
} tangent;

VEC_INLINE tangent tangent_at(gate_kind kind, vec x, float alpha, float beta) {
    const vec zero = {0}, one = vec_splat(1);
    vec y;
    switch (kind) {
    case GATE_SIGMOID: y = vec_sigmoid(x); return (tangent){y, y * (1 - y)};
    case GATE_TANH: y = vec_tanh(x); return (tangent){y, 1 - y * y};
    case GATE_RELU: return (tangent){vec_keep(~(x <= 0), x), vec_keep(~(x <= 0), one)};
    default:
        y = vec_clamp(alpha * x + beta, zero, one);
        return (tangent){y, vec_keep_if_passing(vec_splat(alpha), y, zero, one)};
    }
}

VEC_INLINE void activate_as(gate_kind kind, gate_function f, const float *x, float *y,
                            float *slopes, int64_t count) {
    const vec clip = vec_splat(f.clip);
    FOR_EACH_VECTOR(0, count, {
        vec sum = vec_load_first(x + at, lanes);
        tangent there = tangent_at(kind, vec_clamp(sum, -clip, clip), f.alpha, f.beta);
        vec_store_first(y + at, there.y, lanes);
        if (slopes)
            vec_store_first(slopes + at, vec_keep(~(vec_abs(sum) > clip), there.slope), lanes);
    });
}

void ISA_SYMBOL(recurrent_activate)(const gate_function *f, const float *x, float *y, float *slopes,
                                    int64_t count) {
    switch (f->kind) {
    case GATE_SIGMOID: activate_as(GATE_SIGMOID, *f, x, y, slopes, count); break;
    case GATE_TANH: activate_as(GATE_TANH, *f, x, y, slopes, count); break;
    case GATE_RELU: activate_as(GATE_RELU, *f, x, y, slopes, count); break;
    case GATE_HARD_SIGMOID: activate_as(GATE_HARD_SIGMOID, *f, x, y, slopes, count); break;
    default: gate_activate(f, x, y, slopes, count);
    }
}
