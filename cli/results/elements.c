#include "results/elements.h"

#include "system/memory.h"
#include <math.h>

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
    double size = exponent == 0x1F ? (fraction ? NAN : INFINITY)
                  : exponent       ? ldexp(fraction + 0x400, exponent - 25)
                                   : ldexp(fraction, -24);
    return bits & 0x8000 ? -size : size;
}

double element_at(const tn_tensor *tensor, size_t index) {
    const void *data = tensor->data;
    switch (tensor->dtype) {
    case TN_FLOAT16: return from_half(((const uint16_t *)data)[index]);
    case TN_FLOAT32: return ((const float *)data)[index];
    case TN_FLOAT64: return ((const double *)data)[index];
    case TN_BOOL:
    case TN_UINT8: return ((const uint8_t *)data)[index];
    case TN_UINT16: return ((const uint16_t *)data)[index];
    case TN_UINT32: return ((const uint32_t *)data)[index];
    case TN_UINT64: return (double)((const uint64_t *)data)[index];
    case TN_INT8: return ((const int8_t *)data)[index];
    case TN_INT16: return ((const int16_t *)data)[index];
    case TN_INT32: return ((const int32_t *)data)[index];
    case TN_INT64: return (double)((const int64_t *)data)[index];
    case TN_UNDEFINED: break;
    }
    return NAN;
}

/* The upper half of a linear congruential generator, with Knuth's constants. */
static uint32_t draw(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

static void store_integer(tn_tensor *tensor, size_t index, uint64_t integer) {
    switch (tn_dtype_size(tensor->dtype)) {
    case 1: ((uint8_t *)tensor->data)[index] = (uint8_t)(integer & INT8_MAX); break;
    case 2: ((uint16_t *)tensor->data)[index] = (uint16_t)(integer & INT16_MAX); break;
    case 4: ((uint32_t *)tensor->data)[index] = (uint32_t)(integer & INT32_MAX); break;
    default: ((uint64_t *)tensor->data)[index] = integer;
    }
}

tn_tensor elements_draw(tn_dtype dtype, const tn_shape *shape, uint64_t limit, uint64_t *state) {
    size_t count = tn_shape_count(shape);
    tn_tensor tensor = {dtype, TN_DEVICE_CPU, *shape, allocate(count, tn_dtype_size(dtype))};
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = draw(state);
        double real = ldexp(bits, -31) - 1;
        if (dtype == TN_FLOAT32)
            ((float *)tensor.data)[i] = (float)real;
        else if (dtype == TN_FLOAT64)
            ((double *)tensor.data)[i] = real;
        else if (dtype == TN_FLOAT16) /* Any sign and fraction, and an exponent just under 1's. */
            ((uint16_t *)tensor.data)[i] = (uint16_t)((bits & 0x87FF) | 0x3000);
        else
            store_integer(&tensor, i, limit && dtype != TN_BOOL ? bits % limit : 1);
    }
    return tensor;
}
