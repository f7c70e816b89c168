/* Reads ranges of bytes alike from an open file and from a caller's memory. */
#ifndef ONNX_SOURCE_H
#define ONNX_SOURCE_H

#include <thinnet/status.h>

typedef struct byte_source {
    const uint8_t *memory; /* NULL for a file. */
    int descriptor;
    uint64_t length;
} byte_source;

/* Takes the length of a regular file, and borrows its descriptor. */
tn_status source_from_file(byte_source *out, int descriptor);
/* Reads all of `bytes` at `offset`, which must lie within the source's length. */
tn_status source_read(const byte_source *from, void *buffer, size_t bytes, uint64_t offset);

/* Fails if the first bytes are those of another format, and says how to get ONNX from it. */
tn_status refuse_foreign_format(const byte_source *from);

#endif
