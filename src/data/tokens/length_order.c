#include "data/tokens/length_order.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/random.h"
#include "data/dataset.h"

enum {
    /* Sentences have a few dozen lengths, so this many fill batches of a hundred tokens. */
    FIRST_POOL = 256
};

static int by_length(const void *a, const void *b, void *payload) {
    const uint32_t *lengths = payload;
    size_t one = *(const size_t *)a, other = *(const size_t *)b;
    if (lengths[one] != lengths[other])
        return lengths[one] < lengths[other] ? -1 : 1;
    return (one > other) - (one < other);
}

static int by_number(const void *a, const void *b) {
    size_t one = *(const size_t *)a, other = *(const size_t *)b;
    return (one > other) - (one < other);
}

static size_t pool_end(const length_order *o, size_t start) {
    return MIN(o->count, start + MAX(start, o->first_pool));
}

static size_t length_at(const length_order *o, size_t place) {
    return o->lengths[o->sorted[o->layout[place]]];
}

size_t most_samples_of(const batching_rules *rules, size_t length) {
    size_t weight = rules->weights ? rules->weights[length] : length;
    return MIN(MAX(rules->most_tokens / MAX(weight, 1), 1), rules->most_samples);
}

static void cut_batches(length_order *o, const batching_rules *rules, size_t first, size_t end) {
    while (first < end) {
        size_t count = 1, longest = length_at(o, first);
        for (; first + count < end; count++) {
            size_t next = length_at(o, first + count);
            if ((next != longest && !rules->pads) ||
                count >= rules->ranks * most_samples_of(rules, MAX(next, longest)))
                break;
            longest = MAX(longest, next);
        }
        o->spans[o->batch_count++] = (batch_span){first, count};
        first += count;
    }
}

tn_status length_order_init(length_order *o, storage *store, const uint32_t *lengths, size_t count,
                            const batching_rules *rules) {
    size_t batch = rules->most_samples * rules->ranks;
    *o = (length_order){count, 0, lengths,
                        .first_pool =
                            rules->shuffles ? (FIRST_POOL + batch - 1) / batch * batch : count};
    size_t *numbers = storage_alloc(store, count, 4 * sizeof *numbers);
    if (!numbers || !(o->spans = storage_alloc(store, count, sizeof *o->spans)))
        return TN_ERROR_MEMORY;
    o->sorted = numbers;
    o->layout = numbers + count;
    o->dealt = numbers + 2 * count;
    o->turns = numbers + 3 * count;
    for (size_t i = 0; i < count; i++)
        o->sorted[i] = o->layout[i] = o->turns[i] = i;
    if (rules->shuffles) {
        qsort_r(o->sorted, count, sizeof *o->sorted, by_length, (void *)lengths);
        shuffle_numbers(o->layout, count, rules->seed);
    }
    for (size_t start = 0, end; start < count; start = end) {
        end = pool_end(o, start);
        qsort(o->layout + start, end - start, sizeof *o->layout, by_number);
        cut_batches(o, rules, start, end);
    }
    return TN_OK;
}

void length_order_shuffle(length_order *o, uint64_t key, size_t *samples) {
    uint64_t draw = 0;
    memcpy(o->dealt, o->sorted, o->count * sizeof *o->dealt);
    for (size_t start = 0, end = 0; start < o->count; start = end) {
        while (end < o->count && o->lengths[o->sorted[end]] == o->lengths[o->sorted[start]])
            end++;
        shuffle_numbers(o->dealt + start, end - start, random_bits(key, draw++));
    }
    for (size_t place = 0; place < o->count; place++)
        samples[place] = o->dealt[o->layout[place]];
    for (size_t start = 0, end = 0; start < o->batch_count; start = end) {
        for (size_t limit = pool_end(o, o->spans[start].first);
             end < o->batch_count && o->spans[end].first < limit; end++)
            o->turns[end] = end;
        shuffle_numbers(o->turns + start, end - start, random_bits(key, draw++));
    }
}
