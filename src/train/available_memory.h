/* How much more memory this process can take. */
#ifndef TRAIN_AVAILABLE_MEMORY_H
#define TRAIN_AVAILABLE_MEMORY_H

#include <thinnet/status.h>

typedef struct available_memory {
    uint64_t bytes;    /* UINT64_MAX if the system does not say. */
    const char *limit; /* What sets it, such as "the cgroup". */
} available_memory;

/* Reads /proc and /sys under `root`, which is "" for the real ones. */
available_memory measure_available_memory(const char *root);

#endif
