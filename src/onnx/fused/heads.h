/* What the attention operators share: heads, and the attention between them. */
#ifndef ONNX_FUSED_HEADS_H
#define ONNX_FUSED_HEADS_H

#include "onnx/fused/formulas.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    PARTS
};

/* From [batch, tokens, heads * size] to [batch, heads, tokens, size]. */
edge *split_heads(speller *s, edge *x, int64_t heads);
/* The reverse, for a tensor with the batch and the tokens of `like`. `heads` may be -1. */
edge *join_heads(speller *s, edge *x, int64_t heads, const edge *like);
/* Has split_heads() take `x` for the subject's first output. */
void offer_heads(speller *s, edge *x, int64_t heads);

/* The tokens that a cache holds, which lie along `axis`. */
edge *cached_tokens(speller *s, edge *past, int axis);

/* What a mask adds to a score to hide it. */
edge *spell_penalty(speller *s, const edge *like, double penalty);

/* The scaled products of each query with each key. Both have [..., tokens, size]. */
edge *spell_scores(speller *s, edge *queries, edge *keys);

#endif
