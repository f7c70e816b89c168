#include "base/file_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/path.h"

bool file_lock_take(int descriptor, const char *path) {
    while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR)
        continue;
    return path_leads_to(path, descriptor);
}

int file_lock_acquire(const char *path) {
    const int flags = O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW;
    for (;;) {
        /* NFS locks only what is open for writing, which another user's file may not allow. */
        int descriptor = open(path, O_RDWR | O_CREAT | flags, 0666);
        if (descriptor < 0 && errno == EACCES)
            descriptor = open(path, O_RDONLY | O_CREAT | flags, 0666);
        if (descriptor < 0 || file_lock_take(descriptor, path))
            return descriptor;
        close(descriptor); /* Its holder has removed it. */
    }
}

void file_lock_release(int descriptor, const char *path) {
    if (descriptor < 0)
        return;
    unlink(path);
    flock(descriptor, LOCK_UN); /* A child that was forked meanwhile has the descriptor too. */
    close(descriptor);
}
