/* The inside of a tn_snapshot, which checkpoints write and read. */
#ifndef TRAIN_SNAPSHOT_H
#define TRAIN_SNAPSHOT_H

#include <thinnet/snapshot.h>

#include "model/model.h"

/* Each saved parameter has only its name, shape, counts, clusters, positions and values. */
struct tn_snapshot {
    region memory;
    parameter *saved; /* In the store's order. */
    size_t count;
    double unmet_sparsity;
    uintptr_t model; /* Whose it is, and at which revision; 0 if it was read from a file. */
    uint64_t revision;
};

/* One that borrows the model's arrays. */
tn_status snapshot_view(tn_snapshot **out, const tn_model *model);
/* Copies all that it borrows. */
tn_status snapshot_own(tn_snapshot *snapshot);

#endif
