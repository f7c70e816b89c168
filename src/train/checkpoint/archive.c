#include "train/checkpoint/archive.h"

#include <inttypes.h>

#include "base/atomic_file.h"
#include "base/checked.h"
#include "base/digest.h"
#include "base/memory.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields are copied as they lie");

enum {
    FORMAT_VERSION = 1,
    WORD = 8,
    HEAD = 2 * WORD /* Of the file, and of each section. */
};
static const char MAGIC[WORD + 1] = "\x89TNCKPT\n";

/* It reads if it has `unread` data, writes if it has a file, and else only counts. */
struct archive {
    byte_span unread;
    bool damaged;
    atomic_file *file;
    uint32_t checksum;
    uint64_t bytes;
};

bool archive_require(archive *a, bool sound) {
    a->damaged |= a->unread.data && !sound;
    return !a->damaged;
}

static void put(archive *a, const void *data, size_t bytes) {
    a->bytes += bytes;
    if (!a->file)
        return;
    atomic_file_write(a->file, data, bytes);
    a->checksum = digest_bytes(a->checksum, data, bytes);
}

void *archive_array(archive *a, const void *items, size_t count, size_t size) {
    size_t bytes = 0;
    bool fits = checked_multiply(count, size, &bytes);
    if (!a->unread.data) {
        put(a, items, bytes);
        put(a, &(uint64_t){0}, round_up(bytes, WORD) - bytes);
        return (void *)items;
    }
    if (!archive_require(a, fits && bytes <= a->unread.size))
        return NULL;
    const uint8_t *found = a->unread.data;
    a->unread.data += round_up(bytes, WORD);
    a->unread.size -= round_up(bytes, WORD);
    return (void *)found;
}

int64_t archive_integer(archive *a, int64_t field, int64_t least, int64_t most) {
    const int64_t *found = archive_array(a, &field, 1, sizeof field);
    bool sound = archive_require(a, found && *found >= least && *found <= most);
    return found && sound ? *found : least;
}

double archive_real(archive *a, double field) {
    const double *found = archive_array(a, &field, 1, sizeof field);
    return found ? *found : 0;
}

static void put_head(archive *a, const char *tag, uint64_t number) {
    put(a, tag, WORD);
    put(a, &number, sizeof number);
}

tn_status archive_write(const char *path, const section *sections, const bool *present,
                        size_t count, void *payload) {
    atomic_file file;
    tn_status status = atomic_file_open(&file, path);
    if (status == TN_OK) {
        archive out = {.file = &file};
        put_head(&out, MAGIC, FORMAT_VERSION);
        for (size_t i = 0; i < count; i++) {
            if (!present[i])
                continue;
            archive counter = {0};
            sections[i].transfer(&counter, payload);
            put_head(&out, sections[i].tag, counter.bytes);
            sections[i].transfer(&out, payload);
        }
        put(&out, &(uint64_t){out.checksum}, WORD);
        status = atomic_file_commit(&file);
    }
    atomic_file_close(&file);
    return status;
}

bool archive_is_at(const char *path) {
    byte_buffer start = {0};
    bool found = buffer_read_file(&start, path, WORD) == TN_OK &&
                 span_starts_with((byte_span){start.data, start.size}, MAGIC, WORD);
    mem_free(start.data);
    return found;
}

static uint64_t word_at(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Takes the first section off `rest`. Its tag lies HEAD bytes before its content. */
static bool next_section(byte_span *rest, byte_span *content) {
    if (rest->size < HEAD)
        return false;
    *content = (byte_span){rest->data + HEAD, word_at(rest->data + WORD)};
    if (content->size > rest->size - HEAD || content->size % WORD)
        return false;
    *rest = (byte_span){content->data + content->size, rest->size - HEAD - content->size};
    return true;
}

static bool is_section(byte_span content, const section *wanted) {
    return memcmp(content.data - HEAD, wanted->tag, WORD) == 0;
}

static tn_status check_sections(byte_span rest, const char *path, const section *known,
                                size_t count) {
    for (byte_span content; next_section(&rest, &content);) {
        const char *tag = (const char *)content.data - HEAD;
        bool understood = *tag < 'A' || *tag > 'Z';
        for (size_t i = 0; i < count; i++)
            understood |= is_section(content, &known[i]);
        if (!understood)
            return FAIL(TN_ERROR_UNSUPPORTED,
                        "%s has a section \"%.8s\" that thinnet %s does not know: use a newer "
                        "thinnet",
                        path, tag, tn_version());
    }
    return rest.size ? FAIL(TN_ERROR_FORMAT, "%s is damaged: a section runs past its end", path)
                     : TN_OK;
}

tn_status archive_open(archive_file *file, const char *path, const section *known, size_t count) {
    *file = (archive_file){0};
    byte_span all;
    TRY(storage_load_file(&file->memory, path, &all));
    if (!span_starts_with(all, MAGIC, WORD))
        return FAIL(TN_ERROR_FORMAT, "%s is not a thinnet checkpoint, or its start is damaged",
                    path);
    if (all.size < HEAD + WORD)
        return FAIL(TN_ERROR_FORMAT, "%s is damaged: it was cut short", path);
    uint64_t version = word_at(all.data + WORD);
    if (version != FORMAT_VERSION)
        return FAIL(version ? TN_ERROR_UNSUPPORTED : TN_ERROR_FORMAT,
                    "%s has format version %" PRIu64
                    ", and thinnet %s reads %d: it is from a newer thinnet, or damaged",
                    path, version, tn_version(), FORMAT_VERSION);
    size_t covered = all.size - WORD;
    if (word_at(all.data + covered) != digest_bytes(0, all.data, covered))
        return FAIL(TN_ERROR_FORMAT,
                    "%s is damaged: its checksum is wrong, so it was cut short or changed", path);
    file->sections = (byte_span){all.data + HEAD, covered - HEAD};
    return check_sections(file->sections, path, known, count);
}

static byte_span find_section(const archive_file *file, const section *wanted) {
    for (byte_span rest = file->sections, content; next_section(&rest, &content);)
        if (is_section(content, wanted))
            return content;
    return (byte_span){0};
}

bool archive_has(const archive_file *file, const section *wanted) {
    return find_section(file, wanted).data != NULL;
}

tn_status archive_read(const archive_file *file, const section *wanted, void *payload) {
    archive in = {.unread = find_section(file, wanted)};
    if (!in.unread.data)
        return FAIL(TN_ERROR_FORMAT, "it has no section \"%s\"", wanted->tag);
    wanted->transfer(&in, payload);
    if (in.damaged)
        return FAIL(TN_ERROR_FORMAT, "its section \"%s\" is not sound", wanted->tag);
    return TN_OK;
}
