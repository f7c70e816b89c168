/* Makes sequences of tokens out of JSON Lines, plain text, and tables that hold text. The messages
 * leave naming the file to the caller. */
#ifndef DATA_TOKENS_TEXTS_H
#define DATA_TOKENS_TEXTS_H

#include "data/source.h"

/* Whether words in the data are text for a tokenizer. */
bool reads_text(const reading *r);

bool is_json_lines(const char *path, byte_span text);
tn_status json_lines_read(const reading *r, source *s, const char *path, byte_span text);
/* A sample for each line, or for a language model windows of the whole text. */
tn_status plain_text_read(const reading *r, source *s, const char *path, byte_span text);

/* Whether a heading says that its column holds text. */
bool means_text(const char *heading);
/* Whether a table is one of texts, as against one of token ids or other numbers. */
bool table_holds_text(const reading *r, const source *s);
/* Replaces the source's table by arrays: its labels, and unless it has arrays of tokens already,
 * the tokens of its one or two columns of text. */
tn_status sequences_from_table(const reading *r, source *s, bool is_json);

/* Samples that are yet to be tokenized. */
typedef struct text_samples {
    const char **texts, **pairs; /* The second may be NULL. */
    size_t *lines;
    size_t count;
    bool keeps_places; /* Other arrays have a row for each, so none may become several. */
} text_samples;

/* Gives the source its count, its lines, and arrays of tokens and their types. */
tn_status tokenize_samples(const reading *r, source *s, const text_samples *samples);

#endif
