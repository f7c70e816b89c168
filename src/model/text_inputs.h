/* The inputs and outputs of a model that takes tokens, told apart by the names that exporters give
 * them, and the inputs that follow from the tokens. */
#ifndef MODEL_TEXT_INPUTS_H
#define MODEL_TEXT_INPUTS_H

#include <thinnet/model.h>

#include "graph/graph.h"

typedef enum text_role {
    TEXT_OTHER,
    TEXT_TOKENS,
    TEXT_MASK, /* 1 for a token, and 0 for padding. */
    TEXT_TOKEN_TYPES,
    TEXT_POSITIONS,
    TEXT_CACHE, /* A decoder's keys, values or state from earlier tokens. */
    /* These have no batch axis; see query/inputs.h. */
    TEXT_CACHE_POSITION,
    TEXT_CACHE_SWITCH
} text_role;

/* NULL if the model takes no tokens. All its inputs are then TEXT_OTHER. */
const edge *token_input(const graph *g);
bool model_takes_tokens(const tn_model *model);
text_role text_role_of(const graph *g, const edge *input);
/* The first input with that role, or NULL. */
const edge *input_with_role(const graph *g, text_role role);

/* The shape of a cache ahead of the first token. It has no elements, or else they are zeros. */
tn_shape empty_cache_shape(const edge *input, int64_t batch);
/* Whether an output only carries state on, and so is no answer: a decoder's cache to its next step,
 * or a tensor to the back part of a model that was cut. */
bool output_is_cache(const tn_model *model, size_t index);

/* Looks through casts and changes of shape. */
const edge *edge_behind_views(const edge *e);
/* What a Gather reads its rows from, through casts and dequantizing. */
const edge *table_behind(const edge *e);
/* A model without a mask finds its padding by comparing the tokens with one number. */
bool find_pad_token(const graph *g, const edge *tokens, double *pad);
/* Whether an output of this width has a score for each row of a table of tokens. */
bool is_vocabulary_width(int64_t width, const tn_shape *table);

#endif
