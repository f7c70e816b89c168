/* IDX: two zero bytes, a type, a rank, the sizes and the elements, all big-endian. */
#include "data/source.h"
#include "graph/dtype.h"
#include "graph/shape.h"

static size_t header_size(int rank) {
    return 4 + 4 * (size_t)rank;
}

static tn_dtype dtype_of(uint8_t code) {
    static const tn_dtype types[16] = {[0x8] = TN_UINT8, [0x9] = TN_INT8,    [0xb] = TN_INT16,
                                       [0xc] = TN_INT32, [0xd] = TN_FLOAT32, [0xe] = TN_FLOAT64};
    return code < 16 ? types[code] : TN_UNDEFINED;
}

bool is_idx(byte_span start) {
    return start.size >= 4 && !start.data[0] && !start.data[1] && dtype_of(start.data[2]);
}

static tn_status parse_header(byte_span file, tn_tensor *tensor) {
    if (!is_idx(file))
        return FAIL(TN_ERROR_FORMAT, "not an IDX file");
    int rank = file.data[3];
    if (rank < 1 || rank > TN_MAX_RANK)
        return FAIL(TN_ERROR_FORMAT, "the IDX header gives %d axes; 1 to %d can be read", rank,
                    TN_MAX_RANK);
    if (file.size < header_size(rank))
        return FAIL(TN_ERROR_FORMAT, "the IDX header is cut short");
    *tensor = (tn_tensor){.dtype = dtype_of(file.data[2]), .shape.rank = rank};
    for (int byte = 0; byte < 4 * rank; byte++)
        tensor->shape.dims[byte / 4] = tensor->shape.dims[byte / 4] << 8 | file.data[4 + byte];
    if (!shape_is_valid(&tensor->shape))
        return FAIL(TN_ERROR_FORMAT, "the IDX header gives the impossible shape %s",
                    shape_text(&tensor->shape).text);
    return TN_OK;
}

/* Gives the part that is the plain file. Asking gzip for one byte more reaches the checksum. */
static tn_status read_header(storage *store, storage *scratch, file_part *part, tn_tensor *tensor) {
    byte_span start, packed, plain;
    TRY(part_load(scratch, part_within(*part, 0, header_size(TN_MAX_RANK)), &start));
    if (!is_gzip(start))
        return parse_header(start, tensor);
    TRY(part_load(scratch, *part, &packed));
    TRY(storage_gunzip(scratch, packed, header_size(TN_MAX_RANK), &start));
    TRY(parse_header(start, tensor));
    size_t size = header_size(tensor->shape.rank) + tensor_bytes(tensor);
    TRY(storage_gunzip(store, packed, size + 1, &plain));
    *part = part_of_span(plain);
    return TN_OK;
}

static tn_status read_array(storage *store, storage *scratch, file_part part, stored_array *array) {
    tn_tensor *tensor = &array->tensor;
    TRY(read_header(store, scratch, &part, tensor));
    size_t offset = header_size(tensor->shape.rank), size = offset + tensor_bytes(tensor);
    if (part.size != size)
        return FAIL(TN_ERROR_FORMAT, "the file is %s: an IDX array of shape %s takes %zu bytes",
                    part.size < size ? "cut short" : "too long", shape_text(&tensor->shape).text,
                    size);
    bool is_native = HOST_IS_BIG_ENDIAN || tn_dtype_size(tensor->dtype) == 1;
    TRY(stored_take(is_native ? store : scratch, part_within(part, offset, size), is_native,
                    array));
    return is_native ? TN_OK : tensor_swap_bytes(store, tensor);
}

tn_status idx_read(storage *store, file_part part, stored_array *array) {
    storage scratch = {0};
    tn_status status = read_array(store, &scratch, part, array);
    storage_release(&scratch);
    return status;
}
