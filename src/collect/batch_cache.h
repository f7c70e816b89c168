/* Keeps some tensors for each batch of a pass, as far as a given memory allows. */
#ifndef COLLECT_BATCH_CACHE_H
#define COLLECT_BATCH_CACHE_H

#include "model/model.h"

/* Start with only `most_bytes` set. */
typedef struct batch_cache {
    size_t most_bytes, bytes;
    struct cached_batch *items;
    size_t count, capacity;
} batch_cache;

/* For a key, as a loader of the caller's may not repeat its batches. */
uint32_t digest_inputs(const tn_model *model, const tn_batch *batch);

/* NULL unless the batch of that index was kept under that key. */
const tn_batch *batch_cache_find(const batch_cache *c, size_t index, uint32_t key);
/* Drops what the index had, and copies the tensors if there is room. */
tn_status batch_cache_put(batch_cache *c, size_t index, uint32_t key, const tn_batch *tensors);
void batch_cache_release(batch_cache *c);

#endif
