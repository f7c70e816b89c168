/* One pass over a loader's samples, through which whatever measures a model reads its data. */
#ifndef COLLECT_PASS_H
#define COLLECT_PASS_H

#include <thinnet/data.h>

#include "model/model.h"

typedef struct sample_pass {
    const tn_model *model;
    tn_loader *loader;
    size_t most_samples;  /* 0 for all. */
    size_t most_at_once;  /* Larger batches are cut up. 0 for no limit. */
    size_t most_elements; /* Likewise, but a single sample may have more. */
    bool first_epoch;     /* Reads that, and not the epoch that the loader is in. */
    bool own_part;        /* Where there are several ranks, each reads its own part and not all. */
    /* For a collector: gives a batch that has padding sample by sample, or if its loader put that
     * there, in runs of one length without it. */
    bool splits_padded;

    /* For the visitor. */
    const tn_batch *batch;
    size_t count, seen; /* The samples in this batch, and in all up to and with it. */
    size_t index;       /* How many batches came before it. */
    bool stop;          /* Set it to end the pass after this batch. */
} sample_pass;

typedef tn_status pass_visitor(sample_pass *pass, void *payload);

/* Reads an epoch from its start, and leaves the loader where it was. Fails without samples. */
tn_status pass_run(sample_pass *pass, pass_visitor *visit, void *payload);

/* Passes a batch of the model `original` on to another, whose inputs go by their names or else by
 * their order. Makes `inputs` if that is NULL. */
tn_status batch_for_model(tn_batch **inputs, const tn_model *model, const tn_model *original,
                          const tn_batch *batch);

#endif
