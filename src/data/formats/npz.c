/* Reads .npz: a zip archive of .npy files. */
#include <stdio.h>
#include <unistd.h>
#include <zip.h>

#include "base/checked.h"
#include "data/source.h"

enum {
    MOST_MEMBERS = 4096,
    LOCAL_HEADER_SIZE = 30,
    BEST_DEFLATE_RATIO = 1032
};

typedef struct archive {
    zip_t *zip;
    const char *path;
    file_part file;
    file_part unvisited;
} archive;

/* libzip does not tell where a member lies, but NumPy writes them one after the other. Where that
 * does not hold this gives nothing or a wrong place, which the checksum then rules out. */
static file_part step_over_member(archive *a, const zip_stat_t *member) {
    file_part rest = a->unvisited;
    a->unvisited.size = 0;
    uint8_t header[LOCAL_HEADER_SIZE];
    if (rest.size < sizeof header ||
        part_read(part_within(rest, 0, sizeof header), header) != TN_OK ||
        memcmp(header, "PK\3\4", 4) != 0)
        return a->unvisited;
    const uint8_t *lengths = header + LOCAL_HEADER_SIZE - 4; /* Of the name and the extras. */
    size_t start = LOCAL_HEADER_SIZE + lengths[0] + lengths[2] + 256 * (lengths[1] + lengths[3]);
    rest = part_within(rest, start, SIZE_MAX);
    a->unvisited = part_within(rest, member->comp_size, SIZE_MAX);
    return part_within(rest, 0, member->comp_size);
}

static bool lies_plain_at(file_part place, const zip_stat_t *member) {
    return member->comp_method == ZIP_CM_STORE && place.size == member->size &&
           part_digest(0, place) == member->crc;
}

static tn_status unpack(archive *a, storage *store, const zip_stat_t *member, file_part *contents) {
    /* Asking for one byte more makes libzip reach the checksum. */
    uint8_t *data = storage_alloc(store, member->size + 1, 1);
    if (!data)
        return TN_ERROR_MEMORY;
    zip_file_t *file = zip_fopen_index(a->zip, member->index, 0);
    if (!file)
        return FAIL(TN_ERROR_FORMAT, "cannot unpack it: %s", zip_strerror(a->zip));
    uint8_t beyond;
    tn_status status = TN_OK;
    if (zip_fread(file, data, member->size + 1) != (zip_int64_t)member->size ||
        zip_fread(file, &beyond, 1) != 0)
        status = FAIL(TN_ERROR_FORMAT, "it is damaged and cannot be unpacked");
    zip_fclose(file);
    *contents = part_of_span((byte_span){data, member->size});
    return status;
}

static tn_status read_member(archive *a, storage *store, const zip_stat_t *member, file_part place,
                             stored_array *array) {
    if (!lies_plain_at(place, member))
        TRY(unpack(a, store, member, &place));
    tn_status status = npy_read(store, place, array);
    if (status != TN_ERROR_UNSUPPORTED)
        return status;
    array->problem = region_copy_text(&store->small, tn_last_error());
    return array->problem ? TN_OK : TN_ERROR_MEMORY;
}

static name_parts parse_member_name(const char *name, zip_int64_t members) {
    /* What np.savez(path, x, y) calls them. */
    if (members == 2 && strcmp(name, "arr_0") == 0)
        return parse_array_name("x");
    if (members == 2 && strcmp(name, "arr_1") == 0)
        return parse_array_name("y");
    name_parts parts = parse_array_name(name);
    if (parts.split == UNSPLIT)
        snprintf(parts.stem, sizeof parts.stem, "%s", name);
    return parts;
}

static tn_status describe_member(const archive *a, zip_int64_t index, zip_stat_t *member) {
    if (zip_stat_index(a->zip, (zip_uint64_t)index, 0, member) != 0)
        return FAIL(TN_ERROR_FORMAT, "the archive is damaged: %s", zip_strerror(a->zip));
    return TN_OK;
}

static bool is_array(const zip_stat_t *member) {
    return has_extension(member->name, "npy") && strncmp(member->name, "__MACOSX/", 9) != 0;
}

/* Before anything is unpacked. Members that share their bytes would multiply a bomb. */
static tn_status check_sizes(const archive *a, zip_int64_t members) {
    uint64_t unclaimed = a->file.size;
    double unpacked = 0, memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    for (zip_int64_t i = 0; i < members; i++) {
        zip_stat_t member;
        TRY(describe_member(a, i, &member));
        if (!is_array(&member))
            continue;
        if (member.comp_size > unclaimed || member.size / BEST_DEFLATE_RATIO > member.comp_size)
            return FAIL(TN_ERROR_FORMAT, "the size of \"%.80s\" is more than the archive can hold",
                        member.name);
        unclaimed -= member.comp_size;
        unpacked += member.comp_method == ZIP_CM_STORE ? 0 : (double)member.size;
    }
    if (memory > 0 && unpacked > memory)
        return FAIL(TN_ERROR_MEMORY,
                    "the arrays unpack to %.1f GB, and this machine has %.1f GB of memory; save "
                    "them without compression",
                    unpacked / 1e9, memory / 1e9);
    return TN_OK;
}

static tn_status read_members(reading *r, archive *a) {
    zip_int64_t members = zip_get_num_entries(a->zip, 0);
    if (members > MOST_MEMBERS)
        return FAIL(TN_ERROR_UNSUPPORTED, "the archive has more than %d members", MOST_MEMBERS);
    TRY(check_sizes(a, members));
    bool any = false;
    for (zip_int64_t i = 0; i < members; i++) {
        zip_stat_t member;
        TRY(describe_member(a, i, &member));
        file_part place = step_over_member(a, &member);
        if (!is_array(&member))
            continue;
        char name[NAME_CAPACITY];
        snprintf(name, sizeof name, "%.*s", (int)strlen(member.name) - 4, member.name);
        name_parts parts = parse_member_name(name, members);
        stored_array *array = source_add(&r->found[parts.split], r->store, &parts, a->path, name);
        tn_status status =
            array ? read_member(a, r->store, &member, place, array) : TN_ERROR_MEMORY;
        if (status != TN_OK)
            return FAIL_WITHIN(status, "array \"%s\"", name);
        any = true;
    }
    if (!any)
        return FAIL(TN_ERROR_FORMAT, "this zip archive holds no NumPy arrays. Unpack photos first, "
                                     "and save a spreadsheet as CSV");
    return TN_OK;
}

tn_status npz_read(reading *r, const char *path, file_part file) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *bytes = file.file ? zip_source_file_create(path, 0, -1, &error)
                                    : zip_source_buffer_create(file.memory, file.size, 0, &error);
    archive a = {bytes ? zip_open_from_source(bytes, ZIP_RDONLY, &error) : NULL, path, file, file};
    tn_status status;
    if (a.zip) {
        status = read_members(r, &a);
        zip_discard(a.zip);
    } else {
        status = FAIL(TN_ERROR_FORMAT, "the .npz archive is damaged or cut short (%s)",
                      zip_error_strerror(&error));
        zip_source_free(bytes);
    }
    zip_error_fini(&error);
    return status;
}
