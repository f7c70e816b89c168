/* Writes arrays in NumPy's formats. */
#include <thinnet/array.h>

#include <inttypes.h>
#include <zip.h>

#include "base/atomic_file.h"
#include "base/checked.h"
#include "data/formats/npy.h"
#include "data/source.h"
#include "graph/dtype.h"
#include "graph/shape.h"

enum {
    HEADER_CAPACITY = 320,
    HEADER_ALIGNMENT = 64,
    FIRST_DOS_DATE = 1 << 5 | 1 /* A fixed date, so that the same arrays give the same bytes. */
};

typedef struct header_text {
    char bytes[HEADER_CAPACITY];
    size_t size;
} header_text;

static void write_header(header_text *header, const tn_tensor *tensor) {
    char *text = header->bytes;
    size_t start = NPY_MAGIC_LENGTH + 4, used = start;
    used += (size_t)snprintf(text + used, HEADER_CAPACITY - used,
                             "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                             HOST_IS_BIG_ENDIAN ? '>' : '<', npy_type_code(tensor->dtype));
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        used += (size_t)snprintf(text + used, HEADER_CAPACITY - used, "%" PRId64 ", ",
                                 tensor->shape.dims[axis]);
    text[used++] = ')';
    text[used++] = '}';
    header->size = round_up(used + 1, HEADER_ALIGNMENT);
    memset(text + used, ' ', header->size - used);
    text[header->size - 1] = '\n';
    size_t length = header->size - start;
    const uint8_t version_and_length[] = {1, 0, (uint8_t)length, (uint8_t)(length >> 8)};
    memcpy(text, NPY_MAGIC, NPY_MAGIC_LENGTH);
    memcpy(text + NPY_MAGIC_LENGTH, version_and_length, sizeof version_and_length);
}

tn_status tn_tensor_save_npy(const tn_tensor *tensor, const char *path) {
    REQUIRE_ARGUMENT(tensor);
    REQUIRE_ARGUMENT(path);
    if (!npy_type_code(tensor->dtype) || !shape_is_valid(&tensor->shape) ||
        (!tensor->data && tensor_bytes(tensor)))
        return FAIL(TN_ERROR_ARGUMENT, "%s: the tensor lacks a valid type, shape or data", path);
    header_text header;
    write_header(&header, tensor);
    atomic_file file;
    tn_status status = atomic_file_open(&file, path);
    if (status == TN_OK) {
        atomic_file_write(&file, header.bytes, header.size);
        if (tensor->data)
            atomic_file_write(&file, tensor->data, tensor_bytes(tensor));
        status = atomic_file_commit(&file);
    }
    atomic_file_close(&file);
    return status;
}

static bool add_member(zip_t *zip, region *scratch, const char *name, const tn_tensor *tensor) {
    header_text *header = region_alloc(scratch, 1, sizeof *header);
    char *member = region_format(scratch, "%s.npy", name);
    if (!header || !member)
        return false;
    write_header(header, tensor);
    zip_buffer_fragment_t pieces[] = {{(uint8_t *)header->bytes, header->size},
                                      {tensor->data, tensor_bytes(tensor)}};
    zip_source_t *contents = zip_source_buffer_fragment(zip, pieces, pieces[1].length ? 2 : 1, 0);
    zip_int64_t index = contents ? zip_file_add(zip, member, contents, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) {
        zip_source_free(contents);
        return false;
    }
    return zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(zip, (zip_uint64_t)index, 0, FIRST_DOS_DATE, 0) == 0;
}

static bool pack(zip_source_t *packed, const tn_batch *batch) {
    zip_t *zip = zip_open_from_source(packed, ZIP_TRUNCATE, NULL);
    if (!zip)
        return false;
    zip_source_keep(packed);
    region scratch = {0};
    bool fine = true;
    for (size_t i = 0; fine && i < tn_batch_tensor_count(batch); i++)
        fine = add_member(zip, &scratch, tn_batch_name(batch, i), tn_batch_tensor(batch, i));
    fine = fine && zip_close(zip) == 0;
    if (!fine)
        zip_discard(zip);
    region_release(&scratch);
    return fine;
}

static bool copy_out(zip_source_t *packed, atomic_file *file) {
    if (zip_source_open(packed) != 0)
        return false;
    char chunk[1 << 14];
    zip_int64_t size;
    while ((size = zip_source_read(packed, chunk, sizeof chunk)) > 0)
        atomic_file_write(file, chunk, (size_t)size);
    zip_source_close(packed);
    return size == 0;
}

tn_status tn_batch_save_npz(const tn_batch *batch, const char *path) {
    REQUIRE_ARGUMENT(batch);
    REQUIRE_ARGUMENT(path);
    if (!tn_batch_tensor_count(batch))
        return FAIL(TN_ERROR_ARGUMENT, "%s: the batch has no tensors to save", path);
    atomic_file file;
    tn_status status = atomic_file_open(&file, path);
    if (status == TN_OK) {
        zip_source_t *packed = zip_source_buffer_create(NULL, 0, 0, NULL);
        status = packed && pack(packed, batch) && copy_out(packed, &file)
                     ? atomic_file_commit(&file)
                     : FAIL(TN_ERROR_MEMORY, "%s: out of memory while packing the arrays", path);
        zip_source_free(packed);
    }
    atomic_file_close(&file);
    return status;
}
