/* Every allocation of the library. A failure writes the error message and returns NULL, so the
 * caller only has to return TN_ERROR_MEMORY. A count of 0 still gives a pointer. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <thinnet/status.h>

enum {
    CACHE_LINE = 64
};

/* Zeroed. */
void *mem_alloc(size_t count, size_t size);
/* Aligned to a cache line and not zeroed: for tensors. */
void *mem_alloc_aligned(size_t count, size_t size);
/* The same for large and lasting ones, which get huge pages, and none until they are written.
 * Freeing one gives its pages back to the system: malloc might keep them, and the next would come
 * on top. */
void *mem_alloc_pages(size_t bytes);
void mem_free_pages(void *memory);
char *mem_copy_text(const char *text);
void mem_free(void *memory);

/* Makes room for `needed` items in the array whose pointer is at `array`, growing geometrically.
 * On failure the array is as it was. */
tn_status mem_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);

#endif
