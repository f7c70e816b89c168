#include "data/worker_pool.h"

#include <unistd.h>

#include "base/lock.h"
#include "base/memory.h"

typedef struct member {
    worker_pool *pool;
    size_t number;
    pthread_t thread;
    lock at_work; /* Held for the length of an item, so that a fork leaves none half done. */
} member;

struct worker_pool {
    worker_task *task;
    lock guard; /* Of the fields down to `closing`. */
    pthread_cond_t wake, idle;
    void *job;
    size_t next, items, busy;
    bool closing;
    pid_t process; /* That has the threads. */
    size_t started, member_count;
    member members[];
};

/* Called with the guard held, when an item is left. */
static void do_item(worker_pool *pool, size_t worker) {
    size_t item = pool->next++;
    void *job = pool->job;
    pool->busy++;
    lock_give(&pool->guard);
    pool->task(job, item, worker);
    lock_take(&pool->guard);
    if (--pool->busy == 0)
        pthread_cond_signal(&pool->idle);
}

/* False when the pool closes. */
static bool wait_for_items(worker_pool *pool) {
    lock_take(&pool->guard);
    while (!pool->closing && pool->next >= pool->items)
        pthread_cond_wait(&pool->wake, &pool->guard.mutex);
    bool is_open = !pool->closing;
    lock_give(&pool->guard);
    return is_open;
}

static void *serve(void *argument) {
    member *self = argument;
    worker_pool *pool = self->pool;
    while (wait_for_items(pool)) {
        lock_take(&self->at_work);
        lock_take(&pool->guard);
        if (pool->next < pool->items)
            do_item(pool, self->number);
        lock_give(&pool->guard);
        lock_give(&self->at_work);
    }
    return NULL;
}

/* For a new pool, and for one in the child of a fork, whose conditions still count the parent's
 * threads as waiting. */
static void begin_without_threads(worker_pool *pool) {
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->idle, NULL);
    pool->started = pool->busy = 0;
}

static void take_guard_as_owner(worker_pool *pool) {
    lock_take(&pool->guard);
    if (pool->started && pool->process != getpid())
        begin_without_threads(pool);
}

tn_status worker_pool_new(worker_pool **out, size_t threads, worker_task *task) {
    worker_pool *pool = *out = mem_alloc(1, sizeof *pool + threads * sizeof(member));
    if (!pool)
        return TN_ERROR_MEMORY;
    pool->task = task;
    pool->member_count = threads;
    for (size_t i = 0; i < threads; i++) {
        pool->members[i] = (member){pool, i + 1};
        lock_init(&pool->members[i].at_work);
    }
    lock_init(&pool->guard);
    begin_without_threads(pool);
    return TN_OK;
}

void worker_pool_free(worker_pool *pool) {
    if (!pool)
        return;
    take_guard_as_owner(pool);
    pool->closing = true;
    pool->items = 0;
    pthread_cond_broadcast(&pool->wake);
    lock_give(&pool->guard);
    for (size_t i = 0; i < pool->started; i++)
        pthread_join(pool->members[i].thread, NULL);
    for (size_t i = 0; i < pool->member_count; i++)
        lock_end(&pool->members[i].at_work);
    pthread_cond_destroy(&pool->idle);
    pthread_cond_destroy(&pool->wake);
    lock_end(&pool->guard);
    mem_free(pool);
}

void worker_pool_start(worker_pool *pool, void *job, size_t items) {
    take_guard_as_owner(pool);
    for (; pool->started < pool->member_count; pool->started++) {
        member *m = &pool->members[pool->started];
        if (pthread_create(&m->thread, NULL, serve, m) != 0)
            break;
        pool->process = getpid();
    }
    pool->job = job;
    pool->next = 0;
    pool->items = items;
    pthread_cond_broadcast(&pool->wake);
    lock_give(&pool->guard);
}

static void end_job(worker_pool *pool, bool do_the_rest) {
    take_guard_as_owner(pool);
    while (do_the_rest && pool->next < pool->items)
        do_item(pool, 0);
    pool->items = 0;
    while (pool->busy)
        pthread_cond_wait(&pool->idle, &pool->guard.mutex);
    lock_give(&pool->guard);
}

void worker_pool_finish(worker_pool *pool) {
    end_job(pool, true);
}

void worker_pool_abandon(worker_pool *pool) {
    end_job(pool, false);
}
