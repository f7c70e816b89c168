#include "data/file_bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

#include "base/checked.h"
#include "base/memory.h"
#include "data/data_file.h"

enum {
    CHUNK = 1 << 18,
    /* Beyond its first bytes, gzip data may grow this many times. Only a bomb, or nearly nothing
     * but zeros, gets near deflate's 1,032. */
    UNCHECKED_BYTES = 64 << 20,
    MOST_GROWTH = 256
};

struct storage_block {
    struct storage_block *next;
    void *data;
};

tn_status buffer_resize(byte_buffer *buffer, size_t size) {
    TRY(mem_reserve(&buffer->data, &buffer->capacity, MAX(size, 1), 1));
    buffer->size = size;
    return TN_OK;
}

static tn_status cannot_read(const char *path) {
    return FAIL(TN_ERROR_IO, "%s: cannot read the file: %s", path, strerror(errno));
}

tn_status buffer_read_rest(byte_buffer *buffer, int file, const char *path, size_t limit) {
    size_t filled = 0;
    while (filled < limit) {
        TRY(buffer_resize(buffer, MIN(limit, filled + CHUNK)));
        ssize_t got = read(file, buffer->data + filled, buffer->size - filled);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return cannot_read(path);
        filled += (size_t)MAX(got, 0);
    }
    buffer->size = filled;
    return TN_OK;
}

tn_status buffer_read_file(byte_buffer *buffer, const char *path, size_t limit) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return cannot_read(path);
    tn_status status = buffer_read_rest(buffer, file, path, limit);
    close(file);
    return status;
}

static struct storage_block *add_block(storage *store) {
    struct storage_block *block = region_alloc(&store->small, 1, sizeof *block);
    if (block) {
        block->next = store->blocks;
        store->blocks = block;
    }
    return block;
}

tn_status storage_load_file(storage *store, const char *path, byte_span *contents) {
    file_part whole;
    TRY(file_open(store, path, &whole));
    tn_status status = part_load(store, whole, contents);
    file_finish(whole.file);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", path);
}

void *storage_alloc(storage *store, size_t count, size_t size) {
    struct storage_block *block = add_block(store);
    if (!block)
        return NULL;
    block->data = mem_alloc_aligned(count, size);
    return block->data;
}

/* The output grows as data arrives, so a size that a header merely claims takes no memory. */
static tn_status inflate_members(z_stream *stream, byte_span packed, size_t limit,
                                 byte_buffer *out) {
    size_t filled = 0, packed_size = packed.size;
    while (filled < limit) {
        if (filled > UNCHECKED_BYTES + MOST_GROWTH * (packed_size - packed.size))
            return FAIL(TN_ERROR_UNSUPPORTED,
                        "the gzip data grows more than %d times; if you trust it, unpack it first",
                        MOST_GROWTH);
        TRY(buffer_resize(out, MIN(limit, filled + CHUNK)));
        stream->next_in = packed.data;
        stream->avail_in = (uInt)MIN(packed.size, CHUNK);
        stream->next_out = out->data + filled;
        stream->avail_out = (uInt)(out->size - filled);
        int result = inflate(stream, Z_NO_FLUSH);
        filled = out->size - stream->avail_out;
        packed =
            (byte_span){stream->next_in, packed.size - (size_t)(stream->next_in - packed.data)};
        if (result == Z_STREAM_END && !is_gzip(packed))
            break;
        if (result == Z_STREAM_END)
            result = inflateReset(stream);
        if (result != Z_OK)
            return FAIL(TN_ERROR_FORMAT, "the gzip data is %s",
                        result == Z_BUF_ERROR ? "cut short" : "damaged");
    }
    out->size = filled;
    return TN_OK;
}

tn_status storage_gunzip(storage *store, byte_span packed, size_t limit, byte_span *contents) {
    struct storage_block *block = add_block(store);
    if (!block)
        return TN_ERROR_MEMORY;
    z_stream stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK)
        return FAIL(TN_ERROR_MEMORY, "out of memory for gzip");
    byte_buffer buffer = {0};
    tn_status status = inflate_members(&stream, packed, limit, &buffer);
    inflateEnd(&stream);
    block->data = buffer.data;
    *contents = (byte_span){buffer.data, buffer.size};
    return status;
}

void storage_release(storage *store) {
    files_release(store);
    for (struct storage_block *block = store->blocks; block; block = block->next)
        mem_free(block->data);
    store->blocks = NULL;
    region_release(&store->small);
}
