/* A copy of one or more batches, which owns its elements. */
#ifndef COLLECT_BATCH_COPY_H
#define COLLECT_BATCH_COPY_H

#include <thinnet/batch.h>

/* Start with zeros. */
typedef struct batch_copy {
    tn_batch *tensors;
    size_t bytes;
} batch_copy;

/* Whether `more` differs from what is there only along the first axis. */
bool batch_copy_fits(const batch_copy *copy, const tn_batch *more);
/* Appends each tensor along that axis. */
tn_status batch_copy_append(batch_copy *copy, const tn_batch *more);
void batch_copy_release(batch_copy *copy);

size_t batch_bytes(const tn_batch *batch);

#endif
