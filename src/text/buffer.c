#include "text/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/plain_text.h"

/* Gives the end of the text, with room for `count` more bytes and a NUL; or NULL. */
static char *extend(text_buffer *b, size_t count) {
    if (!b->failed && b->length + count >= b->capacity) {
        b->capacity = 2 * (b->length + count + 1);
        char *larger = realloc(b->text, b->capacity);
        b->failed = !larger;
        b->text = larger ? larger : b->text;
    }
    if (b->failed)
        return NULL;
    b->length += count;
    b->text[b->length] = '\0';
    return b->text + b->length - count;
}

void buffer_append(text_buffer *b, const char *bytes, size_t count) {
    char *end = extend(b, count);
    if (end)
        memcpy(end, bytes, count);
}

void buffer_vadd(text_buffer *b, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = plain_vsnprintf(NULL, 0, format, again);
    va_end(again);
    char *end = length < 0 ? NULL : extend(b, (size_t)length);
    if (end)
        (void)plain_vsnprintf(end, (size_t)length + 1, format, arguments);
}

void buffer_add(text_buffer *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buffer_vadd(b, format, arguments);
    va_end(arguments);
}

/* The length of the UTF-8 sequence at `text`, or 0 if it is not a valid one. */
static size_t decode(const char *text, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    if (*code < 0xC0 || *code >= 0xF8)
        return 0;
    size_t length = *code < 0xE0 ? 2 : *code < 0xF0 ? 3 : 4;
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3F);
    }
    bool surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < least[length] || *code > 0x10FFFF || surrogate ? 0 : length;
}

void buffer_add_valid(text_buffer *b, const char *text) {
    static const char replacement[] = "\xEF\xBF\xBD";
    extend(b, 0);
    while (*text) {
        uint32_t code;
        size_t length = decode(text, &code);
        buffer_append(b, length ? text : replacement, length ? length : strlen(replacement));
        text += MAX(length, 1);
    }
}

/* C0, DEL, C1, and the marks that reverse the direction of what follows. */
static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x202A && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

void buffer_add_printable(text_buffer *b, const char *text, bool keep_newlines) {
    extend(b, 0);
    while (*text) {
        uint32_t code;
        size_t length = decode(text, &code);
        if (length && (!is_control(code) || (code == '\n' && keep_newlines))) {
            buffer_append(b, text, length);
            text += length;
        } else {
            buffer_add(b, "\\x%02x", (unsigned char)*text++);
        }
    }
}

void buffer_vadd_line(text_buffer *b, const char *format, va_list arguments) {
    text_buffer line = {0};
    buffer_vadd(&line, format, arguments);
    b->failed |= line.failed;
    buffer_add_printable(b, line.text ? line.text : "", false);
    buffer_add_gap(b);
    free(line.text);
}

void buffer_add_line(text_buffer *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buffer_vadd_line(b, format, arguments);
    va_end(arguments);
}

size_t text_width(const char *text) {
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xC0) != 0x80;
    return width;
}
