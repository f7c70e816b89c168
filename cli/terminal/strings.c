#include "terminal/strings.h"

#include "system/memory.h"
#include <stdlib.h>
#include <string.h>

char *text_of(text_buffer *b) {
    buffer_append(b, "", 0);
    return or_exit(b->failed ? NULL : b->text, b->capacity, 1);
}

char *text_vformat(const char *format, va_list arguments) {
    text_buffer text = {0};
    buffer_vadd(&text, format, arguments);
    return text_of(&text);
}

char *text_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = text_vformat(format, arguments);
    va_end(arguments);
    return text;
}

char *text_printable(const char *text, bool keep_newlines) {
    text_buffer printable = {0};
    buffer_add_printable(&printable, text, keep_newlines);
    return text_of(&printable);
}

bool text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcasecmp(text + length - tail, suffix) == 0;
}

/* Levenshtein's, a row at a time. */
static size_t edit_distance(const char *a, const char *b) {
    size_t length = strlen(b), *row = allocate(length + 1, sizeof *row);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (strncasecmp(a, &b[j - 1], 1) != 0);
            diagonal = row[j];
            row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
        }
    }
    size_t distance = row[length];
    free(row);
    return distance;
}

void near_miss_consider(near_miss *search, const char *candidate) {
    size_t length = strlen(search->word), shared = MIN(length, strlen(candidate));
    size_t distance = edit_distance(search->word, candidate);
    if (shared >= 3 && strncmp(search->word, candidate, shared) == 0)
        distance = MIN(distance, 1);
    if (distance <= (length + 2) / 3 && (!search->best || distance < search->distance)) {
        search->best = candidate;
        search->distance = distance;
    }
}
