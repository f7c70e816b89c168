#include "collect/batch_copy.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "graph/dtype.h"

size_t batch_bytes(const tn_batch *batch) {
    size_t bytes = 0;
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++)
        bytes += tensor_bytes(tn_batch_tensor(batch, i));
    return bytes;
}

bool batch_copy_fits(const batch_copy *copy, const tn_batch *more) {
    for (size_t i = 0; copy->tensors && i < tn_batch_tensor_count(more); i++) {
        const tn_tensor *added = tn_batch_tensor(more, i);
        const tn_tensor *kept = tn_batch_get(copy->tensors, tn_batch_name(more, i));
        if (!kept || kept->dtype != added->dtype || kept->shape.rank != added->shape.rank ||
            !kept->shape.rank ||
            memcmp(kept->shape.dims + 1, added->shape.dims + 1,
                   (size_t)(kept->shape.rank - 1) * sizeof(int64_t)) != 0)
            return false;
    }
    return true;
}

static tn_status append(batch_copy *copy, const char *name, const tn_tensor *added) {
    const tn_tensor *kept = tn_batch_get(copy->tensors, name);
    void *old = kept ? kept->data : NULL;
    size_t before = kept ? tensor_bytes(kept) : 0, bytes = tensor_bytes(added);
    tn_tensor whole = *added;
    whole.shape.dims[0] += kept ? kept->shape.dims[0] : 0;
    if (!(whole.data = mem_alloc_aligned(before + bytes, 1)))
        return TN_ERROR_MEMORY;
    if (before)
        memcpy(whole.data, old, before);
    if (bytes)
        memcpy((char *)whole.data + before, added->data, bytes);
    tn_status status = tn_batch_set(copy->tensors, name, &whole);
    mem_free(status == TN_OK ? old : whole.data);
    copy->bytes += bytes;
    return status;
}

tn_status batch_copy_append(batch_copy *copy, const tn_batch *more) {
    if (!copy->tensors)
        TRY(tn_batch_new(&copy->tensors));
    for (size_t i = 0; i < tn_batch_tensor_count(more); i++)
        TRY(append(copy, tn_batch_name(more, i), tn_batch_tensor(more, i)));
    return TN_OK;
}

void batch_copy_release(batch_copy *copy) {
    for (size_t i = 0; i < tn_batch_tensor_count(copy->tensors); i++)
        mem_free(tn_batch_tensor(copy->tensors, i)->data);
    tn_batch_free(copy->tensors);
    *copy = (batch_copy){0};
}
