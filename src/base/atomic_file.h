/* Files that appear whole or not at all. One that is replaced keeps its permissions, a
 * symbolic link is followed, and a device or a pipe is written to directly. */
#ifndef BASE_ATOMIC_FILE_H
#define BASE_ATOMIC_FILE_H

#include <stdio.h>

#include "base/region.h"

typedef struct atomic_file {
    const char *path;   /* As given, and borrowed. */
    const char *target; /* With links followed; NULL for a device or a pipe. */
    uint64_t bytes;     /* Written so far. */
    FILE *stream;
    const char *stem; /* What the paths of the target's hidden files start with. */
    char *temporary;  /* Empty while the file has no name, so that a kill leaves nothing. */
    int write_error;
    region names;
} atomic_file;

/* Whatever this returns, end with atomic_file_close(). */
tn_status atomic_file_open(atomic_file *file, const char *path);
/* A failure is kept for the next sync or commit to report. */
void atomic_file_write(atomic_file *file, const void *data, size_t bytes);
/* Gets all that was written onto the disk, so that a full disk can no longer fail the commit. */
tn_status atomic_file_sync(atomic_file *file);
/* Syncs, and puts the file in place. It allocates nothing. */
tn_status atomic_file_commit(atomic_file *file);
/* Without a commit, nothing is left behind. A zeroed file may be closed too. */
void atomic_file_close(atomic_file *file);

/* All of those steps at once. */
tn_status atomic_file_put(const char *path, const void *data, size_t bytes);

#endif
