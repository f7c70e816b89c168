/* Text that grows in memory. Names come from files, so they may hold any bytes. */
#ifndef TEXT_BUFFER_H
#define TEXT_BUFFER_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

/* Start with zeros, and free() `text`. Once memory has run out, nothing more is added. */
typedef struct text_buffer {
    char *text;
    size_t length, capacity;
    bool failed;
} text_buffer;

void buffer_append(text_buffer *b, const char *bytes, size_t count);
__attribute__((format(printf, 2, 0))) void buffer_vadd(text_buffer *b, const char *format,
                                                       va_list arguments);
__attribute__((format(printf, 2, 3))) void buffer_add(text_buffer *b, const char *format, ...);

/* With U+FFFD for each byte that is not valid UTF-8. */
void buffer_add_valid(text_buffer *b, const char *text);
/* With such bytes, and those of control characters, spelt as \xNN. */
void buffer_add_printable(text_buffer *b, const char *text, bool keep_newlines);
/* The same, and a newline. */
__attribute__((format(printf, 2, 0))) void buffer_vadd_line(text_buffer *b, const char *format,
                                                            va_list arguments);
__attribute__((format(printf, 2, 3))) void buffer_add_line(text_buffer *b, const char *format, ...);

static inline void buffer_add_gap(text_buffer *b) {
    buffer_append(b, "\n", 1);
}

/* In characters, of valid UTF-8. */
size_t text_width(const char *text);

#endif
