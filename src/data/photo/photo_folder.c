/* A folder of photos, or of a folder of photos for each class. Only names are read here. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/name_map.h"
#include "data/folder.h"
#include "data/photo/photo.h"
#include "data/source.h"
#include "data/text.h"
#include "graph/shape.h"

static const char OTHER_IMAGE_EXTENSIONS[] = "bmp gif webp tif tiff heic heif avif ppm pgm";

enum {
    MOST_VISITS = 64 /* To one folder. Links to links could else multiply a few without end. */
};

/* Files of one kind that are left out, for a warning. */
typedef struct omission {
    size_t count;
    const char *first;
} omission;

typedef struct photo_list {
    region *memory;
    const char **paths;
    size_t count, capacity;
    byte_buffer start;
    name_map folders; /* Of known_folder, by device and inode. */
    omission other_images, broken_links, classless;
} photo_list;

typedef struct known_folder {
    size_t visits;
    bool is_open; /* It is being listed, so a link to it leads in a circle. */
} known_folder;

static void omit(omission *kind, const folder_entry *entry) {
    if (!kind->count++)
        kind->first = entry->path;
}

static bool leads_nowhere(const folder_entry *entry) {
    return access(entry->path, F_OK) != 0;
}

static tn_status add_if_photo(photo_list *list, const folder_entry *entry) {
    if (!has_extension(entry->name, PHOTO_EXTENSIONS)) {
        tn_status status = buffer_read_file(&list->start, entry->path, 8);
        if (status == TN_ERROR_MEMORY)
            return status;
        if (status != TN_OK || !is_photo((byte_span){list->start.data, list->start.size})) {
            if (has_extension(entry->name, OTHER_IMAGE_EXTENSIONS))
                omit(&list->other_images, entry);
            else if (status != TN_OK && leads_nowhere(entry))
                omit(&list->broken_links, entry);
            return TN_OK;
        }
    }
    TRY(mem_reserve(&list->paths, &list->capacity, list->count + 1, sizeof *list->paths));
    list->paths[list->count++] = entry->path;
    return TN_OK;
}

static tn_status find_folder(photo_list *list, const char *path, known_folder **folder) {
    struct stat info = {0};
    (void)stat(path, &info); /* Listing it will say what is wrong. */
    const char *key =
        region_format(list->memory, "%jx:%jx", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    if (!key)
        return TN_ERROR_MEMORY;
    if ((*folder = name_map_get(&list->folders, key)))
        return TN_OK;
    *folder = region_alloc(list->memory, 1, sizeof **folder);
    return *folder ? name_map_put(&list->folders, key, *folder) : TN_ERROR_MEMORY;
}

static tn_status add_folder(photo_list *list, const char *path) {
    known_folder *folder;
    TRY(find_folder(list, path, &folder));
    if (folder->is_open)
        return TN_OK;
    if (++folder->visits > MOST_VISITS)
        return FAIL(TN_ERROR_UNSUPPORTED, "links lead to the folder %s in more than %d ways", path,
                    MOST_VISITS);
    folder_listing listing;
    TRY(folder_list(list->memory, path, &listing));
    folder->is_open = true;
    for (size_t i = 0; i < listing.count; i++) {
        const folder_entry *entry = &listing.entries[i];
        TRY(entry->is_folder ? add_folder(list, entry->path) : add_if_photo(list, entry));
    }
    folder->is_open = false;
    return TN_OK;
}

static tn_status add_labels(reading *r, source *s, const size_t *ends, size_t count) {
    int32_t *labels = storage_alloc(r->store, count, sizeof *labels);
    name_parts parts = parse_array_name("y");
    stored_array *array = source_add(s, r->store, &parts, s->path, NULL);
    if (!labels || !array)
        return TN_ERROR_MEMORY;
    for (size_t word = 0, i = 0; word < s->words.count; word++)
        while (i < ends[word])
            labels[i++] = (int32_t)word;
    array->tensor = (tn_tensor){TN_INT32, TN_DEVICE_CPU, SHAPE((int64_t)count), labels};
    return TN_OK;
}

static tn_status add_classes(reading *r, source *s, photo_list *list) {
    folder_listing listing;
    TRY(folder_list(list->memory, s->path, &listing));
    const char **names = region_alloc(list->memory, listing.count, sizeof *names);
    size_t *ends = region_alloc(list->memory, listing.count, sizeof *ends);
    if (!names || !ends)
        return TN_ERROR_MEMORY;
    known_folder *root;
    TRY(find_folder(list, s->path, &root));
    root->is_open = true;
    s->words.names = names;
    for (size_t i = 0; i < listing.count; i++) {
        const folder_entry *entry = &listing.entries[i];
        if (!entry->is_folder) {
            if (leads_nowhere(entry))
                omit(&list->broken_links, entry);
            else if (has_extension(entry->name, PHOTO_EXTENSIONS))
                omit(&list->classless, entry);
            continue;
        }
        TRY(add_folder(list, entry->path));
        byte_span name = {(const uint8_t *)entry->name, strlen(entry->name)};
        tn_status status = text_to_utf8(r->store, &name);
        if (status != TN_OK)
            return FAIL_WITHIN(status, "the name of %s", entry->path);
        names[s->words.count] = region_format(list->memory, "%.*s", (int)name.size, name.data);
        if (!names[s->words.count])
            return TN_ERROR_MEMORY;
        ends[s->words.count++] = list->count;
    }
    root->is_open = false;
    return add_labels(r, s, ends, list->count);
}

static void warn_of(const reading *r, const source *s, omission kind, const char *what) {
    if (kind.count)
        context_log(r->context, TN_LOG_WARNING, "%s: skipped %zu %s, such as %s", s->path,
                    kind.count, what, kind.first);
}

static tn_status read_photos(reading *r, source *s, photo_list *list) {
    if (!r->classless)
        TRY(add_classes(r, s, list));
    if (!list->count) { /* Then no folder in it is a class. */
        *s = (source){.path = s->path};
        list->other_images = list->broken_links = list->classless = (omission){0};
        TRY(add_folder(list, s->path));
    }
    warn_of(r, s, list->other_images, "images that are neither JPEG nor PNG");
    warn_of(r, s, list->broken_links, "links that lead nowhere");
    if (!list->count)
        return FAIL(TN_ERROR_FORMAT,
                    "%s holds no data set: expected IDX or .npy files, train and test folders or "
                    "files, or JPEG or PNG photos",
                    s->path);
    warn_of(r, s, list->classless, "photos that are in no class's folder");
    s->photos = region_copy(list->memory, list->paths, list->count, sizeof *list->paths);
    s->count = list->count;
    return s->photos ? TN_OK : TN_ERROR_MEMORY;
}

tn_status photo_folder_read(reading *r, const char *path) {
    r->found[UNSPLIT].path = path;
    photo_list list = {&r->store->small};
    tn_status status = read_photos(r, &r->found[UNSPLIT], &list);
    mem_free(list.paths);
    mem_free(list.start.data);
    name_map_release(&list.folders);
    return status;
}
