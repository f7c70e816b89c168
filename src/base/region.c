#include "base/region.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/memory.h"

enum {
    /* Blocks grow with the region, since many regions hold little. */
    FIRST_BLOCK_BYTES = 512,
    LARGEST_BLOCK_BYTES = 32 * 1024,
    LARGEST_SHARED_ITEM = LARGEST_BLOCK_BYTES / 8
};

typedef struct region_block {
    struct region_block *older;
    alignas(max_align_t) char bytes[];
} region_block;

static char *add_block(region *r, size_t bytes) {
    region_block *block = mem_alloc(1, sizeof *block + bytes);
    if (!block)
        return NULL;
    block->older = r->blocks;
    r->blocks = block;
    r->bytes += bytes;
    return block->bytes;
}

void *region_alloc(region *r, size_t count, size_t size) {
    size_t bytes;
    if (!checked_multiply(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return FAIL(NULL, "out of memory: %zu items of %zu bytes", count, size);
#ifdef REGION_SHARES_NOTHING /* So that AddressSanitizer sees where each item ends. */
    return add_block(r, bytes);
#endif
    bytes = round_up(MAX(bytes, 1), alignof(max_align_t));
    if (bytes > LARGEST_SHARED_ITEM)
        return add_block(r, bytes);
    if (bytes > r->room) {
        size_t room = bytes + MIN(FIRST_BLOCK_BYTES + r->bytes / 2, LARGEST_BLOCK_BYTES);
        char *fresh = add_block(r, room);
        if (!fresh)
            return NULL;
        r->next = fresh;
        r->room = room;
    }
    r->next += bytes;
    r->room -= bytes;
    return r->next - bytes;
}

void *region_copy(region *r, const void *items, size_t count, size_t size) {
    void *copy = region_alloc(r, count, size);
    if (copy && count && size)
        memcpy(copy, items, count * size);
    return copy;
}

char *region_copy_text(region *r, const char *text) {
    return region_copy(r, text, strlen(text) + 1, 1);
}

char *region_format(region *r, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = region_alloc(r, bytes, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, bytes, format, arguments);
        va_end(arguments);
    }
    return text;
}

void region_release(region *r) {
    while (r->blocks) {
        region_block *older = r->blocks->older;
        mem_free(r->blocks);
        r->blocks = older;
    }
    *r = (region){0};
}
