/* Reads .npy: a magic string, a version, a Python dict and the elements. */
#include "data/formats/npy.h"

#include "base/checked.h"
#include "data/source.h"
#include "graph/dtype.h"
#include "graph/shape.h"

static const char *const TYPE_CODES[] = {
    [TN_BOOL] = "b1",   [TN_INT8] = "i1",    [TN_INT16] = "i2",   [TN_INT32] = "i4",
    [TN_INT64] = "i8",  [TN_UINT8] = "u1",   [TN_UINT16] = "u2",  [TN_UINT32] = "u4",
    [TN_UINT64] = "u8", [TN_FLOAT16] = "f2", [TN_FLOAT32] = "f4", [TN_FLOAT64] = "f8"};

enum {
    MOST_HEADER_BYTES = 1 << 17
};

typedef struct npy_header {
    tn_tensor tensor;
    bool swapped, fortran;
} npy_header;

typedef struct scanner {
    const char *at, *end;
} scanner;

const char *npy_type_code(tn_dtype dtype) {
    return (size_t)dtype < COUNT_OF(TYPE_CODES) ? TYPE_CODES[dtype] : NULL;
}

bool is_npy(byte_span start) {
    return span_starts_with(start, NPY_MAGIC, NPY_MAGIC_LENGTH);
}

static tn_status damaged(void) {
    return FAIL(TN_ERROR_FORMAT, "the .npy header is damaged or cut short");
}

/* Skips spaces, and then `text` if it comes next. */
static bool take(scanner *s, const char *text) {
    while (s->at < s->end && *s->at == ' ')
        s->at++;
    size_t length = strlen(text);
    if ((size_t)(s->end - s->at) < length || memcmp(s->at, text, length) != 0)
        return false;
    s->at += length;
    return true;
}

static bool take_string(scanner *s, scanner *text) {
    if (!take(s, "'") && !take(s, "\""))
        return false;
    *text = (scanner){s->at, memchr(s->at, s->at[-1], (size_t)(s->end - s->at))};
    if (text->end)
        s->at = text->end + 1;
    return text->end != NULL;
}

static bool equals(scanner text, const char *word) {
    return take(&text, word) && text.at == text.end;
}

static tn_status parse_type(scanner *s, npy_header *header) {
    if (take(s, "["))
        return FAIL(TN_ERROR_UNSUPPORTED, "it holds records; save a plain array of numbers");
    scanner type;
    if (!take_string(s, &type))
        return damaged();
    scanner code = type;
    header->swapped = take(&code, HOST_IS_BIG_ENDIAN ? "<" : ">");
    if (code.at < code.end && strchr("<>|=", *code.at))
        code.at++;
    for (size_t dtype = 0; dtype < COUNT_OF(TYPE_CODES); dtype++)
        if (TYPE_CODES[dtype] && equals(code, TYPE_CODES[dtype])) {
            header->tensor.dtype = (tn_dtype)dtype;
            return TN_OK;
        }
    const char *kind = take(&code, "O")                       ? "pickled Python objects"
                       : take(&code, "U") || take(&code, "S") ? "text"
                                                              : "elements";
    return FAIL(TN_ERROR_UNSUPPORTED,
                "it holds %s of type '%.*s'; save integers or floats of up to 64 bits", kind,
                (int)MIN(type.end - type.at, 16), type.at);
}

static tn_status parse_shape(scanner *s, tn_shape *shape) {
    if (!take(s, "("))
        return damaged();
    for (shape->rank = 0; !take(s, ")"); shape->rank++) {
        if (shape->rank == TN_MAX_RANK)
            return FAIL(TN_ERROR_UNSUPPORTED, "it has more than %d axes", TN_MAX_RANK);
        const char *first = s->at;
        int64_t size = 0;
        while (s->at < s->end && *s->at >= '0' && *s->at <= '9')
            size = MIN(size, MOST_ELEMENTS) * 10 + (*s->at++ - '0');
        if (s->at == first)
            return damaged();
        shape->dims[shape->rank] = size;
        take(s, "L"); /* Python 2's long integers. */
        take(s, ",");
    }
    if (!shape_is_valid(shape))
        return FAIL(TN_ERROR_FORMAT, "the .npy header gives more than 2^40 elements");
    return TN_OK;
}

static tn_status parse_entry(scanner *s, npy_header *header) {
    scanner key;
    if (!take_string(s, &key) || !take(s, ":"))
        return damaged();
    if (equals(key, "descr"))
        return parse_type(s, header);
    if (equals(key, "shape"))
        return parse_shape(s, &header->tensor.shape);
    header->fortran = take(s, "True");
    return equals(key, "fortran_order") && (header->fortran || take(s, "False")) ? TN_OK
                                                                                 : damaged();
}

/* Leaves the rest of the file in `file`. */
static tn_status parse_header(byte_span *file, npy_header *header) {
    size_t at = NPY_MAGIC_LENGTH + 2;
    if (!is_npy(*file) || file->size < at + 4)
        return damaged();
    int version = file->data[NPY_MAGIC_LENGTH];
    if (version < 1 || version > 3)
        return FAIL(TN_ERROR_UNSUPPORTED, "it has the unknown .npy version %d", version);
    size_t length = 0;
    for (int byte = 0; byte < (version == 1 ? 2 : 4); byte++)
        length |= (size_t)file->data[at++] << 8 * byte;
    if (length > file->size - at)
        return damaged();
    scanner s = {(const char *)file->data + at, (const char *)file->data + at + length};
    *file = (byte_span){file->data + at + length, file->size - at - length};
    *header = (npy_header){.tensor.shape.rank = -1};
    if (!take(&s, "{"))
        return damaged();
    while (!take(&s, "}")) {
        TRY(parse_entry(&s, header));
        take(&s, ",");
    }
    return header->tensor.dtype && header->tensor.shape.rank >= 0 ? TN_OK : damaged();
}

static tn_status to_row_major(storage *store, tn_tensor *tensor) {
    const tn_shape *shape = &tensor->shape;
    size_t size = tn_dtype_size(tensor->dtype), count = tn_shape_count(shape);
    uint8_t *to = storage_alloc(store, count, size);
    if (!to)
        return TN_ERROR_MEMORY;
    int64_t steps[TN_MAX_RANK] = {0}, index[TN_MAX_RANK] = {0}, offset = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        steps[axis] = shape_product(shape, 0, axis) * (int64_t)size;
    for (size_t i = 0; i < count; i++) {
        memcpy(to + i * size, (const uint8_t *)tensor->data + offset, size);
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            offset += steps[axis];
            if (++index[axis] < shape->dims[axis])
                break;
            offset -= steps[axis] * index[axis];
            index[axis] = 0;
        }
    }
    tensor->data = to;
    return TN_OK;
}

/* Leaves what follows it in `part`. */
static tn_status read_header(storage *scratch, file_part *part, npy_header *header) {
    byte_span start;
    TRY(part_load(scratch, part_within(*part, 0, MOST_HEADER_BYTES), &start));
    byte_span rest = start;
    TRY(parse_header(&rest, header));
    *part = part_within(*part, start.size - rest.size, SIZE_MAX);
    return TN_OK;
}

tn_status npy_describe(file_part part, tn_tensor *tensor) {
    storage scratch = {0};
    npy_header header = {0};
    tn_status status = read_header(&scratch, &part, &header);
    storage_release(&scratch);
    *tensor = header.tensor;
    return status;
}

static tn_status read_array(storage *store, storage *scratch, file_part part, stored_array *array) {
    npy_header header;
    TRY(read_header(scratch, &part, &header));
    size_t bytes = tensor_bytes(&header.tensor);
    if (part.size < bytes)
        return FAIL(TN_ERROR_FORMAT,
                    "the data is cut short: %s %s takes %zu bytes, and %zu are there",
                    tn_dtype_name(header.tensor.dtype), shape_text(&header.tensor.shape).text,
                    bytes, part.size);
    part.size = bytes;
    array->tensor = header.tensor;
    if (!header.fortran && (!header.swapped || tn_dtype_size(header.tensor.dtype) == 1))
        return stored_take(store, part, true, array);
    TRY(stored_take(scratch, part, false, array));
    if (header.swapped)
        TRY(tensor_swap_bytes(header.fortran ? scratch : store, &array->tensor));
    return header.fortran ? to_row_major(store, &array->tensor) : TN_OK;
}

tn_status npy_read(storage *store, file_part part, stored_array *array) {
    storage scratch = {0};
    tn_status status = read_array(store, &scratch, part, array);
    storage_release(&scratch);
    return status;
}
