/* Prepared weights: what plans derive from constants, such as a quantized copy, packed panels or a
 * sparse index. They are memoized by what they are made of and how, so all the plans of a model
 * share one immutable copy, which goes with the last plan that holds it. */
#ifndef IR_PREPARED_H
#define IR_PREPARED_H

#include <thinnet/status.h>

enum {
    MOST_KEY_WORDS = 48,
    WEIGHT_BUCKETS = 1024
};

/* All that the result depends on. Sizes and strides go in as they are, and arrays by identity. */
typedef struct weight_key {
    size_t count;
    uint64_t words[MOST_KEY_WORDS];
} weight_key;

void key_add_words(weight_key *key, const uint64_t *words, size_t count);
#define KEY_ADD(key, ...)                                                                          \
    key_add_words(key, (const uint64_t[]){__VA_ARGS__},                                            \
                  sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

/* An identity stands for an array's contents. The first has never been given before, and the second
 * is a hash, for an array that has no other. */
uint64_t identity_new(void);
uint64_t identity_of_bytes(const void *data, size_t bytes);

typedef struct prepared {
    void *data;
    size_t bytes;
    void (*destroy)(void *data);
} prepared;

/* On failure, `out` is destroyed if it has data. */
typedef tn_status weight_maker(prepared *out, void *payload);
/* For a maker: gives `out` room for an array. */
tn_status prepared_allocate(prepared *out, size_t bytes);

/* Starts zeroed. One thread at a time may use it and its holders. */
typedef struct weight_cache {
    struct cached_weights *buckets[WEIGHT_BUCKETS];
} weight_cache;

/* The prepared weights that one plan keeps alive. Without a cache it shares nothing. */
typedef struct held_weights {
    weight_cache *cache;
    struct cached_weights **items;
    size_t count, capacity;
    size_t bytes, made_bytes; /* Of all, and of those that no one had before. */
} held_weights;

/* What `make` gives for this key, which it is asked only if the cache has none. */
tn_status weights_get(const void **out, held_weights *holder, const weight_key *key,
                      weight_maker *make, void *payload);
void weights_release(held_weights *holder);

#endif
