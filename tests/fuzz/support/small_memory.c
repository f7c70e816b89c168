/* The linker sends thinnet's own allocations here. Large ones fail, which keeps every run short. */
#include <stdlib.h>

#include "base/checked.h"

enum {
    MOST_BYTES = 2 << 20
};

__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(realloc) __real_realloc, __wrap_realloc;
__typeof__(aligned_alloc) __real_aligned_alloc, __wrap_aligned_alloc;

void *__wrap_calloc(size_t count, size_t size) {
    size_t bytes;
    return checked_multiply(count, size, &bytes) && bytes <= MOST_BYTES ? __real_calloc(count, size)
                                                                        : NULL;
}

void *__wrap_realloc(void *memory, size_t bytes) {
    return bytes <= MOST_BYTES ? __real_realloc(memory, bytes) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return bytes <= MOST_BYTES ? __real_aligned_alloc(alignment, bytes) : NULL;
}
