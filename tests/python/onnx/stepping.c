/* Preloaded into a program, this stops it before each call that opens, locks or renames a file. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP(...) (raise(SIGSTOP), (int)syscall(__VA_ARGS__))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved.
int open(const char *path, int flags, ...) {
    int is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (is_nameless && getenv("WITHOUT_TMPFILE")) {
        errno = EOPNOTSUPP;
        return -1;
    }
    va_list rest;
    va_start(rest, flags);
    int mode = is_nameless || flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return STEP(SYS_openat, AT_FDCWD, path, flags, mode);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return STEP(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int rename(const char *from, const char *to) {
    return STEP(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int unlink(const char *path) {
    return STEP(SYS_unlinkat, AT_FDCWD, path, 0);
}

/* A wait takes a step for each try, so that the holder can be given its turn. */
int flock(int descriptor, int operation) {
    int result;
    do
        result = STEP(SYS_flock, descriptor, operation | LOCK_NB);
    while (result != 0 && errno == EWOULDBLOCK && !(operation & LOCK_NB));
    return result;
}

/* No kill can tell whether the disk was waited for. */
int fsync(int descriptor) {
    (void)descriptor;
    return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
