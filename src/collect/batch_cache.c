#include "collect/batch_cache.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/memory.h"
#include "graph/batch.h"
#include "graph/dtype.h"

typedef struct cached_batch {
    uint32_t key;
    tn_batch *copy;
} cached_batch;

uint32_t digest_inputs(const tn_model *model, const tn_batch *batch) {
    uint32_t digest = 0;
    for (size_t i = 0; i < tn_model_input_count(model); i++) {
        const tn_tensor *t = tn_batch_get(batch, tn_model_input(model, i)->name);
        digest = t ? digest_bytes(digest, t->data, tensor_bytes(t)) : digest;
    }
    return digest;
}

const tn_batch *batch_cache_find(const batch_cache *c, size_t index, uint32_t key) {
    return index < c->count && c->items[index].key == key ? c->items[index].copy : NULL;
}

tn_status batch_cache_put(batch_cache *c, size_t index, uint32_t key, const tn_batch *tensors) {
    TRY(mem_reserve(&c->items, &c->capacity, index + 1, sizeof *c->items));
    while (c->count <= index)
        c->items[c->count++] = (cached_batch){0};
    cached_batch *item = &c->items[index];
    c->bytes -= batch_bytes(item->copy);
    tn_batch_free(item->copy);
    *item = (cached_batch){key};
    if (c->bytes + batch_bytes(tensors) > c->most_bytes)
        return TN_OK;
    tn_batch *copy = NULL;
    tn_status status = batch_append(&copy, tensors);
    if (status == TN_OK)
        item->copy = copy;
    else
        tn_batch_free(copy);
    c->bytes += batch_bytes(item->copy);
    return status;
}

void batch_cache_release(batch_cache *c) {
    for (size_t i = 0; i < c->count; i++)
        tn_batch_free(c->items[i].copy);
    mem_free(c->items);
}
