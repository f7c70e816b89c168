/* A tn_batch: a list of named tensors, which borrows their elements or has copies of them. */
#include "graph/batch.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/shape.h"

typedef struct named_tensor {
    tn_tensor tensor; /* First, so that its address is the item's. */
    char *name;
    char *copy;
    size_t copy_capacity;
} named_tensor;

struct tn_batch {
    named_tensor *items;
    size_t count, capacity;
};

tn_status tn_batch_new(tn_batch **out) {
    REQUIRE_ARGUMENT(out);
    *out = mem_alloc(1, sizeof **out);
    return *out ? TN_OK : TN_ERROR_MEMORY;
}

void tn_batch_free(tn_batch *batch) {
    if (!batch)
        return;
    for (size_t i = 0; i < batch->count; i++) {
        mem_free(batch->items[i].name);
        mem_free(batch->items[i].copy);
    }
    mem_free(batch->items);
    mem_free(batch);
}

static tn_tensor *find(const tn_batch *batch, const char *name) {
    for (size_t i = 0; i < batch->count; i++)
        if (strcmp(batch->items[i].name, name) == 0)
            return &batch->items[i].tensor;
    return NULL;
}

static tn_status check_tensor(const char *name, const tn_tensor *tensor) {
    if (!tn_dtype_size(tensor->dtype))
        return FAIL(TN_ERROR_ARGUMENT, "tensor \"%s\" has the unknown element type %d", name,
                    tensor->dtype);
    if (tensor->device != TN_DEVICE_CPU)
        return FAIL(TN_ERROR_UNSUPPORTED, "tensor \"%s\" is on device %d, which this build lacks",
                    name, tensor->device);
    if (!shape_is_valid(&tensor->shape))
        return FAIL(TN_ERROR_ARGUMENT, "tensor \"%s\" has the impossible shape %s", name,
                    shape_text(&tensor->shape).text);
    if (!tensor->data && tn_shape_count(&tensor->shape))
        return FAIL(TN_ERROR_ARGUMENT, "tensor \"%s\" has no data", name);
    return TN_OK;
}

tn_status tn_batch_set(tn_batch *batch, const char *name, const tn_tensor *tensor) {
    REQUIRE_ARGUMENT(batch);
    REQUIRE_ARGUMENT(name);
    REQUIRE_ARGUMENT(tensor);
    TRY(check_tensor(name, tensor));
    named_tensor item = {.tensor = *tensor}; /* `tensor` may point into the array that moves. */
    tn_tensor *existing = find(batch, name);
    if (existing) {
        *existing = item.tensor;
        return TN_OK;
    }
    TRY(mem_reserve(&batch->items, &batch->capacity, batch->count + 1, sizeof item));
    item.name = mem_copy_text(name);
    if (!item.name)
        return TN_ERROR_MEMORY;
    batch->items[batch->count++] = item;
    return TN_OK;
}

/* Puts the elements of `tensor` behind the first `kept` bytes of the item's copy. */
static tn_status copy_elements(named_tensor *item, size_t kept, const tn_tensor *tensor) {
    size_t bytes = tensor_bytes(tensor);
    item->tensor.data = NULL;
    TRY(mem_reserve(&item->copy, &item->copy_capacity, kept + bytes + 1, 1));
    if (bytes)
        memcpy(item->copy + kept, tensor->data, bytes);
    item->tensor.data = item->copy;
    return TN_OK;
}

tn_status batch_set_copy(tn_batch *batch, const char *name, const tn_tensor *tensor) {
    TRY(tn_batch_set(batch, name, tensor));
    return copy_elements((named_tensor *)find(batch, name), 0, tensor);
}

tn_status batch_append(tn_batch **copy, const tn_batch *more) {
    TRY(*copy ? TN_OK : tn_batch_new(copy));
    for (const named_tensor *added = more->items; added < more->items + more->count; added++) {
        tn_tensor *kept = find(*copy, added->name);
        if (kept) {
            TRY(copy_elements((named_tensor *)kept, tensor_bytes(kept), &added->tensor));
            kept->shape.dims[0] += added->tensor.shape.dims[0];
        } else {
            TRY(batch_set_copy(*copy, added->name, &added->tensor));
        }
    }
    return TN_OK;
}

size_t batch_bytes(const tn_batch *batch) {
    size_t bytes = 0;
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++)
        bytes += tensor_bytes(&batch->items[i].tensor);
    return bytes;
}

const tn_tensor *tn_batch_get(const tn_batch *batch, const char *name) {
    return batch && name ? find(batch, name) : NULL;
}

size_t tn_batch_tensor_count(const tn_batch *batch) {
    return batch ? batch->count : 0;
}

const tn_tensor *tn_batch_tensor(const tn_batch *batch, size_t index) {
    return index < tn_batch_tensor_count(batch) ? &batch->items[index].tensor : NULL;
}

const char *tn_batch_name(const tn_batch *batch, size_t index) {
    return index < tn_batch_tensor_count(batch) ? batch->items[index].name : NULL;
}
