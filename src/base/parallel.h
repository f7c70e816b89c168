/* The one way in which work reaches other threads: fork and join, on a pool that the whole process
 * shares. */
#ifndef BASE_PARALLEL_H
#define BASE_PARALLEL_H

#include <stddef.h>

enum {
    MOST_THREADS = 1024
};

typedef void parallel_body(void *payload, int part);

/* Calls `body` for each part, side by side as far as threads are free, and returns when all are
 * done. Any thread may get any part, and one may get them all, so a part must never wait for
 * another. Results that depend on the number of parts thus do not depend on the threads. */
void parallel_for(int parts, parallel_body *body, void *payload);

/* The same for many items of unequal cost: each of up to `threads` parts takes the next in turn. */
typedef void parallel_item(void *payload, size_t item, int part);
void parallel_for_each(int threads, size_t items, parallel_item *body, void *payload);

/* A host's own thread pool. `run` keeps the promises of parallel_for(). */
typedef struct host_pool {
    void (*run)(const struct host_pool *self, int parts, parallel_body *body, void *payload);
} host_pool;

/* From now on the calling thread's work goes to `pool`, or with NULL to the library's own. */
void parallel_use_pool(const host_pool *pool);

#endif
