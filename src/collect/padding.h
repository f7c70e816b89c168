/* Leaves padding out of a model's tensors. There are two kinds: the tokens that an attention mask
 * marks, and the copies of the last sample that fill up a batch of fixed size. */
#ifndef COLLECT_PADDING_H
#define COLLECT_PADDING_H

#include <thinnet/batch.h>

#include "graph/graph.h"

/* Whether an input is a mask, by its name. */
bool input_is_mask(const edge *input);

/* Finds whether a mask of 0 and 1 holds 1 for a padded token. An "attention_mask" never does. Other
 * names go both ways, so the samples have to show it; false if they do not. */
bool mask_find_padding(bool *pad, const graph *g, const edge *mask, const tn_batch *batch);

/* The model's only mask, if that marks some padding in the batch; else NULL. */
const edge *padded_mask(const graph *g, const tn_batch *batch, bool *pad);

/* Where the padding of one batch lies. Start with only the graph set. */
typedef struct padding_map {
    const graph *graph;
    size_t samples, filled; /* In the batch, and once it is filled up. */
    size_t tokens;          /* With the padded ones. 0 if there are none of those. */
    bool *is_real;          /* By token. */
    struct padded_edge *edges;
    region memory;
} padding_map;

/* Sets `has_padding`. Tokens are only found in a batch of one sample. */
tn_status padding_map_update(bool *has_padding, padding_map *map, const tn_batch *batch);
void padding_map_release(padding_map *map);

/* Takes the padding out of the tensor of `e`, whose data then lies in `room`, which must be as
 * large. With `keeps_rows`, the last axis stays whole, as it is a layer's features or pixels. */
void padding_remove(tn_tensor *t, const padding_map *map, const edge *e, bool keeps_rows,
                    void *room);

#endif
