/* Reads a TensorProto's elements from wherever the file keeps them. */
#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"
#include "onnx/reader.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw_data is used as it is");

const char *dtype_obstacle(int64_t dtype) {
    if (dtype > 0 && dtype <= TN_UINT64 && tn_dtype_size((tn_dtype)dtype))
        return NULL;
    switch (dtype) {
    case ONNX__TENSOR_PROTO__DATA_TYPE__STRING: return "strings";
    case ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16: return "bfloat16";
    case ONNX__TENSOR_PROTO__DATA_TYPE__COMPLEX64:
    case ONNX__TENSOR_PROTO__DATA_TYPE__COMPLEX128: return "complex numbers";
    case ONNX__TENSOR_PROTO__DATA_TYPE__UINT4:
    case ONNX__TENSOR_PROTO__DATA_TYPE__INT4:
    case ONNX__TENSOR_PROTO__DATA_TYPE__UINT2:
    case ONNX__TENSOR_PROTO__DATA_TYPE__INT2: return "integers of under 8 bits";
    default:
        return dtype >= ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT8E4M3FN &&
                       dtype <= ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT8E8M0
                   ? "floats of under 16 bits"
                   : "an unknown element type";
    }
}

const char *rank_obstacle(size_t rank) {
    _Static_assert(TN_MAX_RANK == 8, "the message states the limit");
    return rank > TN_MAX_RANK ? "a tensor with more than 8 axes" : NULL;
}

const char *tensor_obstacle(const Onnx__TensorProto *tensor) {
    if (tensor->segment)
        return "a tensor that is stored in segments";
    const char *obstacle = dtype_obstacle(tensor->data_type);
    return obstacle ? obstacle : rank_obstacle(tensor->n_dims);
}

/* The field that holds the elements when raw_data does not. */
static tn_tensor typed_field(const Onnx__TensorProto *t) {
    switch (t->data_type) {
    case TN_FLOAT32:
        return (tn_tensor){TN_FLOAT32, .shape = {1, {(int64_t)t->n_float_data}}, t->float_data};
    case TN_FLOAT64:
        return (tn_tensor){TN_FLOAT64, .shape = {1, {(int64_t)t->n_double_data}}, t->double_data};
    case TN_INT64:
        return (tn_tensor){TN_INT64, .shape = {1, {(int64_t)t->n_int64_data}}, t->int64_data};
    case TN_UINT32:
    case TN_UINT64:
        return (tn_tensor){TN_UINT64, .shape = {1, {(int64_t)t->n_uint64_data}}, t->uint64_data};
    default: return (tn_tensor){TN_INT32, .shape = {1, {(int64_t)t->n_int32_data}}, t->int32_data};
    }
}

static tn_status read_embedded(tn_tensor *out, const reader *r, const Onnx__TensorProto *tensor) {
    size_t count = tn_shape_count(&out->shape), size = tn_dtype_size(out->dtype);
    tn_tensor field = typed_field(tensor);
    byte_range raw = parsed_raw_data(tensor);
    size_t bytes = raw.length ? raw.length : tn_shape_count(&field.shape) * size;
    if (bytes != count * size)
        return FAIL(TN_ERROR_FORMAT, "has %zu bytes of data, but %s %s needs %zu", bytes,
                    tn_dtype_name(out->dtype), shape_text(&out->shape).text, count * size);
    out->data = mem_alloc_pages(bytes);
    if (!out->data)
        return TN_ERROR_MEMORY;
    if (raw.length)
        return source_read(&r->source, out->data, bytes, raw.offset);
    /* int32_data holds a float16's bits. */
    elements_convert(out->dtype == TN_FLOAT16 ? TN_UINT16 : out->dtype, out->data, field.dtype,
                     field.data, count);
    return TN_OK;
}

static tn_status read_header(tn_tensor *out, const Onnx__TensorProto *tensor) {
    *out = (tn_tensor){.dtype = (tn_dtype)tensor->data_type, .shape.rank = (int)tensor->n_dims};
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        out->shape.dims[axis] = tensor->dims[axis];
    if (!shape_is_valid(&out->shape))
        return FAIL(TN_ERROR_FORMAT, "has the shape %s, which is negative or too large",
                    shape_text(&out->shape).text);
    return TN_OK;
}

tn_status read_tensor(tn_tensor *out, reader *r, const Onnx__TensorProto *tensor) {
    TRY(read_header(out, tensor));
    tn_status status = tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL
                           ? external_read(&out->data, &r->external, tensor, tensor_bytes(out))
                           : read_embedded(out, r, tensor);
    if (status != TN_OK) {
        mem_free(out->data);
        out->data = NULL;
        return status;
    }
    if (out->dtype == TN_BOOL) /* Any byte but 0 is true, and kernels expect 1. */
        elements_convert(TN_BOOL, out->data, TN_UINT8, out->data, tn_shape_count(&out->shape));
    return TN_OK;
}

tn_status read_sub_bytes(tn_tensor *out, reader *r, const Onnx__TensorProto *tensor) {
    TRY(read_header(out, tensor));
    size_t count = tn_shape_count(&out->shape);
    tn_dtype dtype = out->dtype;
    Onnx__TensorProto as_bytes = *tensor;
    as_bytes.data_type = TN_UINT8;
    as_bytes.n_dims = 1;
    as_bytes.dims = &(int64_t){(int64_t)sub_bytes_size(dtype, count)};
    tn_tensor packed;
    TRY(read_tensor(&packed, r, &as_bytes));
    out->dtype = held_dtype(dtype);
    out->data = mem_alloc_aligned(count, 1);
    if (out->data)
        sub_bytes_unpack(out->data, packed.data, count, dtype);
    mem_free(packed.data);
    return out->data ? TN_OK : TN_ERROR_MEMORY;
}
