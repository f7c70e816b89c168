/* Turns tensors, attributes and types into ONNX's messages. */
#include "graph/dtype.h"
#include "onnx/writer.h"
#include "query/facts.h"

static void *allocate(void *memory, size_t bytes) {
    return region_alloc(memory, bytes, 1);
}

static void leave_in_region(void *memory, void *item) {
    (void)memory;
    (void)item;
}

void *opaque_message(writer *w, const ProtobufCMessageDescriptor *type, opaque kept) {
    ProtobufCAllocator in_region = {allocate, leave_in_region, &w->memory};
    return noted(w, protobuf_c_message_unpack(type, &in_region, kept.size, kept.bytes));
}

Onnx__TensorProto *tensor_message(writer *w, const char *name, tn_dtype dtype,
                                  const tn_shape *shape) {
    Onnx__TensorProto tensor = ONNX__TENSOR_PROTO__INIT;
    tensor.name = (char *)name;
    tensor.has_data_type = true;
    tensor.data_type = (int32_t)dtype;
    tensor.n_dims = (size_t)shape->rank;
    tensor.dims = (int64_t *)shape->dims;
    return KEEP(w, tensor);
}

static ProtobufCBinaryData bytes_of(const char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

Onnx__AttributeProto *attribute_message(writer *w, const attribute *a) {
    Onnx__AttributeProto message = ONNX__ATTRIBUTE_PROTO__INIT;
    message.name = (char *)a->name;
    message.has_type = true;
    message.type = (Onnx__AttributeProto__AttributeType)a->kind;
    switch (a->kind) {
    case ATTRIBUTE_OPAQUE: return opaque_message(w, &onnx__attribute_proto__descriptor, a->message);
    case ATTRIBUTE_INT:
        message.has_i = true;
        message.i = a->ints[0];
        break;
    case ATTRIBUTE_FLOAT:
        message.has_f = true;
        message.f = a->floats[0];
        break;
    case ATTRIBUTE_INTS:
        message.n_ints = a->count;
        message.ints = (int64_t *)a->ints;
        break;
    case ATTRIBUTE_FLOATS:
        message.n_floats = a->count;
        message.floats = (float *)a->floats;
        break;
    case ATTRIBUTE_STRING:
        message.has_s = true;
        message.s = bytes_of(a->text);
        break;
    case ATTRIBUTE_STRINGS:
        message.strings = noted(w, region_alloc(&w->memory, a->count, sizeof *message.strings));
        for (size_t i = 0; message.strings && i < a->count; i++)
            message.strings[message.n_strings++] = bytes_of(a->texts[i]);
        break;
    case ATTRIBUTE_TENSOR:
        message.t = tensor_message(w, NULL, a->tensor.dtype, &a->tensor.shape);
        if (message.t)
            embed(message.t, a->tensor.data, tensor_bytes(&a->tensor));
        break;
    case ATTRIBUTE_GRAPH:
    case ATTRIBUTE_GRAPHS: break;
    }
    return KEEP(w, message);
}

static Onnx__TensorShapeProto *shape_message(writer *w, const edge *e) {
    Onnx__TensorShapeProto shape = ONNX__TENSOR_SHAPE_PROTO__INIT;
    shape.dim = new_list(w, (size_t)e->shape.rank);
    for (int axis = 0; shape.dim && axis < e->shape.rank; axis++) {
        Onnx__TensorShapeProto__Dimension dim = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
        if (e->shape.dims[axis] >= 0) {
            dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim.dim_value = e->shape.dims[axis];
        } else if (e->dim_names[axis]) {
            dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim.dim_param = (char *)e->dim_names[axis];
        }
        shape.dim[shape.n_dim++] = KEEP(w, dim);
    }
    return KEEP(w, shape);
}

static Onnx__TypeProto *type_message(writer *w, const edge *e) {
    if (e->file_type.bytes)
        return opaque_message(w, &onnx__type_proto__descriptor, e->file_type);
    if (!e->dtype)
        return NULL;
    Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
    tensor.has_elem_type = true;
    tensor.elem_type = (int32_t)edge_file_dtype(e);
    tensor.shape = e->shape.rank >= 0 ? shape_message(w, e) : NULL;
    Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
    type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type.tensor_type = KEEP(w, tensor);
    return KEEP(w, type);
}

Onnx__ValueInfoProto *port_message(writer *w, const char *name, const edge *declared) {
    Onnx__ValueInfoProto port = ONNX__VALUE_INFO_PROTO__INIT;
    port.name = (char *)name;
    port.type = type_message(w, declared);
    return KEEP(w, port);
}
