/* One element of any type, widened, so that each reference is written once. */
#ifndef OPS_MATH_SCALAR_H
#define OPS_MATH_SCALAR_H

#include "graph/dtype.h"
#include "ops/elementwise.h"

/* `real` for the float types. `integer` holds the bits of a uint64 too. */
typedef union scalar {
    double real;
    int64_t integer;
} scalar;

static inline scalar scalar_get(const tn_tensor *t, int64_t index) {
    if (t->dtype == TN_FLOAT32)
        return (scalar){.real = ((const float *)t->data)[index]};
    if (dtype_is_float(t->dtype))
        return (scalar){.real = element_get_real(t->dtype, t->data, (size_t)index)};
    return (scalar){.integer = element_get_integer(t->dtype, t->data, (size_t)index)};
}

static inline void scalar_set(const tn_tensor *t, int64_t index, scalar x) {
    if (t->dtype == TN_FLOAT32)
        ((float *)t->data)[index] = (float)x.real;
    else if (dtype_is_float(t->dtype))
        element_set_real(t->dtype, t->data, (size_t)index, x.real);
    else
        element_set_integer(t->dtype, t->data, (size_t)index, x.integer);
}

static inline scalar scalar_of(tn_dtype dtype, int64_t whole) {
    return dtype_is_float(dtype) ? (scalar){.real = (double)whole} : (scalar){.integer = whole};
}

static inline double combine_reals(binary_kind kind, double a, double b) {
    switch (kind) {
    case BINARY_ADD: return a + b;
    case BINARY_SUB: return a - b;
    case BINARY_MUL: return a * b;
    case BINARY_DIV: return a / b;
    case BINARY_POW: return pow(a, b);
    case BINARY_MUL_NONZERO: return a == 0 ? 0 : a * b;
    case BINARY_DIV_NONZERO: return a == 0 ? 0 : a / b;
    case BINARY_MIN: return a < b || isnan(a) ? a : b;
    case BINARY_MAX: return a > b || isnan(a) ? a : b;
    }
    return NAN;
}

static inline bool integer_less(tn_dtype dtype, int64_t a, int64_t b) {
    return dtype == TN_UINT64 ? (uint64_t)a < (uint64_t)b : a < b;
}

static inline int64_t integer_quotient(tn_dtype dtype, int64_t a, int64_t b) {
    if (b == 0)
        return 0;
    if (dtype == TN_UINT64)
        return (int64_t)((uint64_t)a / (uint64_t)b);
    return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static inline int64_t integer_power(tn_dtype dtype, int64_t base, int64_t exponent) {
    if (integer_less(dtype, exponent, 0) && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        if (bits & 1)
            result *= square;
    return (int64_t)result;
}

static inline int64_t combine_integers(binary_kind kind, tn_dtype dtype, int64_t a, int64_t b) {
    switch (kind) {
    case BINARY_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case BINARY_SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
    case BINARY_MUL_NONZERO:
    case BINARY_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case BINARY_DIV_NONZERO:
    case BINARY_DIV: return integer_quotient(dtype, a, b);
    case BINARY_POW: return integer_power(dtype, a, b);
    case BINARY_MIN: return integer_less(dtype, a, b) ? a : b;
    case BINARY_MAX: return integer_less(dtype, a, b) ? b : a;
    }
    return 0;
}

/* Integers wrap around, and give 0 when divided by 0. A NaN wins both MIN and MAX. */
static inline scalar scalar_combine(binary_kind kind, tn_dtype dtype, scalar a, scalar b) {
    if (dtype_is_float(dtype))
        return (scalar){.real = combine_reals(kind, a.real, b.real)};
    return (scalar){.integer = combine_integers(kind, dtype, a.integer, b.integer)};
}

static inline bool scalar_compare(compare_kind kind, tn_dtype dtype, scalar a, scalar b) {
    bool real = dtype_is_float(dtype);
    bool equal = real ? a.real == b.real : a.integer == b.integer;
    bool less = real ? a.real < b.real : integer_less(dtype, a.integer, b.integer);
    switch (kind) {
    case COMPARE_EQUAL: return equal;
    case COMPARE_NOT_EQUAL: return !equal;
    case COMPARE_LESS: return less;
    case COMPARE_LESS_OR_EQUAL: return less || equal;
    }
    return false;
}

#endif
