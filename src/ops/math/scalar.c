#include "ops/math/scalar.h"

#include <limits.h>
#include <math.h>

static double combine_reals(binary_kind kind, double a, double b) {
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

static bool integer_less(tn_dtype dtype, int64_t a, int64_t b) {
    return dtype == TN_UINT64 ? (uint64_t)a < (uint64_t)b : a < b;
}

static int64_t integer_quotient(tn_dtype dtype, int64_t a, int64_t b) {
    if (b == 0)
        return 0;
    if (dtype == TN_UINT64)
        return (int64_t)((uint64_t)a / (uint64_t)b);
    return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static int64_t integer_power(tn_dtype dtype, int64_t base, int64_t exponent) {
    if (integer_less(dtype, exponent, 0) && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        if (bits & 1)
            result *= square;
    return (int64_t)result;
}

static int64_t combine_integers(binary_kind kind, tn_dtype dtype, int64_t a, int64_t b) {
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

scalar scalar_combine(binary_kind kind, tn_dtype dtype, scalar a, scalar b) {
    if (dtype_is_float(dtype))
        return (scalar){.real = combine_reals(kind, a.real, b.real)};
    return (scalar){.integer = combine_integers(kind, dtype, a.integer, b.integer)};
}

bool scalar_compare(compare_kind kind, tn_dtype dtype, scalar a, scalar b) {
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

static scalar extreme(tn_dtype dtype, bool highest) {
    if (dtype_is_float(dtype))
        return (scalar){.real = highest ? INFINITY : -INFINITY};
    if (dtype == TN_BOOL)
        return (scalar){.integer = highest};
    bool is_signed =
        dtype == TN_INT8 || dtype == TN_INT16 || dtype == TN_INT32 || dtype == TN_INT64;
    size_t unused_bits = (sizeof(uint64_t) - tn_dtype_size(dtype)) * CHAR_BIT + is_signed;
    int64_t most = (int64_t)(UINT64_MAX >> unused_bits);
    return (scalar){.integer = highest ? most : is_signed ? -most - 1 : 0};
}

scalar scalar_identity(binary_kind kind, tn_dtype dtype) {
    if (kind == BINARY_MIN || kind == BINARY_MAX)
        return extreme(dtype, kind == BINARY_MIN);
    return scalar_of(dtype, kind != BINARY_ADD && kind != BINARY_SUB);
}
