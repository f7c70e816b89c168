/* A loader's state, and the part of it that puts samples in order and fills batches. */
#ifndef DATA_BATCHES_H
#define DATA_BATCHES_H

#include "data/binding.h"
#include "data/preprocess.h"
#include "data/sample_sizes.h"
#include "data/tokens/length_order.h"
#include "data/worker_pool.h"

typedef struct position {
    uint64_t epoch;
    size_t batch;
    size_t part; /* A batch has one for each rank, though those of the last may be empty. */
} position;

typedef struct batch_row {
    const bound_source *bound;
    size_t index; /* In its source. */
    tn_status status;
    char *message; /* Of a failure, which may have happened on another thread. */
} batch_row;

/* The memory of one batch. */
typedef struct slot {
    tn_loader *loader;
    position place;
    batch_row *rows;
    size_t row_count;
    size_t length;           /* Of its sequences. */
    const sample_size *size; /* Of its samples, if those of the loader differ. */
    uint8_t **tensors;       /* By feed. */
} slot;

struct tn_loader {
    const tn_context *context;
    const tn_dataset *dataset; /* NULL if batches come from `custom`. */
    tn_custom_loader custom;
    tn_loader_options options;
    transform how;
    storage store;
    tn_classes *stored_classes;
    class_order classes;
    column_names columns;

    bound_source *sources;
    size_t source_count;
    const size_t *chosen;
    size_t sample_count, batch_count;
    size_t part_size;
    size_t *order; /* The sample numbers of `order_epoch`; NULL without shuffling. */
    uint64_t order_epoch;
    position next;

    size_table sizes;
    /* For sequences, and for unequal sizes. Without `spans`, batches are of one size, as for any
     * other data. */
    token_limits limits;
    length_order by_length;
    size_t longest, tokens; /* Of one, and of all. */

    worker_pool *workers;
    size_t threads;
    feed_scratch *scratch; /* By worker. */
    slot slots[2];         /* The second is only used with threads. */
    slot *shown;           /* Behind `batch`. */
    slot *ahead;           /* Being filled, or NULL. */
    tn_batch *batch, *filler;

    bool *skipped; /* By sample number; NULL if there are no photos. */
    size_t skipped_count;
    bool is_quiet;      /* About those. */
    size_t *incomplete; /* The places in the split of the rows that `chosen` leaves out. */
    size_t incomplete_count;
};

/* Sets up the order, the memory and the threads, once the sources are bound and the sizes set. */
tn_status batches_start(tn_loader *loader);
/* Also for a loader that did not start. */
void batches_release(tn_loader *loader);
/* The sample that has this rank in the split's stored order. */
batch_row batches_locate(const tn_loader *loader, size_t rank);

#endif
