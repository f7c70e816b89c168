#include "ir/prepared.h"

#include <stdatomic.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"

typedef struct cached_weights {
    struct cached_weights *next, **bucket; /* Both are NULL outside a cache. */
    prepared weights;
    size_t holders;
    weight_maker *make;
    size_t key_count;
    uint64_t key[];
} cached_weights;

void key_add_words(weight_key *key, const uint64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (key->count < MOST_KEY_WORDS)
            key->words[key->count++] = words[i];
        else /* The tail of a long key is hashed. */
            key->words[MOST_KEY_WORDS - 1] = random_bits(key->words[MOST_KEY_WORDS - 1], words[i]);
}

uint64_t identity_new(void) {
    static _Atomic uint64_t last;
    return ++last;
}

/* Four chains, so that the multiplications overlap. */
uint64_t identity_of_bytes(const void *data, size_t bytes) {
    uint64_t chains[4] = {1, 2, 3, 4}, words[COUNT_OF(chains)], identity = bytes;
    for (size_t at = 0; at < bytes; at += sizeof words) {
        if (bytes - at >= sizeof words)
            memcpy(words, (const char *)data + at, sizeof words);
        else
            memcpy(memset(words, 0, sizeof words), (const char *)data + at, bytes - at);
#pragma GCC unroll 4
        for (size_t i = 0; i < COUNT_OF(chains); i++)
            chains[i] = random_mix(chains[i]) + words[i];
    }
    for (size_t i = 0; i < COUNT_OF(chains); i++)
        identity = random_bits(identity, chains[i]);
    return identity;
}

tn_status prepared_allocate(prepared *out, size_t bytes) {
    *out = (prepared){mem_alloc_pages(bytes), bytes, mem_free_pages};
    return out->data ? TN_OK : TN_ERROR_MEMORY;
}

static void free_entry(cached_weights *entry) {
    if (entry->weights.data)
        entry->weights.destroy(entry->weights.data);
    mem_free(entry);
}

static tn_status make_entry(cached_weights **out, cached_weights **bucket, const weight_key *key,
                            weight_maker *make, void *payload) {
    cached_weights *entry = mem_alloc(1, sizeof *entry + key->count * sizeof *key->words);
    if (!entry)
        return TN_ERROR_MEMORY;
    tn_status status = make(&entry->weights, payload);
    if (status != TN_OK) {
        free_entry(entry);
        return status;
    }
    entry->make = make;
    entry->key_count = key->count;
    memcpy(entry->key, key->words, key->count * sizeof *key->words);
    entry->bucket = bucket;
    if (bucket) {
        entry->next = *bucket;
        *bucket = entry;
    }
    *out = entry;
    return TN_OK;
}

tn_status weights_get(const void **out, held_weights *holder, const weight_key *key,
                      weight_maker *make, void *payload) {
    TRY(mem_reserve(&holder->items, &holder->capacity, holder->count + 1, sizeof *holder->items));
    size_t key_bytes = key->count * sizeof *key->words;
    size_t slot = identity_of_bytes(key->words, key_bytes) % WEIGHT_BUCKETS;
    cached_weights **bucket = holder->cache ? &holder->cache->buckets[slot] : NULL;
    cached_weights *entry = bucket ? *bucket : NULL;
    while (entry && (entry->make != make || entry->key_count != key->count ||
                     memcmp(entry->key, key->words, key_bytes) != 0))
        entry = entry->next;
    if (!entry) {
        TRY(make_entry(&entry, bucket, key, make, payload));
        holder->made_bytes += entry->weights.bytes;
    }
    entry->holders++;
    holder->items[holder->count++] = entry;
    holder->bytes += entry->weights.bytes;
    *out = entry->weights.data;
    return TN_OK;
}

void weights_release(held_weights *holder) {
    for (size_t i = 0; i < holder->count; i++) {
        cached_weights *entry = holder->items[i];
        if (--entry->holders)
            continue;
        cached_weights **link = entry->bucket;
        while (link && *link != entry)
            link = &(*link)->next;
        if (link)
            *link = entry->next;
        free_entry(entry);
    }
    mem_free(holder->items);
    *holder = (held_weights){.cache = holder->cache};
}
