/* A file that data is read from. It is never mapped: another program may cut it short at any time,
 * and touching a mapping would then kill the process. */
#ifndef DATA_DATA_FILE_H
#define DATA_DATA_FILE_H

#include "base/context.h"
#include "data/file_bytes.h"

typedef struct data_file data_file;

/* Bytes of a file, or without one, bytes that are in memory already. */
typedef struct file_part {
    data_file *file;
    size_t offset, size;
    const uint8_t *memory;
} file_part;

/* The file belongs to `store`, as `path` must. A pipe is read to its end at once. */
tn_status file_open(storage *store, const char *path, file_part *whole);
/* Closes it, unless file_keep_open() was called. `file` may be NULL. */
void file_finish(data_file *file);
/* For samples that are read as they are needed. */
void file_keep_open(data_file *file);
void files_release(storage *store);

static inline file_part part_of_span(byte_span span) {
    return (file_part){.size = span.size, .memory = span.data};
}

/* `size` bytes from `offset` on, or as many of them as the part has. */
file_part part_within(file_part part, size_t offset, size_t size);
/* The messages of these leave naming the file to the caller. */
tn_status part_read(file_part part, void *to);
/* What is in memory is not copied. */
tn_status part_load(storage *store, file_part part, byte_span *contents);
/* As digest_bytes(), over as much of it as can be read. */
uint32_t part_digest(uint32_t digest, file_part part);

/* Fails if a file that is still being read has changed since it was opened. */
tn_status files_check_open(const storage *store);
/* Says, once for each, which of those that were read whole have changed. */
void files_warn_of_changes(const storage *store, const tn_context *context);

#endif
