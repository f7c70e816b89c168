/* Each worker has a mailbox. A caller offers one part to each worker that it finds free, runs the
 * first itself, and then takes back the offers that no one has picked up. So it never waits for a
 * thread that is asleep or has no core, and callers on several threads share the workers. */
#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/cores.h"
#include "base/float_mode.h"
#include "base/memory.h"

/* A waiting thread first spins, then spins but gives way to any other thread that wants its core,
 * and then sleeps. Waking costs tens of microseconds, more than many kernels take. */
static const double YIELD_AFTER = 5e-6, SLEEP_AFTER = 500e-6;

typedef enum mailbox {
    FREE,
    CLAIMED, /* A caller is filling it in. */
    OFFERED,
    RUNNING,
    DONE
} mailbox;

typedef struct worker {
    _Alignas(2 * CACHE_LINE) _Atomic mailbox state;
    atomic_int sleepers; /* The worker, or a caller that waits for it. */
    parallel_body *body;
    void *payload;
    int part;
    float_mode mode;     /* The caller's, so that it does not matter who runs a part. */
    struct worker *next; /* Among those that the same caller has claimed. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
} worker;

static worker workers[MOST_THREADS - 1];
static atomic_int worker_count;
static pthread_mutex_t growing = PTHREAD_MUTEX_INITIALIZER;
static atomic_int cores; /* 0 until they are counted. */
static _Thread_local const host_pool *host;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool spin_until(worker *w, mailbox wanted) {
    double start = seconds_now();
    while (atomic_load(&w->state) != wanted) {
        double waited = seconds_now() - start;
        if (waited > SLEEP_AFTER)
            return false;
        if (waited > YIELD_AFTER)
            sched_yield();
        else
            relax();
    }
    return true;
}

/* Returns when the state may be the wanted one. A sleeper counts itself before it looks, and
 * announce() writes before it counts, so one of the two sees the other. */
static void wait_for(worker *w, mailbox wanted) {
    if (spin_until(w, wanted))
        return;
    pthread_mutex_lock(&w->lock);
    w->sleepers++;
    if (atomic_load(&w->state) != wanted)
        pthread_cond_wait(&w->changed, &w->lock);
    w->sleepers--;
    pthread_mutex_unlock(&w->lock);
}

static void announce(worker *w, mailbox state) {
    atomic_store(&w->state, state);
    if (!atomic_load(&w->sleepers))
        return;
    pthread_mutex_lock(&w->lock);
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
}

static bool move(worker *w, mailbox from, mailbox to) {
    return atomic_compare_exchange_strong(&w->state, &from, to);
}

static void *work(void *payload) {
    worker *w = payload;
    cores_unbind_thread();
    for (;;) {
        wait_for(w, OFFERED);
        if (!move(w, OFFERED, RUNNING))
            continue;
        float_mode_set(w->mode);
        w->body(w->payload, w->part);
        announce(w, DONE);
    }
    return NULL;
}

/* The child of a fork has none of the threads, and starts its own when it needs them. */
static void forget_workers(void) {
    worker_count = 0;
    pthread_mutex_init(&growing, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Workers block all signals, which are the application's to handle. */
static bool start_worker(worker *w) {
    *w = (worker){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, work, w) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

/* Whether the pool has a worker at `index`, or could add one. It grows to fill the cores, and
 * beyond them only for a single call that has more parts. */
static bool has_worker(int index, int parts) {
    if (index < worker_count)
        return true;
    if (!cores)
        cores = cores_default_threads();
    if (index >= MIN(MAX(cores, parts), MOST_THREADS) - 1)
        return false;
    pthread_mutex_lock(&growing);
    if (index == worker_count && start_worker(&workers[index]))
        worker_count++;
    pthread_mutex_unlock(&growing);
    return index < worker_count;
}

/* A lone caller gives part i to the same worker each time, so its data stays in one cache. */
static void run_on_workers(int parts, parallel_body *body, void *payload) {
    worker *claimed = NULL;
    int part = 1;
    for (int i = 0; part < parts && has_worker(i, parts); i++) {
        worker *w = &workers[i];
        if (!move(w, FREE, CLAIMED))
            continue;
        w->body = body;
        w->payload = payload;
        w->part = part++;
        w->mode = float_mode_get();
        w->next = claimed;
        claimed = w;
        announce(w, OFFERED);
    }
    body(payload, 0);
    for (; part < parts; part++)
        body(payload, part);
    for (worker *w = claimed; w; w = w->next)
        if (move(w, OFFERED, DONE))
            body(payload, w->part);
    while (claimed) {
        worker *w = claimed;
        while (atomic_load(&w->state) != DONE)
            wait_for(w, DONE);
        claimed = w->next;
        atomic_store_explicit(&w->state, FREE, memory_order_release);
    }
}

typedef struct hosted_call {
    parallel_body *body;
    void *payload;
    float_mode mode;
} hosted_call;

static void run_hosted(void *payload, int part) {
    const hosted_call *call = payload;
    float_mode own = float_mode_get();
    float_mode_set(call->mode);
    call->body(call->payload, part);
    float_mode_set(own);
}

void parallel_for(int parts, parallel_body *body, void *payload) {
    if (parts == 1)
        body(payload, 0);
    else if (parts > 1 && host)
        host->run(host, parts, run_hosted, &(hosted_call){body, payload, float_mode_get()});
    else if (parts > 1)
        run_on_workers(parts, body, payload);
}

typedef struct item_queue {
    parallel_item *body;
    void *payload;
    size_t count;
    atomic_size_t next;
} item_queue;

static void take_items(void *payload, int part) {
    item_queue *q = payload;
    for (size_t i; (i = atomic_fetch_add_explicit(&q->next, 1, memory_order_relaxed)) < q->count;)
        q->body(q->payload, i, part);
}

void parallel_for_each(int threads, size_t items, parallel_item *body, void *payload) {
    parallel_for((int)MIN((size_t)threads, items), take_items, &(item_queue){body, payload, items});
}

void parallel_use_pool(const host_pool *pool) {
    host = pool;
}
