/* No rename replaces two files at once, and PATH.data must not change while the model at PATH
 * refers to it. So an interim copy of the new model stands in meanwhile:
 *
 *     1. PATH.thinnet-N.data appears.
 *     2. PATH becomes the interim model, which refers to that.
 *     3. PATH.data becomes the new data.
 *     4. PATH becomes the new model, which refers to that.
 *     5. Every PATH.thinnet-N.data goes, also those of writers that were killed.
 *
 * The interim data is a copy, as the onnx package refuses a file that has two hard links. */
#include "onnx/replace.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_lock.h"
#include "base/path.h"

/* Without external data, `data` stays zeroed. */
typedef struct file_pair {
    atomic_file model, data;
} file_pair;

typedef struct replacement {
    const char *path;
    model_writer writer;
    void *payload;
    file_pair final, interim;
    region names;
} replacement;

typedef struct path_text {
    char text[PATH_MAX];
} path_text;

static path_text interim_path(const replacement *r, int number) {
    path_text path;
    snprintf(path.text, sizeof path.text, "%s.thinnet-%d.data", r->path, number);
    return path;
}

/* They are made from 0 upwards and removed downwards, so their numbers have no gaps. */
static int count_interims(const replacement *r) {
    int count = 0;
    while (access(interim_path(r, count).text, F_OK) == 0)
        count++;
    return count;
}

/* Gets both files onto the disk, so that a full one cannot come between their renames. */
static tn_status prepare(const replacement *r, file_pair *files, const char *data_path) {
    TRY(atomic_file_open(&files->model, r->path));
    if (data_path && !files->model.target)
        return FAIL(TN_ERROR_IO, "cannot write %s: a device or pipe takes no external data",
                    r->path);
    if (data_path)
        TRY(atomic_file_open(&files->data, data_path));
    TRY(r->writer(&files->model, data_path ? &files->data : NULL, r->payload));
    if (data_path)
        TRY(atomic_file_sync(&files->data));
    return atomic_file_sync(&files->model);
}

/* Keeps the steps in their order through a power cut. */
static tn_status commit_durably(atomic_file *file) {
    TRY(atomic_file_commit(file));
    if (!file->target)
        return TN_OK;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s.", (int)(path_name(file->target) - file->target),
             file->target);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return TN_OK;
}

static tn_status commit_interim(replacement *r, mode_t data_mode) {
    const char *data_path = region_copy_text(&r->names, interim_path(r, count_interims(r)).text);
    TRY(data_path ? prepare(r, &r->interim, data_path) : TN_ERROR_MEMORY);
    fchmod(fileno(r->interim.data.stream), data_mode & 0777);
    TRY(commit_durably(&r->interim.data));
    tn_status status = commit_durably(&r->interim.model);
    if (status != TN_OK)
        unlink(data_path);
    return status;
}

static tn_status commit(replacement *r) {
    atomic_file *data = &r->final.data;
    struct stat old_data;
    if (data->stream && stat(data->path, &old_data) == 0 && access(r->path, F_OK) == 0)
        TRY(commit_interim(r, old_data.st_mode));
    if (data->stream)
        TRY(commit_durably(data));
    TRY(commit_durably(&r->final.model));
    for (int number = count_interims(r); number-- > 0;)
        unlink(interim_path(r, number).text);
    return TN_OK;
}

static tn_status replace(replacement *r, bool external) {
    const char *data_path = region_format(&r->names, "%s.data", r->path);
    TRY(data_path ? prepare(r, &r->final, external ? data_path : NULL) : TN_ERROR_MEMORY);
    if (!r->final.model.target)
        return TN_OK;
    const char *lock_path = region_format(&r->names, "%s.lock", r->final.model.stem);
    if (!lock_path)
        return TN_ERROR_MEMORY;
    int lock = file_lock_acquire(lock_path);
    tn_status status = commit(r);
    file_lock_release(lock, lock_path);
    return status;
}

static void close_pair(file_pair *files) {
    atomic_file_close(&files->model);
    atomic_file_close(&files->data);
}

tn_status replace_model(const char *path, bool external, model_writer writer, void *payload) {
    replacement r = {path, writer, payload};
    tn_status status = replace(&r, external);
    close_pair(&r.final);
    close_pair(&r.interim);
    region_release(&r.names);
    return status;
}
