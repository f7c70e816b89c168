/* Lets a method that goes through a model layer by layer start each pass where the one before it
 * left off. Each pass cuts the graph ahead of the part that is being worked on, and keeps the
 * tensors that cross the cut. Batches for which there is no room start at the inputs again,
 * as do those of another size than graph_fixed_batch(). */
#ifndef COLLECT_ACTIVATION_CACHE_H
#define COLLECT_ACTIVATION_CACHE_H

#include "collect/batch_cache.h"
#include "query/inputs.h"

/* Start with only `batches.most_bytes` set. */
typedef struct activation_cache {
    batch_cache batches;
    edge_list starts, kept; /* What the last pass kept, and what this one does. */
    size_t cut;             /* The number of nodes ahead of it. */
    uint32_t pass;
    /* Of the batch that is running. */
    size_t index;
    uint32_t digest;
    bool can_start;
    tn_batch *inputs;
} activation_cache;

/* Cuts ahead of the first node that reads or gives one of `changing`. What lies ahead of the cut
 * must be the same in the next pass. */
tn_status activation_cache_begin_pass(activation_cache *c, const graph *g,
                                      const edge *const *changing, size_t count);
void activation_cache_release(activation_cache *c);

/* A collector calls these two for each batch. `extended` gets the batch with the `starts` added, or
 * NULL. The `kept` tensors are the plan's taps from `first_tap` on. */
tn_status activation_cache_recall(const tn_batch **extended, activation_cache *c,
                                  const tn_model *model, const tn_batch *batch);
tn_status activation_cache_keep(activation_cache *c, const plan *p, size_t first_tap);

#endif
