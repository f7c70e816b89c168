/* Keeps the sequences of a language model short enough for their logits to fit in memory. */
#ifndef DATA_TOKENS_WINDOWS_H
#define DATA_TOKENS_WINDOWS_H

#include "data/source.h"
#include "data/tokens/limits.h"

enum {
    /* Attention's memory grows with the square of the length, and a language model's logits take
     * some 200 KB a token. */
    USUAL_LONGEST = 512
};

/* What the user asked for or else `usual`, as far as the model takes that many tokens. */
size_t longest_or(const reading *r, const token_limits *limits, size_t usual);

/* Makes several samples of each sequence that is longer, if the model is a language model and
 * nothing needs a row for each line. */
tn_status cut_long_sequences(const reading *r, source *s);

#endif
