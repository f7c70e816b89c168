#include "data/worker_pool.h"

#include <pthread.h>

#include "base/memory.h"

typedef struct member {
    worker_pool *worker_pool;
    size_t number;
    pthread_t thread;
} member;

struct worker_pool {
    worker_task *task;
    pthread_mutex_t lock; /* Guards the fields down to `closing`. */
    pthread_cond_t wake, idle;
    void *job;
    size_t next, items, busy;
    bool closing;
    size_t member_count;
    member members[];
};

/* Called with the lock held. */
static void work(worker_pool *pool, size_t worker) {
    pool->busy++;
    while (pool->next < pool->items) {
        size_t item = pool->next++;
        void *job = pool->job;
        pthread_mutex_unlock(&pool->lock);
        pool->task(job, item, worker);
        pthread_mutex_lock(&pool->lock);
    }
    if (--pool->busy == 0)
        pthread_cond_signal(&pool->idle);
}

static void *serve(void *argument) {
    const member *self = argument;
    worker_pool *pool = self->worker_pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        if (pool->next < pool->items)
            work(pool, self->number);
        else
            pthread_cond_wait(&pool->wake, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

tn_status worker_pool_new(worker_pool **out, size_t threads, worker_task *task) {
    worker_pool *pool = *out = mem_alloc(1, sizeof *pool + threads * sizeof(member));
    if (!pool)
        return TN_ERROR_MEMORY;
    pool->task = task;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->idle, NULL);
    for (; pool->member_count < threads; pool->member_count++) {
        member *m = &pool->members[pool->member_count];
        *m = (member){pool, pool->member_count + 1};
        if (pthread_create(&m->thread, NULL, serve, m) != 0)
            break;
    }
    return TN_OK;
}

void worker_pool_free(worker_pool *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pool->items = 0;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->member_count; i++)
        pthread_join(pool->members[i].thread, NULL);
    pthread_cond_destroy(&pool->idle);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    mem_free(pool);
}

void worker_pool_start(worker_pool *pool, void *job, size_t items) {
    pthread_mutex_lock(&pool->lock);
    pool->job = job;
    pool->next = 0;
    pool->items = items;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void end_job(worker_pool *pool, bool do_the_rest) {
    pthread_mutex_lock(&pool->lock);
    if (do_the_rest)
        work(pool, 0);
    pool->items = 0;
    while (pool->busy)
        pthread_cond_wait(&pool->idle, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

void worker_pool_finish(worker_pool *pool) {
    end_job(pool, true);
}

void worker_pool_abandon(worker_pool *pool) {
    end_job(pool, false);
}
