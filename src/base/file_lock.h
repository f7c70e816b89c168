/* Locks between processes and between threads, which end with whoever holds them. Where the file
 * system has none, the caller goes on without. */
#ifndef BASE_FILE_LOCK_H
#define BASE_FILE_LOCK_H

#include <stdbool.h>

/* Waits for the lock on an open file. False if `path` no longer names that file by then. */
bool file_lock_take(int descriptor, const char *path);

/* A lock file, which is there only while it is held or after its holder was killed. The first
 * gives the descriptor that the second takes. */
int file_lock_acquire(const char *path);
void file_lock_release(int descriptor, const char *path);

#endif
