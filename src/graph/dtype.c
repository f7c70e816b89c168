#include "graph/dtype.h"

#include <string.h>

#include "base/checked.h"

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [TN_FLOAT32] = {"float32", 4}, [TN_UINT8] = {"uint8", 1},   [TN_INT8] = {"int8", 1},
    [TN_UINT16] = {"uint16", 2},   [TN_INT16] = {"int16", 2},   [TN_INT32] = {"int32", 4},
    [TN_INT64] = {"int64", 8},     [TN_BOOL] = {"bool", 1},     [TN_FLOAT16] = {"float16", 2},
    [TN_FLOAT64] = {"float64", 8}, [TN_UINT32] = {"uint32", 4}, [TN_UINT64] = {"uint64", 8},
};

size_t tn_dtype_size(tn_dtype dtype) {
    return (size_t)dtype < COUNT_OF(types) ? types[dtype].size : 0;
}

const char *tn_dtype_name(tn_dtype dtype) {
    return tn_dtype_size(dtype) ? types[dtype].name : "unknown";
}

static float half_to_float(uint16_t half) {
    int exponent = (half >> 10) & 31, fraction = half & 1023;
    float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                      : exponent == 0 ? (float)fraction * 0x1p-24f
                                      : ldexpf((float)(fraction + 1024), exponent - 25);
    return half & 0x8000 ? -magnitude : magnitude;
}

/* Rounds to nearest, ties to even. */
static uint16_t float_to_half(float number) {
    unsigned sign = signbit(number) ? 0x8000 : 0;
    float magnitude = fabsf(number);
    if (isnan(number))
        return (uint16_t)(sign | 0x7e00);
    if (magnitude >= 65520.0f)
        return (uint16_t)(sign | 0x7c00);
    /* A fraction that rounds up to 2048 carries into the exponent, as it should. */
    int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    unsigned fraction = (unsigned)nearbyintf(ldexpf(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((unsigned)(exponent + 14) << 10) + fraction));
}

double element_get_real(tn_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
    case TN_FLOAT32: return ((const float *)data)[index];
    case TN_FLOAT64: return ((const double *)data)[index];
    case TN_FLOAT16: return half_to_float(((const uint16_t *)data)[index]);
    case TN_UINT64: return (double)((const uint64_t *)data)[index];
    default: return (double)element_get_integer(dtype, data, index);
    }
}

void element_set_real(tn_dtype dtype, void *data, size_t index, double number) {
    switch (dtype) {
    case TN_FLOAT32: ((float *)data)[index] = (float)number; break;
    case TN_FLOAT64: ((double *)data)[index] = number; break;
    case TN_FLOAT16: ((uint16_t *)data)[index] = float_to_half((float)number); break;
    case TN_BOOL: ((uint8_t *)data)[index] = number != 0; break;
    default: element_set_integer(dtype, data, index, real_to_integer(number));
    }
}

void elements_convert(tn_dtype to_type, void *to, tn_dtype from_type, const void *from,
                      size_t count) {
    if (to_type == from_type && count)
        memmove(to, from, count * tn_dtype_size(to_type));
    else if (dtype_is_float(to_type) || dtype_is_float(from_type))
        for (size_t i = 0; i < count; i++)
            element_set_real(to_type, to, i, element_get_real(from_type, from, i));
    else
        for (size_t i = 0; i < count; i++)
            element_set_integer(to_type, to, i, element_get_integer(from_type, from, i));
}
