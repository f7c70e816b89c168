/* The inputs of the call that the cost model prices. */
#ifndef MODEL_RUNTIME_INPUTS_H
#define MODEL_RUNTIME_INPUTS_H

#include <thinnet/batch.h>

#include "graph/graph.h"

enum {
    USUAL_TOKENS = 32
};

typedef struct runtime_call {
    tn_batch *inputs;      /* Shapes without data, for tn_batch_free() whatever the outcome. */
    int64_t batch, tokens; /* The second is 0 where the model has no open length of tokens. */
    bool decodes;
} runtime_call;

/* One sample, of `tokens` tokens if it is text. With a cache of keys and values, the cache has so
 * many and the call one more. Other open sizes, and all if `tokens` is 0, come from `example`. If
 * that is NULL too, this gives TN_END. */
tn_status runtime_sketch_call(runtime_call *out, const graph *g, const tn_batch *example,
                              int64_t tokens);

#endif
