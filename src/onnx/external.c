#include "onnx/external.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/path.h"
#include "onnx/source.h"

enum {
    /* Tensors may share their bytes, but a small file must not fill the memory that way. */
    MOST_REREADS = 64
};

typedef struct data_file {
    char *path;
    uint64_t bytes, bytes_read;
    struct data_file *previous;
} data_file;

static const char *entry(const Onnx__TensorProto *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (tensor->external_data[i]->key && strcmp(tensor->external_data[i]->key, key) == 0)
            return tensor->external_data[i]->value;
    return NULL;
}

/* Leaves `*number` alone if the key is absent. */
static tn_status number_entry(const Onnx__TensorProto *tensor, const char *key, uint64_t *number) {
    const char *text = entry(tensor, key);
    if (!text)
        return TN_OK;
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 18 || text[digits])
        return FAIL(TN_ERROR_FORMAT, "the %s \"%s\" is not a number of bytes", key, text);
    *number = strtoull(text, NULL, 10);
    return TN_OK;
}

static bool climbs(const char *location) {
    for (const char *part = location; *part;) {
        size_t length = strcspn(part, "/\\");
        if (length == 2 && part[0] == '.' && part[1] == '.')
            return true;
        part += length + (part[length] != '\0');
    }
    return false;
}

static bool is_within(const char *path, const char *folder) {
    char real[PATH_MAX];
    if (!realpath(folder, real))
        return false;
    size_t length = strlen(real);
    return strncmp(path, real, length) == 0 && (length == 1 || path[length] == '/');
}

/* Model caches keep links in one folder and contents in another, so the model's folder is both
 * that of the path as given and that of what it links to. */
static tn_status locate(char real[PATH_MAX], external_data *files, const char *location) {
    const char *models[2] = {files->model_path}, *folders[2];
    TRY(path_follow_links(&models[1], &files->memory, files->model_path));
    bool found = false;
    for (int i = 0; i < 2; i++) {
        const char *candidate = path_beside(&files->memory, models[i], location);
        folders[i] = path_beside(&files->memory, models[i], ".");
        if (!candidate || !folders[i])
            return TN_ERROR_MEMORY;
        found = found || realpath(candidate, real);
    }
    if (!found)
        return FAIL(TN_ERROR_IO, "%s; it belongs beside the model", strerror(errno));
    if (!is_within(real, folders[0]) && !is_within(real, folders[1]))
        return FAIL(TN_ERROR_FORMAT, "is a link that leads outside the model's folder");
    return TN_OK;
}

static tn_status find_file(data_file **out, external_data *files, const char *location) {
    *out = name_map_get(&files->by_location, location);
    if (*out)
        return TN_OK;
    char real[PATH_MAX];
    TRY(locate(real, files, location));
    *out = name_map_get(&files->by_location, real); /* Known under another spelling? */
    if (*out)
        return TN_OK;
    struct stat status;
    if (stat(real, &status) != 0 || !S_ISREG(status.st_mode))
        return FAIL(TN_ERROR_IO, "is not a regular file");
    data_file found = {region_copy_text(&files->memory, real), (uint64_t)status.st_size, 0,
                       files->last_file};
    *out = region_copy(&files->memory, &found, 1, sizeof found);
    if (!found.path || !*out)
        return TN_ERROR_MEMORY;
    files->file_bytes += found.bytes;
    files->last_file = *out;
    files->file_count++;
    TRY(name_map_put(&files->by_location, found.path, *out));
    return name_map_put(&files->by_location, location, *out);
}

static tn_status read_range(void **out, int descriptor, data_file *file, uint64_t offset,
                            size_t bytes) {
    byte_source from = {.descriptor = descriptor, .length = file->bytes};
    if (offset + bytes > file->bytes) {
        TRY(refuse_foreign_format(&from));
        return FAIL(TN_ERROR_FORMAT,
                    "is truncated: it has %" PRIu64 " bytes, and the tensor ends at byte %" PRIu64,
                    file->bytes, offset + bytes);
    }
    file->bytes_read += bytes;
    if (file->bytes_read / MOST_REREADS > file->bytes)
        return FAIL(TN_ERROR_UNSUPPORTED, "is used more than %d times over", MOST_REREADS);
    *out = mem_alloc_pages(bytes);
    return *out ? source_read(&from, *out, bytes, offset) : TN_ERROR_MEMORY;
}

static tn_status read_located(void **out, external_data *files, const Onnx__TensorProto *tensor,
                              const char *location, size_t bytes) {
    if (!files->model_path)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "cannot be found, as a model in memory has no folder. Load the model from its "
                    "path, or save it as one file");
    uint64_t offset = 0, length = bytes;
    TRY(number_entry(tensor, "offset", &offset));
    TRY(number_entry(tensor, "length", &length));
    if (length != bytes)
        return FAIL(TN_ERROR_FORMAT, "the length is %" PRIu64 " bytes, but the shape needs %zu",
                    length, bytes);
    if (location[0] == '/' || climbs(location))
        return FAIL(TN_ERROR_FORMAT, "must be inside the model's folder");
    data_file *file;
    TRY(find_file(&file, files, location));
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0)
        return FAIL(TN_ERROR_IO, "%s", strerror(errno));
    tn_status status = read_range(out, descriptor, file, offset, bytes);
    close(descriptor);
    return status;
}

tn_status external_read(void **out, external_data *files, const Onnx__TensorProto *tensor,
                        size_t bytes) {
    *out = NULL;
    const char *location = entry(tensor, "location");
    if (!location || !*location)
        return FAIL(TN_ERROR_FORMAT, "its external data has no location");
    tn_status status = read_located(out, files, tensor, location, bytes);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "external data \"%s\"", location);
}

tn_status external_list_paths(const external_data *files, graph *g) {
    g->external_paths = region_alloc(&g->memory, files->file_count, sizeof *g->external_paths);
    for (const data_file *file = files->last_file; file; file = file->previous) {
        const char *path = region_copy_text(&g->memory, file->path);
        if (!g->external_paths || !path)
            return TN_ERROR_MEMORY;
        g->external_paths[g->external_path_count++] = path;
    }
    return TN_OK;
}

void external_release(external_data *files) {
    name_map_release(&files->by_location);
    region_release(&files->memory);
}
