/* Copies of batches, which own their elements. */
#ifndef METRICS_STASH_H
#define METRICS_STASH_H

#include <thinnet/batch.h>

/* Start with zeros. */
typedef struct stash {
    tn_batch *tensors;
    size_t bytes;
} stash;

/* Whether `more` differs from what is there only along the first axis. */
bool stash_fits(const stash *s, const tn_batch *more);
/* Appends each tensor along that axis. */
tn_status stash_append(stash *s, const tn_batch *more);
void stash_release(stash *s);

size_t batch_bytes(const tn_batch *batch);

#endif
