/* A thread pool that works through the items of one job at a time, in the background. A loader
 * fills its next batch with it. The child of a fork goes on with the job, and starts threads of its
 * own for the next. */
#ifndef DATA_WORKER_POOL_H
#define DATA_WORKER_POOL_H

#include <thinnet/status.h>

typedef struct worker_pool worker_pool;

/* `worker` is 0 on the thread that owns the pool, and up to the number of threads elsewhere. */
typedef void worker_task(void *job, size_t item, size_t worker);

/* With no threads, or if the system grants none, worker_pool_finish() does all the work. */
tn_status worker_pool_new(worker_pool **out, size_t threads, worker_task *task);
void worker_pool_free(worker_pool *pool);

/* The last job must have been finished or abandoned. */
void worker_pool_start(worker_pool *pool, void *job, size_t items);
/* Helps with the items that are left, and waits for the others. */
void worker_pool_finish(worker_pool *pool);
/* Drops the items that are left, and waits for the others. */
void worker_pool_abandon(worker_pool *pool);

#endif
