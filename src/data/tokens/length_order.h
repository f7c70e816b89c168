/* Puts sequences of about one length into a batch, by bucketing within pools.
 *
 * A shuffled epoch is cut into pools that double in size. Each pool is sorted by length and cut
 * into batches, which come in a random order. So the samples up to the end of a pool are a simple
 * random draw, and no length is more likely than another to come early. Which length stands at
 * which place depends on the seed alone, so that all epochs have as many batches; an epoch deals
 * the sequences of each length out anew. */
#ifndef DATA_TOKENS_LENGTH_ORDER_H
#define DATA_TOKENS_LENGTH_ORDER_H

#include "data/file_bytes.h"

typedef struct batch_span {
    size_t first, count; /* Places in the epoch's order. */
} batch_span;

typedef struct batching_rules {
    size_t most_samples, most_tokens; /* For each rank. One sequence may have more tokens. */
    size_t ranks;
    bool pads;     /* A batch may hold several lengths. */
    bool shuffles; /* Else batches are runs of the stored order. */
    uint64_t seed;
    /* For samples that are no sequences, whose `lengths` only number their sizes: what each counts
     * for against `most_tokens`. Else NULL. */
    const size_t *weights;
} batching_rules;

typedef struct length_order {
    size_t count, batch_count;
    const uint32_t *lengths; /* By sample. */
    size_t *sorted;          /* The samples, by length. */
    size_t *layout;          /* For each place, an index into those. */
    size_t *dealt;           /* `sorted`, shuffled within each length. */
    batch_span *spans;
    size_t *turns; /* Which of those each batch of the epoch is. */
    size_t first_pool;
} length_order;

/* That one rank gets at once. */
size_t most_samples_of(const batching_rules *rules, size_t length);

tn_status length_order_init(length_order *o, storage *store, const uint32_t *lengths, size_t count,
                            const batching_rules *rules);
/* For rules that shuffle: writes the sample at each place, and orders the batches. */
void length_order_shuffle(length_order *o, uint64_t key, size_t *samples);

static inline batch_span length_order_batch(const length_order *o, size_t batch) {
    return o->spans[o->turns[batch]];
}

#endif
