/* Elements of any type. The integer accessors are inline, so that a loop which knows its type pays
 * for no choice among them. */
#ifndef GRAPH_DTYPE_H
#define GRAPH_DTYPE_H

#include <math.h>

#include <thinnet/tensor.h>

static inline bool dtype_is_float(tn_dtype dtype) {
    return dtype == TN_FLOAT32 || dtype == TN_FLOAT64 || dtype == TN_FLOAT16;
}

static inline size_t tensor_bytes(const tn_tensor *tensor) {
    return tn_shape_count(&tensor->shape) * tn_dtype_size(tensor->dtype);
}

/* Reals become integers by truncation, saturating at int64's range, with NaN as 0. Integers wrap
 * into narrower ones. A bool is whether the number is not zero. */
double element_get_real(tn_dtype dtype, const void *data, size_t index);
void element_set_real(tn_dtype dtype, void *data, size_t index, double number);
void elements_convert(tn_dtype to_type, void *to, tn_dtype from_type, const void *from,
                      size_t count);

static inline int64_t real_to_integer(double number) {
    if (isnan(number))
        return 0;
    return number >= 0x1p63 ? INT64_MAX : number <= -0x1p63 ? INT64_MIN : (int64_t)number;
}

static inline int64_t element_get_integer(tn_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
    case TN_BOOL: return ((const uint8_t *)data)[index] != 0;
    case TN_UINT8: return ((const uint8_t *)data)[index];
    case TN_INT8: return ((const int8_t *)data)[index];
    case TN_UINT16: return ((const uint16_t *)data)[index];
    case TN_INT16: return ((const int16_t *)data)[index];
    case TN_UINT32: return ((const uint32_t *)data)[index];
    case TN_INT32: return ((const int32_t *)data)[index];
    case TN_UINT64:
    case TN_INT64: return ((const int64_t *)data)[index];
    default:
        return dtype_is_float(dtype) ? real_to_integer(element_get_real(dtype, data, index)) : 0;
    }
}

static inline void element_set_integer(tn_dtype dtype, void *data, size_t index, int64_t number) {
    switch (dtype) {
    case TN_BOOL: ((uint8_t *)data)[index] = number != 0; break;
    case TN_UINT8:
    case TN_INT8: ((uint8_t *)data)[index] = (uint8_t)number; break;
    case TN_UINT16:
    case TN_INT16: ((uint16_t *)data)[index] = (uint16_t)number; break;
    case TN_UINT32:
    case TN_INT32: ((uint32_t *)data)[index] = (uint32_t)number; break;
    case TN_UINT64:
    case TN_INT64: ((int64_t *)data)[index] = number; break;
    default:
        if (dtype_is_float(dtype))
            element_set_real(dtype, data, index, (double)number);
    }
}

#endif
