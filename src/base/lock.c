#include "base/lock.h"

/* The head of a ring of all locks, which it guards. */
static lock ring = {PTHREAD_MUTEX_INITIALIZER, &ring, &ring};

static void take_all(void) {
    lock_take(&ring);
    for (lock *each = ring.newer; each != &ring; each = each->newer)
        lock_take(each);
}

static void give_all(void) {
    for (lock *each = ring.older; each != &ring; each = each->older)
        lock_give(each);
    lock_give(&ring);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(take_all, give_all, give_all);
}

void lock_init(lock *self) {
    lock_take(&ring);
    *self = (lock){PTHREAD_MUTEX_INITIALIZER, ring.older, &ring};
    self->older->newer = ring.older = self;
    lock_give(&ring);
}

void lock_end(lock *self) {
    lock_take(&ring);
    self->older->newer = self->newer;
    self->newer->older = self->older;
    lock_give(&ring);
    pthread_mutex_destroy(&self->mutex);
}
