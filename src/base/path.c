#include "base/path.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40
};

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_beside(region *memory, const char *path, const char *name) {
    return region_format(memory, "%.*s%s", (int)(path_name(path) - path), path, name);
}

tn_status path_follow_links(const char **target, region *memory, const char *path) {
    *target = path;
    for (int links = 0; links < MOST_LINKS; links++) {
        char next[PATH_MAX];
        ssize_t length = readlink(*target, next, sizeof next - 1);
        if (length < 0)
            return TN_OK;
        next[length] = '\0';
        *target = path_beside(memory, next[0] == '/' ? "" : *target, next);
        if (!*target)
            return TN_ERROR_MEMORY;
    }
    return FAIL(TN_ERROR_IO, "%s: its symbolic links form a loop", path);
}

bool path_leads_to(const char *path, int descriptor) {
    struct stat named, held;
    return stat(path, &named) == 0 && fstat(descriptor, &held) == 0 &&
           named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

static tn_status make_folder(const char *path) {
    struct stat existing;
    if (mkdir(path, 0777) == 0)
        return TN_OK;
    int error = errno;
    if (stat(path, &existing) == 0 && S_ISDIR(existing.st_mode))
        return TN_OK;
    return FAIL(TN_ERROR_IO, "cannot make the folder %s: %s", path,
                error == EEXIST ? "a file has that name" : strerror(error));
}

tn_status path_make_folders(const char *path) {
    char above[PATH_MAX];
    for (size_t length = 1; *path && path[length] && length < sizeof above; length++)
        if (path[length] == '/') {
            memcpy(above, path, length);
            above[length] = '\0';
            TRY(make_folder(above));
        }
    return *path ? make_folder(path) : FAIL(TN_ERROR_IO, "cannot make a folder with an empty name");
}
