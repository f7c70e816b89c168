/* What sequences a model takes and what they cost, found by trying a short one on its graph. */
#ifndef DATA_TOKENS_LIMITS_H
#define DATA_TOKENS_LIMITS_H

#include "model/text_inputs.h"

/* A number is 0 where the graph does not show it. */
typedef struct token_limits {
    size_t vocabulary, types; /* The rows of their tables. */
    size_t longest;           /* By the table of positions, or the fixed length. */
    bool is_fixed;
    bool has_mask, has_pad_token;
    double pad_token;
    bool answers_by_token;  /* The main output has a row for each. */
    bool is_language_model; /* Those rows score the vocabulary. */
    size_t outputs_per_token;
    double macs_per_token;
} token_limits;

/* For a model that has a token_input(). */
tn_status token_limits_find(token_limits *limits, const tn_model *model);

#endif
