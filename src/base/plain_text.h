/* The C library's text functions as they are in the "C" locale, whichever one the host has set. */
#ifndef BASE_PLAIN_TEXT_H
#define BASE_PLAIN_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

__attribute__((format(printf, 3, 0))) int plain_vsnprintf(char *text, size_t capacity,
                                                          const char *format, va_list arguments);
__attribute__((format(printf, 3, 4))) int plain_snprintf(char *text, size_t capacity,
                                                         const char *format, ...);
double plain_strtod(const char *text, char **end);

static inline bool plain_isalpha(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

/* `words` has a space between them. */
bool words_include(const char *words, const char *word);

/* Whether a shell pattern matches. A name also matches itself, brackets and all. */
bool glob_matches(const char *glob, const char *name);

#endif
