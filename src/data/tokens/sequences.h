/* Binds sequences of tokens to a model, with the inputs that the data lacks, and feeds them at the
 * length of each batch. */
#ifndef DATA_TOKENS_SEQUENCES_H
#define DATA_TOKENS_SEQUENCES_H

#include "data/binding.h"

/* Whether the source is to be read as sequences. Arrays of one shape are only if they lack an input
 * that can be supplied, or if they are `wanted` so. */
bool holds_sequences(const tn_model *model, const source *s, bool wanted);

/* Checks the tokens against the model, and sets the `lengths`. */
tn_status bind_lengths(const binder *b, bound_source *bound);
/* Gives TN_END for an input that is bound as any other array is. */
tn_status bind_sequence_input(const binder *b, const bound_source *bound, size_t input, feed *f);
/* The same for the labels. Those that the model has no answer to are passed over. */
tn_status bind_sequence_labels(const binder *b, bound_source *bound, const stored_array *labels);

/* Writes `length` elements of a feed that is `along_tokens`: the sample's, and then padding. */
tn_status feed_sequence(const feed *f, const bound_source *bound, size_t index, size_t length,
                        feed_scratch *scratch, void *to);

#endif
