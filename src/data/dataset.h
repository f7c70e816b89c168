/* The inside of a tn_dataset, for the loader. */
#ifndef DATA_DATASET_H
#define DATA_DATASET_H

#include "data/source.h"

/* Samples are numbered through the sources, one after the other. */
typedef struct split_view {
    const source *sources;
    size_t source_count;
    size_t count;
    const size_t *chosen; /* The numbers of its samples; NULL if it has all. */
} split_view;

struct tn_dataset {
    const tn_context *context;
    storage store;
    const char *label; /* For messages. */
    bool unlabelled;
    bool reads_text; /* Its tables would have been tokenized if they held any. */
    split_view splits[SPLIT_COUNT];
    tn_classes classes;
    int white; /* Of its 16-bit grey photos; 0 if none was seen. */
};

/* Puts the items in a random order, which depends on nothing but `key` and `count`. */
void shuffle_numbers(size_t *items, size_t count, uint64_t key);

#endif
