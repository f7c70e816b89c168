/* Elements of any type, for code where speed does not matter. */
#ifndef GRAPH_DTYPE_H
#define GRAPH_DTYPE_H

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
int64_t element_get_integer(tn_dtype dtype, const void *data, size_t index);
void element_set_real(tn_dtype dtype, void *data, size_t index, double number);
void element_set_integer(tn_dtype dtype, void *data, size_t index, int64_t number);
void elements_convert(tn_dtype to_type, void *to, tn_dtype from_type, const void *from,
                      size_t count);

#endif
