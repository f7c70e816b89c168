/* Allocation that ends the program when there is no memory. */
#ifndef CLI_SYSTEM_MEMORY_H
#define CLI_SYSTEM_MEMORY_H

#include <stddef.h>

void *or_exit(void *memory, size_t count, size_t size);
/* Zeroes the memory. */
void *allocate(size_t count, size_t size);
void *reallocate(void *memory, size_t count, size_t size);

#endif
