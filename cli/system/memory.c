#include "system/memory.h"

#include "system/outcome.h"
#include <stdio.h>
#include <stdlib.h>

void *or_exit(void *memory, size_t count, size_t size) {
    if (!memory) {
        fprintf(stderr, "thinnet: out of memory, asking for %.0f MB\n",
                (double)count * (double)size / 1e6);
        exit(FAILED);
    }
    return memory;
}

void *allocate(size_t count, size_t size) {
    return or_exit(calloc(MAX(count, 1), size), count, size);
}

void *reallocate(void *memory, size_t count, size_t size) {
    return or_exit(reallocarray(memory, MAX(count, 1), size), count, size);
}
