#include "data/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "data/names.h"

typedef struct entry_list {
    folder_entry *items;
    size_t count, capacity;
} entry_list;

bool is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static tn_status add_entry(entry_list *list, region *memory, const char *folder,
                           const struct dirent *found) {
    const char *name = found->d_name;
    if (name[0] == '.' || is_one_of(name, "__macosx thumbs.db desktop.ini @eadir"))
        return TN_OK;
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    const char *path = region_format(memory, "%s%s%s", folder, slash, name);
    if (!path)
        return TN_ERROR_MEMORY;
    struct stat info;
    if (found->d_type == DT_REG || stat(path, &info) != 0)
        info.st_mode = S_IFREG;
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return TN_OK;
    TRY(mem_reserve(&list->items, &list->capacity, list->count + 1, sizeof *list->items));
    list->items[list->count++] =
        (folder_entry){path, path + strlen(path) - strlen(name), S_ISDIR(info.st_mode)};
    return TN_OK;
}

static tn_status cannot_list(const char *path) {
    return FAIL(TN_ERROR_IO, "%s: cannot read the folder: %s", path, strerror(errno));
}

static tn_status read_entries(entry_list *list, region *memory, const char *path, DIR *folder) {
    for (;;) {
        errno = 0;
        const struct dirent *found = readdir(folder);
        if (!found)
            return errno ? cannot_list(path) : TN_OK;
        TRY(add_entry(list, memory, path, found));
    }
}

tn_status folder_list(region *memory, const char *path, folder_listing *listing) {
    *listing = (folder_listing){0};
    DIR *folder = opendir(path);
    if (!folder)
        return cannot_list(path);
    entry_list list = {0};
    tn_status status = read_entries(&list, memory, path, folder);
    closedir(folder);
    if (status == TN_OK && list.count) {
        qsort(list.items, list.count, sizeof *list.items, compare_names); /* By `path`. */
        listing->entries = region_copy(memory, list.items, list.count, sizeof *list.items);
        listing->count = list.count;
        status = listing->entries ? TN_OK : TN_ERROR_MEMORY;
    }
    mem_free(list.items);
    return status;
}
