/* A tn_batch: a list of named tensors, which borrows their elements or has copies of them. */
#include "graph/batch.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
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

tn_status batch_set_copy(tn_batch *batch, const char *name, const tn_tensor *tensor) {
    TRY(tn_batch_set(batch, name, tensor));
    named_tensor *item = (named_tensor *)find(batch, name);
    size_t bytes = tn_shape_count(&tensor->shape) * tn_dtype_size(tensor->dtype);
    item->tensor.data = NULL;
    TRY(mem_reserve(&item->copy, &item->copy_capacity, bytes + 1, 1));
    item->tensor.data = bytes ? memcpy(item->copy, tensor->data, bytes) : item->copy;
    return TN_OK;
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
