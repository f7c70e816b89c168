#include "base/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thinnet/files.h>

#include "base/digest.h"
#include "base/file_lock.h"
#include "base/path.h"

enum {
    MOST_TEMPORARY_NAMES = 1000
};

static tn_status cannot_write(const char *path, int error) {
    return FAIL(TN_ERROR_IO, "cannot write %s: %s", path,
                error == ENOENT ? "its folder does not exist" : strerror(error));
}

/* Links the open, nameless file to `name`. */
static int link_descriptor(int descriptor, const char *name) {
    char source[32];
    snprintf(source, sizeof source, "/proc/self/fd/%d", descriptor);
    return linkat(AT_FDCWD, source, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0 ? descriptor : -1;
}

/* A writer keeps its temporary file locked, so one that can be locked is a killed writer's. */
static void remove_if_abandoned(const char *path) {
    int descriptor = open(path, O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && path_leads_to(path, descriptor))
        unlink(path);
    close(descriptor);
}

static int create_locked(const char *path) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0 || file_lock_take(descriptor, path))
        return descriptor;
    close(descriptor); /* Another writer took it for abandoned. */
    errno = EEXIST;
    return -1;
}

/* Gives an unused name to the file at `*descriptor`, or to a new one if that is -1. */
static tn_status take_temporary_name(atomic_file *file, int *descriptor) {
    for (int attempt = 0; attempt < MOST_TEMPORARY_NAMES; attempt++) {
        snprintf(file->temporary, PATH_MAX, "%s-%d.tmp", file->stem, attempt);
        remove_if_abandoned(file->temporary);
        int named = *descriptor < 0 ? create_locked(file->temporary)
                                    : link_descriptor(*descriptor, file->temporary);
        if (named >= 0) {
            *descriptor = named;
            return TN_OK;
        }
        if (errno != EEXIST)
            break;
    }
    *file->temporary = '\0';
    return cannot_write(file->path, errno);
}

static void remove_temporary(const atomic_file *file, int descriptor) {
    if (file->temporary && *file->temporary && path_leads_to(file->temporary, descriptor))
        unlink(file->temporary);
}

static tn_status open_temporary(atomic_file *file, int *descriptor) {
    TRY(path_follow_links(&file->target, &file->names, file->path));
    char stem[32]; /* The target's own name may be too long to add to. */
    snprintf(stem, sizeof stem, ".thinnet-%08" PRIx32, digest_text(0, path_name(file->target)));
    file->stem = path_beside(&file->names, file->target, stem);
    file->temporary = region_alloc(&file->names, PATH_MAX, 1);
    const char *folder = path_beside(&file->names, file->target, ".");
    if (!file->stem || !file->temporary || !folder)
        return TN_ERROR_MEMORY;
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0)
        *descriptor = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
#endif
    if (*descriptor < 0)
        return take_temporary_name(file, descriptor);
    flock(*descriptor, LOCK_EX);
    return TN_OK;
}

/* `*mode` is that of the file already there, or 0. */
static tn_status check_destination(const char *path, mode_t *mode) {
    struct stat existing;
    *mode = 0;
    if (!*path)
        return FAIL(TN_ERROR_IO, "cannot write a file with an empty name");
    if (stat(path, &existing) != 0)
        return errno == ENOENT && *path_name(path) ? TN_OK : cannot_write(path, errno);
    *mode = existing.st_mode;
    if (S_ISDIR(*mode))
        return cannot_write(path, EISDIR);
    return access(path, W_OK) == 0 ? TN_OK : cannot_write(path, errno);
}

static bool is_special(mode_t mode) {
    return mode && !S_ISREG(mode);
}

tn_status atomic_file_open(atomic_file *file, const char *path) {
    *file = (atomic_file){.path = path};
    mode_t mode;
    TRY(check_destination(path, &mode));
    int descriptor = -1;
    if (is_special(mode))
        descriptor = open(path, O_WRONLY | O_CLOEXEC);
    else
        TRY(open_temporary(file, &descriptor));
    if (descriptor < 0)
        return cannot_write(path, errno);
    if (S_ISREG(mode))
        fchmod(descriptor, mode & 0777); /* Some file systems have no modes to keep. */
    file->stream = fdopen(descriptor, "wb");
    if (file->stream)
        return TN_OK;
    tn_status status = cannot_write(path, errno);
    remove_temporary(file, descriptor);
    close(descriptor);
    return status;
}

void atomic_file_write(atomic_file *file, const void *data, size_t bytes) {
    if (bytes && !file->write_error && fwrite(data, 1, bytes, file->stream) != bytes)
        file->write_error = errno ? errno : EIO;
    file->bytes += bytes;
}

tn_status atomic_file_sync(atomic_file *file) {
    if (!file->write_error &&
        (fflush(file->stream) != 0 || (file->target && fsync(fileno(file->stream)) != 0)))
        file->write_error = errno;
    return file->write_error ? cannot_write(file->path, file->write_error) : TN_OK;
}

tn_status atomic_file_commit(atomic_file *file) {
    TRY(atomic_file_sync(file));
    if (!file->target)
        return TN_OK;
    int descriptor = fileno(file->stream);
    if (!*file->temporary)
        TRY(take_temporary_name(file, &descriptor));
    if (!path_leads_to(file->temporary, descriptor)) /* Some file systems lock only locally. */
        return FAIL(TN_ERROR_IO, "cannot write %s: another process removed %s", file->path,
                    file->temporary);
    if (rename(file->temporary, file->target) != 0)
        return cannot_write(file->path, errno);
    *file->temporary = '\0';
    return TN_OK;
}

void atomic_file_close(atomic_file *file) {
    if (file->stream) {
        remove_temporary(file, fileno(file->stream));
        fclose(file->stream);
    }
    region_release(&file->names);
    *file = (atomic_file){0};
}

tn_status tn_check_writable(const char *path) {
    REQUIRE_ARGUMENT(path);
    mode_t mode;
    TRY(check_destination(path, &mode));
    if (is_special(mode)) /* Opening a pipe would wait for its reader, and closing it end them. */
        return TN_OK;
    atomic_file file;
    tn_status status = atomic_file_open(&file, path);
    if (status == TN_OK) { /* A full disk still takes an empty file. */
        atomic_file_write(&file, "", 1);
        status = atomic_file_sync(&file);
    }
    atomic_file_close(&file);
    return status;
}

tn_status atomic_file_put(const char *path, const void *data, size_t bytes) {
    atomic_file file;
    tn_status status = atomic_file_open(&file, path);
    if (status == TN_OK) {
        atomic_file_write(&file, data, bytes);
        status = atomic_file_commit(&file);
    }
    atomic_file_close(&file);
    return status;
}
