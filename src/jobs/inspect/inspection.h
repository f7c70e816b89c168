/* An inspection while it is made. */
#ifndef JOBS_INSPECT_INSPECTION_H
#define JOBS_INSPECT_INSPECTION_H

#include <thinnet/inspect.h>

#include "model/model.h"
#include "query/usage.h"
#include "text/phrase.h"

/* A growing array of pointers to items in the region. */
typedef struct list {
    void **items;
    size_t count, capacity;
} list;

typedef enum layer_kind {
    KIND_CONVOLUTION,
    KIND_DEPTHWISE,
    KIND_DENSE,
    KIND_RECURRENT,
    KIND_EMBEDDING,
    KIND_ATTENTION,
    KIND_UNSUPPORTED,
    KIND_OTHER,
    KIND_COUNT
} layer_kind;

typedef struct listed_layer {
    tn_layer_info info; /* First, so that the two share an address. */
    const node *node;
    layer_kind kind;
    uint64_t own_parameters; /* Those that layers share count once, like their bytes. */
    int stored_bits;         /* Of its weight, quantized or not; 0 if it has none. */
} listed_layer;

typedef struct kind_total {
    size_t layers;
    uint64_t bytes;
    double seconds;
} kind_total;

typedef struct inspection {
    tn_inspection result; /* First, so that the two share an address. */
    region memory;
    list layers, blocks, unsupported, no_gradient, inference_kernels, training_kernels;
    /* These serve only while it is made. */
    tn_model *model;
    tn_inspect_options options;
    edge_usage *usage;
    kind_total kinds[KIND_COUNT];
    uint64_t bytes;      /* The file's, or else its tensors'. */
    uint64_t call_macs;  /* Of the call whose time is estimated. */
    bool has_open_sizes; /* Which that call only assumes. */
} inspection;

/* Copies the item into the region. */
tn_status inspection_append(inspection *in, list *to, const void *item, size_t size);
tn_status inspection_keep_text(inspection *in, const char **text);

static inline listed_layer *layer_at(const inspection *in, size_t index) {
    return in->layers.items[index];
}

/* Each of these builds on those before it. */

/* The kinds, bytes and times of the layers. */
tn_status find_costs(inspection *in);
tn_status fold_blocks(inspection *in);
/* The result's `description` and `suggestion`. */
tn_status describe_model(inspection *in);
tn_status write_overview(inspection *in);

enum {
    MOST_BLOCK_ROWS = 14 /* With all else, the overview then fits a small terminal. */
};

#endif
