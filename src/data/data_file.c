#include "data/data_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/digest.h"
#include "base/memory.h"

struct data_file {
    data_file *next;
    const char *path;
    int descriptor; /* Negative once it is closed. */
    bool stays_open;
    off_t size;
    struct timespec modified;
    byte_buffer piped;
    atomic_bool is_watched; /* For changes, until one has been reported. */
};

static const char CHANGED[] = "the file changed while it was being read; start again, and give "
                              "new data another name while a run lasts";

static tn_status unreadable(void) {
    return FAIL(TN_ERROR_IO, "cannot read the file: %s", strerror(errno));
}

tn_status file_open(storage *store, const char *path, file_part *whole) {
    data_file *file = region_alloc(&store->small, 1, sizeof *file);
    if (!file)
        return TN_ERROR_MEMORY;
    *file = (data_file){store->files, path, open(path, O_RDONLY | O_CLOEXEC)};
    store->files = file;
    struct stat info;
    if (file->descriptor < 0 || fstat(file->descriptor, &info) != 0)
        return FAIL(TN_ERROR_IO, "%s: cannot read the file: %s", path, strerror(errno));
    if (S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode))
        return FAIL(TN_ERROR_IO, "%s is a device, not a file", path);
    file->size = info.st_size;
    file->modified = info.st_mtim;
    *whole = (file_part){file, .size = (size_t)info.st_size};
    file->is_watched = S_ISREG(info.st_mode) && info.st_size > 0;
    if (file->is_watched)
        return TN_OK;
    tn_status status = buffer_read_rest(&file->piped, file->descriptor, path, SIZE_MAX);
    *whole = part_of_span((byte_span){file->piped.data, file->piped.size});
    file_finish(file);
    return status;
}

void file_finish(data_file *file) {
    if (!file || file->stays_open || file->descriptor < 0)
        return;
    close(file->descriptor);
    file->descriptor = -1;
}

void file_keep_open(data_file *file) {
    file->stays_open = true;
}

void files_release(storage *store) {
    for (data_file *file = store->files; file; file = file->next) {
        file->stays_open = false;
        file_finish(file);
        mem_free(file->piped.data);
    }
    store->files = NULL;
}

file_part part_within(file_part part, size_t offset, size_t size) {
    offset = MIN(offset, part.size);
    return (file_part){part.file, part.offset + offset, MIN(size, part.size - offset), part.memory};
}

tn_status part_read(file_part part, void *to) {
    const data_file *file = part.file;
    if (!file) {
        memcpy(to, part.memory + part.offset, part.size);
        return TN_OK;
    }
    for (size_t done = 0; done < part.size;) {
        ssize_t got = pread(file->descriptor, (uint8_t *)to + done, part.size - done,
                            (off_t)(part.offset + done));
        if (got == 0)
            return FAIL(TN_ERROR_IO, "%s", CHANGED);
        if (got < 0 && errno != EINTR)
            return unreadable();
        done += (size_t)MAX(got, 0);
    }
    return TN_OK;
}

uint32_t part_digest(uint32_t digest, file_part part) {
    uint8_t bytes[1 << 15];
    for (size_t at = 0; at < part.size; at += sizeof bytes) {
        file_part piece = part_within(part, at, sizeof bytes);
        if (part_read(piece, bytes) == TN_OK)
            digest = digest_bytes(digest, bytes, piece.size);
    }
    return digest;
}

static bool differs(const data_file *file, const struct stat *now) {
    return now->st_size != file->size || now->st_mtim.tv_sec != file->modified.tv_sec ||
           now->st_mtim.tv_nsec != file->modified.tv_nsec;
}

static tn_status check_unchanged(const data_file *file) {
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return unreadable();
    return differs(file, &now) ? FAIL(TN_ERROR_IO, "%s", CHANGED) : TN_OK;
}

tn_status part_load(storage *store, file_part part, byte_span *contents) {
    if (!part.file) {
        *contents = (byte_span){part.memory + part.offset, part.size};
        return TN_OK;
    }
    uint8_t *data = storage_alloc(store, part.size, 1);
    if (!data)
        return TN_ERROR_MEMORY;
    *contents = (byte_span){data, part.size};
    TRY(part_read(part, data));
    return check_unchanged(part.file);
}

tn_status files_check_open(const storage *store) {
    for (const data_file *file = store->files; file; file = file->next) {
        tn_status status = file->stays_open ? check_unchanged(file) : TN_OK;
        if (status != TN_OK)
            return FAIL_WITHIN(status, "%s", file->path);
    }
    return TN_OK;
}

void files_warn_of_changes(const storage *store, const tn_context *context) {
    struct stat now;
    for (data_file *file = store->files; file; file = file->next)
        if (!file->stays_open && file->is_watched && stat(file->path, &now) == 0 &&
            differs(file, &now) && atomic_exchange(&file->is_watched, false))
            context_log(context, TN_LOG_WARNING,
                        "%s has changed; this run goes on with what it held at the start",
                        file->path);
}
