/* A mutex that the child of a fork finds open, and what it guards whole: fork() waits for all. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include <pthread.h>

/* A thread that holds one may take only those that were made after it, and may not make or end any.
 */
typedef struct lock {
    pthread_mutex_t mutex;
    struct lock *older, *newer;
} lock;

void lock_init(lock *self);
void lock_end(lock *self);

static inline void lock_take(lock *self) {
    pthread_mutex_lock(&self->mutex);
}

static inline void lock_give(lock *self) {
    pthread_mutex_unlock(&self->mutex);
}

#endif
