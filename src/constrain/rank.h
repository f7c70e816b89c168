/* Finds the k largest of many keys in linear time, by radix selection. */
#ifndef CONSTRAIN_RANK_H
#define CONSTRAIN_RANK_H

#include <string.h>

#include <thinnet/status.h>

/* Keys order as magnitudes do. */
static inline uint32_t magnitude_key(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits & INT32_MAX;
}

/* Keeps every key above `threshold`, and the first `ties` that equal it. */
typedef struct cutoff {
    uint32_t threshold;
    size_t ties;
} cutoff;

/* The cutoff that keeps exactly `keep` of `count` keys, for keep <= count. */
cutoff cutoff_find(const uint32_t *keys, size_t count, size_t keep);

/* To be asked of each key in turn. It has no branch, as the answers are hard to predict. */
static inline bool cutoff_keeps(cutoff *c, uint32_t key) {
    bool tie = (key == c->threshold) & (c->ties > 0);
    c->ties -= tie;
    return (key > c->threshold) | tie;
}

#endif
