/* Keeps what thinnet cannot represent as protobuf messages that stand alone: their tensors get the
 * data that the parser left in the file, or that lay beside it. */
#include "base/memory.h"
#include "graph/attribute.h"
#include "graph/integer_types.h"
#include "onnx/reader.h"

static tn_status pack(opaque *out, region *memory, const ProtobufCMessage *message) {
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *bytes = region_alloc(memory, size, 1);
    if (!bytes)
        return TN_ERROR_MEMORY;
    *out = (opaque){bytes, protobuf_c_message_pack(message, bytes)};
    return TN_OK;
}

static int64_t element_bits(int32_t dtype) {
    switch (dtype) {
    case ONNX__TENSOR_PROTO__DATA_TYPE__COMPLEX128: return 128;
    case ONNX__TENSOR_PROTO__DATA_TYPE__COMPLEX64: return 64;
    case ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16: return 16;
    case ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT4E2M1: return 4;
    default:
        if (is_sub_byte_type(dtype))
            return sub_byte_bits((tn_dtype)dtype);
        return dtype_obstacle(dtype) ? 8 : 8 * (int64_t)tn_dtype_size((tn_dtype)dtype);
    }
}

static tn_status read_external(ProtobufCBinaryData *out, reader *r, const Onnx__TensorProto *t) {
    int64_t count = 1;
    for (size_t axis = 0; axis < t->n_dims; axis++)
        if (t->dims[axis] < 0 || __builtin_mul_overflow(count, t->dims[axis], &count) ||
            count > MOST_ELEMENTS)
            return FAIL(TN_ERROR_FORMAT, "has a shape that is negative or too large");
    out->len = (size_t)(count * element_bits(t->data_type) + 7) / 8;
    void *data = NULL;
    tn_status status = external_read(&data, &r->external, t, out->len);
    out->data = data;
    return status;
}

static tn_status read_raw_data(ProtobufCBinaryData *out, reader *r, const Onnx__TensorProto *t) {
    if (t->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        return read_external(out, r, t);
    byte_range range = parsed_raw_data(t);
    *out = (ProtobufCBinaryData){range.length, mem_alloc(range.length, 1)};
    return out->data ? source_read(&r->source, out->data, range.length, range.offset)
                     : TN_ERROR_MEMORY;
}

/* Copies of messages with their tensors' data, and that data, which is freed after packing. */
typedef struct loader {
    reader *reader;
    void **loaded;
    size_t count, capacity;
} loader;

static tn_status loader_finish(loader *l, tn_status status) {
    for (size_t i = 0; i < l->count; i++)
        mem_free(l->loaded[i]);
    mem_free(l->loaded);
    return status;
}

/* Each replaces `*message`, unless that is NULL, by such a copy. */
static tn_status load_tensor(loader *l, Onnx__TensorProto **message) {
    if (!*message)
        return TN_OK;
    Onnx__TensorProto *t = region_copy(&l->reader->scratch, *message, 1, sizeof *t);
    TRY(t ? mem_reserve(&l->loaded, &l->capacity, l->count + 1, sizeof *l->loaded)
          : TN_ERROR_MEMORY);
    t->raw_data = (ProtobufCBinaryData){0};
    tn_status status = read_raw_data(&t->raw_data, l->reader, *message);
    l->loaded[l->count++] = t->raw_data.data;
    t->has_raw_data = t->raw_data.len > 0;
    t->has_data_location = false;
    t->n_external_data = 0;
    *message = t;
    return status;
}

static tn_status load_sparse_tensor(loader *l, Onnx__SparseTensorProto **message) {
    if (!*message)
        return TN_OK;
    if (!(*message = region_copy(&l->reader->scratch, *message, 1, sizeof **message)))
        return TN_ERROR_MEMORY;
    TRY(load_tensor(l, &(*message)->values));
    return load_tensor(l, &(*message)->indices);
}

static tn_status load_attribute(loader *l, Onnx__AttributeProto *a) {
    region *scratch = &l->reader->scratch;
    a->tensors = region_copy(scratch, a->tensors, a->n_tensors, sizeof *a->tensors);
    a->sparse_tensors =
        region_copy(scratch, a->sparse_tensors, a->n_sparse_tensors, sizeof *a->sparse_tensors);
    if (!a->tensors || !a->sparse_tensors)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < a->n_tensors; i++)
        TRY(load_tensor(l, &a->tensors[i]));
    for (size_t i = 0; i < a->n_sparse_tensors; i++)
        TRY(load_sparse_tensor(l, &a->sparse_tensors[i]));
    TRY(load_tensor(l, &a->t));
    return load_sparse_tensor(l, &a->sparse_tensor);
}

tn_status keep_tensor(opaque *out, reader *r, const Onnx__TensorProto *tensor) {
    loader l = {r};
    Onnx__TensorProto *whole = (Onnx__TensorProto *)tensor;
    tn_status status = load_tensor(&l, &whole);
    return loader_finish(&l, status == TN_OK ? pack(out, &r->graph->memory, &whole->base) : status);
}

tn_status keep_sparse_tensor(opaque *out, reader *r, const Onnx__SparseTensorProto *tensor) {
    loader l = {r};
    Onnx__SparseTensorProto *whole = (Onnx__SparseTensorProto *)tensor;
    tn_status status = load_sparse_tensor(&l, &whole);
    return loader_finish(&l, status == TN_OK ? pack(out, &r->graph->memory, &whole->base) : status);
}

tn_status keep_type(opaque *out, reader *r, const Onnx__TypeProto *type) {
    return pack(out, &r->graph->memory, &type->base);
}

tn_status keep_attribute(reader *r, node *n, const char *name, const Onnx__AttributeProto *source) {
    loader l = {r};
    Onnx__AttributeProto whole = *source;
    whole.name = (char *)name;
    whole.g = NULL; /* Its type says that it is no graph. */
    whole.n_graphs = 0;
    attribute a = {.name = name, .kind = ATTRIBUTE_OPAQUE};
    region briefly = {0};
    tn_status status = load_attribute(&l, &whole);
    if (status == TN_OK)
        status = pack(&a.message, &briefly, &whole.base);
    if (status == TN_OK)
        status = node_set_attribute(r->graph, n, &a);
    region_release(&briefly);
    return loader_finish(&l, status);
}
