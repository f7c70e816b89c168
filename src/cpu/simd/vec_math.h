/* Elementary functions of vectors, by range reduction and polynomials. Each is within 1e-6 of the
 * true value, relatively unless it says otherwise, and treats infinities and NaN as the C library
 * does. */
#ifndef CPU_SIMD_VEC_MATH_H
#define CPU_SIMD_VEC_MATH_H

#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "cpu/vec.h"

enum {
    MANTISSA_BITS = FLT_MANT_DIG - 1,
    EXPONENT_BIAS = FLT_MAX_EXP - 1
};

/* log(2) in two parts. The first is short, so that its product with an exponent is exact. */
#define LN2_HIGH 0x1.63p-1f
#define LN2_LOW ((float)(M_LN2 - LN2_HIGH))

/* terms[0] + terms[1] * x + ... */
#define POLYNOMIAL(x, terms) vec_polynomial(x, terms, (int)COUNT_OF(terms))
VEC_INLINE vec vec_polynomial(vec x, const float *terms, int count) {
    vec sum = vec_splat(terms[count - 1]);
#pragma GCC unroll 8
    for (int i = count - 2; i >= 0; i--)
        sum = sum * x + terms[i];
    return sum;
}

/* For a magnitude without a sign. */
VEC_INLINE vec vec_with_sign(vec magnitude, vec sign) {
    return (vec)((ivec)magnitude | ((ivec)sign & INT32_MIN));
}

VEC_INLINE vec vec_power_of_two(uvec exponent) {
    return (vec)((exponent + EXPONENT_BIAS) << MANTISSA_BITS);
}

/* exp(x) = 2^exponent * (1 + excess) */
typedef struct exp_parts {
    ivec exponent;
    vec excess;
} exp_parts;

VEC_INLINE exp_parts exp_split(vec x) {
    static const float taylor[] = {1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040};
    /* Adding this rounds to an integer and leaves it in the low bits. */
    const vec rounder = vec_splat(0x1.8p23f);
    x = vec_clamp(x, vec_splat(-105), vec_splat(89)); /* Beyond these it is 0 and infinity. */
    vec shifted = x * (float)M_LOG2E + rounder, whole = shifted - rounder;
    vec rest = x - whole * LN2_HIGH - whole * LN2_LOW;
    return (exp_parts){(ivec)((uvec)shifted - (uvec)rounder), rest * POLYNOMIAL(rest, taylor)};
}

/* The power is applied in halves, since the whole of it may be out of range. */
VEC_INLINE vec exp_join(exp_parts parts) {
    uvec half = (uvec)(parts.exponent >> 1);
    vec first = vec_power_of_two(half);
    return (parts.excess * first + first) * vec_power_of_two((uvec)parts.exponent - half);
}

VEC_INLINE vec vec_exp(vec x) {
    return exp_join(exp_split(x));
}

VEC_INLINE vec vec_expm1(vec x) {
    exp_parts parts = exp_split(x);
    return vec_select(parts.exponent == 0, parts.excess, exp_join(parts) - 1);
}

/* With x = 2^e * m and m near 1, log(m) = 2 * atanh((m - 1) / (m + 1)). */
VEC_INLINE vec vec_log(vec x) {
    static const float twice_atanh[] = {2, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9};
    ivec subnormal = x < FLT_MIN;
    uvec bits = (uvec)vec_select(subnormal, x * 0x1p23f, x);
    ivec exponent = (ivec)(bits - (uvec)vec_splat((float)M_SQRT1_2)) >> MANTISSA_BITS;
    vec m = (vec)(bits - ((uvec)exponent << MANTISSA_BITS)), ratio = (m - 1) / (m + 1);
    vec e = __builtin_convertvector(exponent - (subnormal & MANTISSA_BITS), vec);
    vec y = e * LN2_HIGH + (e * LN2_LOW + ratio * POLYNOMIAL(ratio * ratio, twice_atanh));
    y = vec_select(x < INFINITY, y, x);
    y = vec_select(x == 0, vec_splat(-INFINITY), y);
    return vec_select(x < 0, vec_splat(NAN), y);
}

VEC_INLINE vec vec_sigmoid(vec x) {
    return 1 / (1 + vec_exp(-x));
}

VEC_INLINE vec vec_tanh(vec x) {
    vec e = vec_expm1(-2 * vec_abs(x));
    return vec_with_sign(vec_abs(e / (e + 2)), x);
}

/* log(1 + exp(x)) */
VEC_INLINE vec vec_softplus(vec x) {
    vec small = vec_exp(-vec_abs(x)), sum = 1 + small, rounded_away = small - (sum - 1);
    return vec_max(vec_splat(0), x) + (vec_log(sum) + rounded_away / sum);
}

/* erfc(|x|), with an absolute error: formula 7.1.26 of Abramowitz and Stegun. */
VEC_INLINE vec vec_erf_tail(vec x) {
    static const float terms[] = {0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f,
                                  1.061405429f};
    vec t = 1 / (1 + 0.3275911f * vec_abs(x));
    return t * POLYNOMIAL(t, terms) * vec_exp(-x * x);
}

VEC_INLINE vec vec_erf(vec x) {
    static const float taylor[] = {1, -1.f / 3, 1.f / 10, -1.f / 42, 1.f / 216, -1.f / 1320};
    vec near_zero = (float)M_2_SQRTPI * x * POLYNOMIAL(x * x, taylor);
    return vec_select(vec_abs(x) < 0.55f, near_zero, vec_with_sign(1 - vec_erf_tail(x), x));
}

#endif
