/* The contents of data files. */
#ifndef DATA_FILE_BYTES_H
#define DATA_FILE_BYTES_H

#include <string.h>

#include "base/region.h"

typedef struct byte_span {
    const uint8_t *data;
    size_t size;
} byte_span;

static inline bool span_starts_with(byte_span span, const char *magic, size_t length) {
    return span.size >= length && memcmp(span.data, magic, length) == 0;
}

/* Memory that grows and is used again. Zeroed, it is empty; mem_free() `data` at the end. */
typedef struct byte_buffer {
    uint8_t *data;
    size_t size, capacity;
} byte_buffer;

/* Keeps the contents. */
tn_status buffer_resize(byte_buffer *buffer, size_t size);
/* Replaces the contents by the file's first `limit` bytes. */
tn_status buffer_read_file(byte_buffer *buffer, const char *path, size_t limit);
/* The same for a file that is open. */
tn_status buffer_read_rest(byte_buffer *buffer, int file, const char *path, size_t limit);

/* Owns all that a data set points into. Zeroed, it is empty. */
typedef struct storage {
    region small;
    struct storage_block *blocks;
    struct data_file *files;
} storage;

tn_status storage_load_file(storage *store, const char *path, byte_span *contents);
/* Not zeroed. NULL on failure. */
void *storage_alloc(storage *store, size_t count, size_t size);
/* The first `limit` bytes that a gzip stream holds. */
tn_status storage_gunzip(storage *store, byte_span packed, size_t limit, byte_span *contents);
void storage_release(storage *store);

static inline bool is_gzip(byte_span span) {
    return span_starts_with(span, "\x1f\x8b", 2);
}

#endif
