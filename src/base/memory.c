#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"

#ifdef __linux__
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* Below this, the faults that bring pages back cost more than the memory is worth. */
    LEAST_ADVISED = 1 << 20
};

/* Advises the system on the whole pages within a buffer. It is free to ignore that. */
static void advise(void *buffer, int advice) {
    size_t bytes = malloc_usable_size(buffer);
    if (bytes < LEAST_ADVISED)
        return;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = -(uintptr_t)buffer % page;
    (void)madvise((char *)buffer + lead, (bytes - lead) / page * page, advice);
}
#else
#define advise(buffer, advice) ((void)0)
#endif

static void *reported(void *memory, size_t count, size_t size) {
    if (!memory)
        error_write("out of memory: could not allocate %.1f MB",
                    (double)count * (double)size / 1e6);
    return memory;
}

static bool total_bytes(size_t count, size_t size, size_t *bytes) {
    return checked_multiply(MAX(count, 1), MAX(size, 1), bytes) && *bytes <= PTRDIFF_MAX / 2;
}

void *mem_alloc(size_t count, size_t size) {
    size_t bytes;
    return reported(total_bytes(count, size, &bytes) ? calloc(1, bytes) : NULL, count, size);
}

void *mem_alloc_aligned(size_t count, size_t size) {
    size_t bytes;
    if (!total_bytes(count, size, &bytes))
        return reported(NULL, count, size);
    return reported(aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE)), count, size);
}

void *mem_alloc_pages(size_t bytes) {
    void *memory = mem_alloc_aligned(bytes, 1);
    advise(memory, MADV_DONTNEED);
    advise(memory, MADV_HUGEPAGE);
    return memory;
}

void mem_free_pages(void *memory) {
    advise(memory, MADV_DONTNEED);
    mem_free(memory);
}

char *mem_copy_text(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = mem_alloc(bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void mem_free(void *memory) {
    free(memory);
}

tn_status mem_reserve(void *array, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return TN_OK;
    size_t count = MAX(needed, *capacity * 2), bytes;
    void *items;
    memcpy(&items, array, sizeof items);
    items = total_bytes(count, item_size, &bytes) ? realloc(items, bytes) : NULL;
    if (!reported(items, count, item_size))
        return TN_ERROR_MEMORY;
    memcpy(array, &items, sizeof items);
    *capacity = count;
    return TN_OK;
}
