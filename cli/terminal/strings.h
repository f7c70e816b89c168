/* Strings for people to read. Names come from files, so they may hold any bytes. */
#ifndef CLI_TERMINAL_STRINGS_H
#define CLI_TERMINAL_STRINGS_H

#include "system/outcome.h"
#include "text/buffer.h"
#include "text/phrase.h"

/* These give strings for the caller to free. */
char *text_of(text_buffer *b);
__attribute__((format(printf, 1, 0))) char *text_vformat(const char *format, va_list arguments);
PRINTF_LIKE(1) char *text_format(const char *format, ...);
/* With invalid bytes, and those of control characters, spelt as \xNN. */
char *text_printable(const char *text, bool keep_newlines);

bool text_ends_with(const char *text, const char *suffix);

/* Finds the candidate that a mistyped word most likely stands for. Start with only `word` set. */
typedef struct near_miss {
    const char *word;
    const char *best; /* NULL while nothing is near. */
    size_t distance;
} near_miss;

void near_miss_consider(near_miss *search, const char *candidate);

#endif
