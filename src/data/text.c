#include "data/text.h"

#include <errno.h>
#include <iconv.h>

#include "base/checked.h"

#define MOST_TEXT_BYTES ((uint64_t)1 << 32)

enum {
    MOST_GROWTH = 3 /* In bytes of UTF-8 for each byte read. */
};

static const struct mark {
    const char *bytes;
    size_t length;
    const char *encoding;
} MARKS[] = {
    {"\xef\xbb\xbf", 3, "UTF-8"}, {"\xff\xfe\0\0", 4, "UTF-32LE"}, {"\0\0\xfe\xff", 4, "UTF-32BE"},
    {"\xff\xfe", 2, "UTF-16LE"},  {"\xfe\xff", 2, "UTF-16BE"},
};

static tn_status convert(storage *store, const char *encoding, byte_span *text) {
    size_t unread = text->size, capacity = MOST_GROWTH * unread, room = capacity;
    char *converted = storage_alloc(store, capacity, 1), *to = converted,
         *from = (char *)text->data;
    if (!converted)
        return TN_ERROR_MEMORY;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return FAIL(TN_ERROR_UNSUPPORTED, "this system cannot read %s: %s", encoding,
                    strerror(errno));
    size_t result = iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    if (result == (size_t)-1)
        return FAIL(TN_ERROR_FORMAT, "the text is not %s at byte %zu; save it as UTF-8", encoding,
                    text->size - unread);
    *text = (byte_span){(uint8_t *)converted, capacity - room};
    return TN_OK;
}

static bool is_ascii(byte_span text) {
    uint8_t bits = 0;
    for (size_t i = 0; i < text.size; i++)
        bits |= text.data[i];
    return bits < 0x80;
}

/* NULL if nothing gives it away. */
static const char *take_encoding(byte_span *text) {
    for (const struct mark *mark = MARKS; mark < MARKS + COUNT_OF(MARKS); mark++)
        if (span_starts_with(*text, mark->bytes, mark->length)) {
            *text = (byte_span){text->data + mark->length, text->size - mark->length};
            return mark->encoding;
        }
    const uint8_t *byte = text->data;
    if (text->size >= 4 && !byte[0] != !byte[1] && !byte[2] != !byte[3])
        return byte[0] ? "UTF-16LE" : "UTF-16BE";
    return NULL;
}

static tn_status check_not_binary(byte_span text) {
    const uint8_t *zero = memchr(text.data, 0, text.size);
    if (!zero)
        return TN_OK;
    size_t line = 1;
    for (const uint8_t *byte = text.data; byte < zero; byte++)
        line += *byte == '\n';
    return FAIL(TN_ERROR_FORMAT,
                "the file is not IDX, .npy, .npz or CSV text: line %zu has a NUL byte", line);
}

tn_status text_to_utf8(storage *store, byte_span *text) {
    const char *encoding = take_encoding(text);
    if (encoding) {
        TRY(convert(store, encoding, text));
        return check_not_binary(*text);
    }
    TRY(check_not_binary(*text));
    tn_status status = is_ascii(*text) ? TN_OK : convert(store, "UTF-8", text);
    return status == TN_ERROR_FORMAT ? convert(store, "WINDOWS-1252", text) : status;
}

static tn_status check_size(size_t size) {
    return size < MOST_TEXT_BYTES
               ? TN_OK
               : FAIL(TN_ERROR_UNSUPPORTED, "the table has 4 GiB of text or more; save it as .npz");
}

tn_status text_load(storage *store, file_part file, byte_span *text) {
    TRY(check_size(file.size));
    TRY(part_load(store, file, text));
    if (is_gzip(*text))
        TRY(storage_gunzip(store, *text, (size_t)MOST_TEXT_BYTES, text));
    TRY(check_size(text->size));
    return text_to_utf8(store, text);
}

byte_span text_next_line(byte_span *rest, size_t *line) {
    const uint8_t *start = rest->data, *end = start, *last = start + rest->size;
    for (const uint8_t *next = start; start == end && next < last; ++*line) {
        for (start = end = next; end < last && *end != '\n' && *end != '\r';)
            end++;
        next = end + (end < last && *end == '\r');
        next += next < last && *next == '\n';
        *rest = (byte_span){next, (size_t)(last - next)};
        while (start < end && (*start == ' ' || *start == '\t'))
            start++;
        while (start < end && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
    }
    return (byte_span){start, (size_t)(end - start)};
}

size_t text_count_lines(byte_span text) {
    size_t count = 0;
    for (size_t line = 0; text_next_line(&text, &line).size;)
        count++;
    return count;
}
