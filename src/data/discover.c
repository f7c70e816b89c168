/* Works out what a path holds, and hands it to the readers. */
#include "base/checked.h"
#include "base/memory.h"
#include "base/path.h"
#include "data/columns/table.h"
#include "data/folder.h"
#include "data/photo/photo.h"
#include "data/sample_arrays.h"
#include "data/text.h"
#include "data/tokens/texts.h"

enum {
    SNIFFED_BYTES = 4096
};

typedef enum file_format {
    FORMAT_TEXT, /* All that has no signature. */
    FORMAT_IDX,
    FORMAT_NPY,
    FORMAT_NPZ,
    FORMAT_PHOTO
} file_format;

/* The folders of detection and segmentation sets. */
static const char IMAGE_FOLDERS[] = "images image imgs img jpegimages";
static const char LABEL_FOLDERS[] = "labels label masks mask";
static const char MASK_FOLDERS[] = "masks mask";
static const char ANNOTATION_FOLDERS[] = "annotations segmentationclass segmentationobject";

static tn_status read_any(reading *r, const char *path, bool may_have_splits);

static file_format format_of(byte_span start) {
    if (is_gzip(start)) {
        storage scratch = {0};
        byte_span inside;
        bool idx = storage_gunzip(&scratch, start, 4, &inside) == TN_OK && is_idx(inside);
        storage_release(&scratch);
        return idx ? FORMAT_IDX : FORMAT_TEXT;
    }
    if (span_starts_with(start, "PK\3\4", 4) || span_starts_with(start, "PK\5\6", 4))
        return FORMAT_NPZ;
    if (is_photo(start))
        return FORMAT_PHOTO;
    return is_npy(start) ? FORMAT_NPY : is_idx(start) ? FORMAT_IDX : FORMAT_TEXT;
}

/* A damaged file must not pass for text, so the name has a say too. */
static file_format format_of_file(const char *path, byte_span start) {
    file_format format = format_of(start);
    if (format != FORMAT_TEXT)
        return format;
    if (has_extension(path, "npy"))
        return FORMAT_NPY;
    if (has_extension(path, "npz"))
        return FORMAT_NPZ;
    if (has_extension(path, PHOTO_EXTENSIONS))
        return FORMAT_PHOTO;
    return strstr(path_name(path), "-ubyte") ? FORMAT_IDX : FORMAT_TEXT;
}

static tn_status sniff_file(const char *path, file_format *format) {
    byte_buffer start = {0};
    tn_status status = buffer_read_file(&start, path, SNIFFED_BYTES);
    *format = format_of_file(path, (byte_span){start.data, status == TN_OK ? start.size : 0});
    mem_free(start.data);
    return status == TN_ERROR_MEMORY ? status : TN_OK; /* Reading it in earnest will tell. */
}

static tn_status add_array(reading *r, const char *path, file_part file, file_format format,
                           const name_parts *parts) {
    stored_array *array = source_add(&r->found[parts->split], r->store, parts, path, NULL);
    if (!array)
        return TN_ERROR_MEMORY;
    return (format == FORMAT_NPY ? npy_read : idx_read)(r->store, file, array);
}

static tn_status finish_file(const char *path, file_part file, tn_status status) {
    file_finish(file.file);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", path);
}

static tn_status add_array_file(reading *r, const char *path, file_format format,
                                const name_parts *parts) {
    /* Downloaders leave the gzipped file beside the unpacked one, which sorts first. */
    for (const stored_array *known = r->found[parts->split].arrays; known; known = known->next)
        if (strcmp(known->name, parts->stem) == 0)
            return TN_OK;
    file_part file;
    TRY(file_open(r->store, path, &file));
    return finish_file(path, file, add_array(r, path, file, format, parts));
}

/* For "x_train.npy" that is "y_train.npy", and for IDX images their labels file. */
static tn_status add_labels_beside(reading *r, const char *path, file_format format) {
    name_parts own = parse_file_name(path);
    if (r->unlabelled || own.role == ROLE_LABEL)
        return TN_OK;
    const char *folder = path_beside(&r->store->small, path, path_name(path) == path ? "." : "");
    if (!folder)
        return TN_ERROR_MEMORY;
    folder_listing listing;
    TRY(folder_list(&r->store->small, folder, &listing));
    for (size_t i = 0; i < listing.count; i++) {
        const folder_entry *entry = &listing.entries[i];
        name_parts parts = parse_file_name(entry->name);
        if (entry->is_folder || parts.role != ROLE_LABEL || parts.split != own.split ||
            strcmp(parts.rest, own.rest) != 0)
            continue;
        file_format found;
        TRY(sniff_file(entry->path, &found));
        if (found == format) {
            parts = parse_array_name("y");
            return add_array_file(r, entry->path, format, &parts);
        }
    }
    return TN_OK;
}

static tn_status add_photo(reading *r, const char *path) {
    const char **photos = region_copy(&r->store->small, &path, 1, sizeof path);
    r->found[UNSPLIT] = (source){.path = path, .count = 1, .photos = photos};
    return photos ? TN_OK : TN_ERROR_MEMORY;
}

/* Beyond those of numbers such as 1e3. */
static bool has_letters(byte_span text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] >= 'A' && text.data[i] != 'e' && text.data[i] != '|')
            return true;
    return false;
}

/* A model that takes tokens may also be given a table of their ids. */
static tn_status read_text(const reading *r, source *s, const char *path, byte_span text) {
    if (is_json_lines(path, text))
        return json_lines_read(r, s, path, text);
    if (!reads_text(r))
        return table_read(r, s, path, text, false);
    tn_status status = table_read(r, s, path, text, true);
    if (status == TN_OK && table_holds_text(r, s))
        return sequences_from_table(r, s, false);
    TRY(status == TN_END ? TN_OK : status);
    *s = (source){0};
    return status == TN_END && has_letters(text) && !has_format(path, "csv tsv")
               ? plain_text_read(r, s, path, text)
               : table_read(r, s, path, text, false);
}

static tn_status text_file_read(reading *r, const char *path, file_part file) {
    storage scratch = {0};
    byte_span text;
    tn_status status = text_load(&scratch, file, &text);
    if (status == TN_OK)
        status = read_text(r, &r->found[UNSPLIT], path, text);
    storage_release(&scratch);
    return status;
}

static tn_status read_contents(reading *r, const char *path, file_part file, file_format *format) {
    uint8_t bytes[SNIFFED_BYTES];
    byte_span start = {bytes, MIN(file.size, sizeof bytes)};
    TRY(part_read(part_within(file, 0, start.size), bytes));
    if (!file.size)
        return FAIL(TN_ERROR_FORMAT, "the file is empty");
    if (span_starts_with(start, "version https://git-lfs", 23))
        return FAIL(TN_ERROR_FORMAT, "it is a Git LFS pointer; fetch the data with `git lfs pull`");
    *format = format_of_file(path, start);
    name_parts parts = parse_array_name("x");
    return *format == FORMAT_NPZ     ? npz_read(r, path, file)
           : *format == FORMAT_PHOTO ? add_photo(r, path)
           : *format == FORMAT_TEXT  ? text_file_read(r, path, file)
                                     : add_array(r, path, file, *format, &parts);
}

static tn_status read_file(reading *r, const char *path) {
    /* One to predict on that cannot be read is skipped later, like any other. */
    if (r->unlabelled && has_extension(path, PHOTO_EXTENSIONS))
        return add_photo(r, path);
    file_part file;
    file_format format = FORMAT_TEXT;
    TRY(file_open(r->store, path, &file));
    TRY(finish_file(path, file, read_contents(r, path, file, &format)));
    return format == FORMAT_IDX || format == FORMAT_NPY ? add_labels_beside(r, path, format)
                                                        : TN_OK;
}

static tn_status read_one_split(const reading *settings, const char *path, tn_split split,
                                bool may_have_splits, source *out) {
    reading r = *settings;
    memset(r.found, 0, sizeof r.found);
    TRY(read_any(&r, path, may_have_splits));
    int present = 0;
    for (int other = 0; other < SPLIT_COUNT; other++)
        if (r.found[other].path) {
            *out = r.found[other];
            present++;
        }
    if (r.found[split].path)
        *out = r.found[split];
    else if (present != 1)
        return FAIL(TN_ERROR_MISMATCH, "%s has several splits, but no %s split", path,
                    split_name(split));
    return TN_OK;
}

typedef struct folder_contents {
    size_t folders, photos, others;
} folder_contents;

static folder_contents contents_of(const folder_listing *listing) {
    folder_contents contents = {0};
    for (size_t i = 0; i < listing->count; i++) {
        const folder_entry *entry = &listing->entries[i];
        if (entry->is_folder)
            contents.folders++;
        else if (has_extension(entry->name, PHOTO_EXTENSIONS))
            contents.photos++;
        else
            contents.others++;
    }
    return contents;
}

static tn_status look_into(const char *folder, folder_contents *contents) {
    region memory = {0};
    folder_listing listing;
    tn_status status = folder_list(&memory, folder, &listing);
    *contents = status == TN_OK ? contents_of(&listing) : (folder_contents){0};
    region_release(&memory);
    return status == TN_ERROR_MEMORY ? status : TN_OK; /* Reading it in earnest will tell. */
}

static bool is_called(const folder_entry *entry, const char *words) {
    return entry->is_folder && is_one_of(entry->name, words);
}

static bool is_named_as_split(const folder_entry *entry) {
    name_parts parts = parse_file_name(entry->name);
    return parts.split != UNSPLIT && !parts.rest[0];
}

static bool is_named_as_part(const folder_entry *entry) {
    return is_called(entry, IMAGE_FOLDERS) || is_called(entry, LABEL_FOLDERS) ||
           is_called(entry, ANNOTATION_FOLDERS);
}

/* Whether a folder with another kind of name holds photos, as a class does. */
static tn_status find_photos_beside(const folder_listing *listing,
                                    bool (*is_known)(const folder_entry *), bool *found) {
    folder_contents contents = {0};
    for (size_t i = 0; !contents.photos && i < listing->count; i++)
        if (listing->entries[i].is_folder && !is_known(&listing->entries[i]))
            TRY(look_into(listing->entries[i].path, &contents));
    *found = contents.photos > 0;
    return TN_OK;
}

/* Among classes, a folder called "train" that holds photos and no folders is of railway trains. */
static tn_status holds_split(const folder_entry *entry, bool flat_is_split, bool *verdict) {
    folder_contents contents;
    TRY(look_into(entry->path, &contents));
    *verdict = contents.folders ||
               (contents.photos ? flat_is_split && is_named_as_split(entry) : contents.others);
    return TN_OK;
}

/* Reads train/ and val/, or given their `formats`, files such as train.csv and test.npz. */
static tn_status read_named_splits(reading *r, const folder_listing *listing, const char *formats) {
    bool folders = !formats, has_class = false, has_split = false;
    for (size_t i = 0; i < listing->count; i++)
        has_split |= is_named_as_split(&listing->entries[i]);
    if (folders && has_split)
        TRY(find_photos_beside(listing, is_named_as_split, &has_class));
    bool flat_is_split = !has_class && !r->unlabelled;
    for (size_t i = 0; i < listing->count; i++) {
        const folder_entry *entry = &listing->entries[i];
        int split = parse_file_name(entry->name).split;
        bool is_split =
            formats && !entry->is_folder && split != UNSPLIT && has_extension(entry->name, formats);
        if (folders && entry->is_folder && split != UNSPLIT)
            TRY(holds_split(entry, flat_is_split, &is_split));
        if (!is_split)
            continue;
        if (r->found[split].path)
            return FAIL(TN_ERROR_FORMAT,
                        "both %s and %s look like the %s split; name the one to use",
                        r->found[split].path, entry->path, split_name(split));
        TRY(read_one_split(r, entry->path, split, false, &r->found[split]));
    }
    return TN_OK;
}

static tn_status read_array_files(reading *r, const folder_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) {
        const folder_entry *entry = &listing->entries[i];
        file_format format = FORMAT_PHOTO;
        if (!entry->is_folder && !has_extension(entry->name, PHOTO_EXTENSIONS))
            TRY(sniff_file(entry->path, &format));
        name_parts parts = parse_file_name(entry->name);
        if (format == FORMAT_IDX || format == FORMAT_NPY)
            TRY(add_array_file(r, entry->path, format, &parts));
    }
    return TN_OK;
}

static bool found_any(const reading *r) {
    for (int split = 0; split <= UNSPLIT; split++)
        if (r->found[split].path)
            return true;
    return false;
}

/* It may be a split under a name that is not known here. */
static void note_unused_folders(const reading *r, const folder_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) {
        const folder_entry *entry = &listing->entries[i];
        int split = parse_file_name(entry->name).split;
        if (entry->is_folder && (split == UNSPLIT || !r->found[split].path) &&
            !is_named_as_part(entry))
            context_log(r->context, TN_LOG_NOTE, "%s is not used: %s", entry->path,
                        split == UNSPLIT ? "its name is not that of a split"
                                         : "it has no folder for each class");
    }
}

/* Finds the one folder that has the data: images/ beside labels/ as YOLO has it, or what an archive
 * unpacked into. `inner` is NULL if there is none. */
static tn_status find_inner_folder(const folder_listing *listing, const char **inner,
                                   bool *classless) {
    const char *images = NULL, *last = NULL;
    bool has_labels = false, has_class = false;
    for (size_t i = 0; i < listing->count; i++) {
        const folder_entry *entry = &listing->entries[i];
        images = is_called(entry, IMAGE_FOLDERS) ? entry->path : images;
        last = entry->is_folder ? entry->path : last;
        has_labels |= is_called(entry, LABEL_FOLDERS);
    }
    if (images) {
        TRY(find_photos_beside(listing, is_named_as_part, &has_class));
        *inner = has_class ? NULL : images;
        *classless |= has_labels && !has_class;
        return TN_OK;
    }
    folder_contents outside = contents_of(listing), inside = {0};
    if (outside.folders == 1 && !outside.photos)
        TRY(look_into(last, &inside));
    *inner = !inside.photos && (inside.folders || inside.others) ? last : NULL;
    return TN_OK;
}

/* Labels and annotations are masks where they are pictures, and not YOLO's text or VOC's XML. */
static tn_status find_masks(const folder_listing *listing, source found[SPLIT_COUNT + 1]) {
    for (size_t i = 0; i < listing->count; i++) {
        const folder_entry *entry = &listing->entries[i];
        folder_contents contents = {0};
        if (is_called(entry, LABEL_FOLDERS) || is_called(entry, ANNOTATION_FOLDERS))
            TRY(look_into(entry->path, &contents));
        for (source *s = found; s <= found + UNSPLIT; s++)
            if (s->photos && !s->masks && (contents.photos || is_called(entry, MASK_FOLDERS)))
                s->masks = entry->path;
    }
    return TN_OK;
}

static tn_status read_folder(reading *r, const char *path, bool may_have_splits) {
    folder_listing listing;
    TRY(folder_list(&r->store->small, path, &listing));
    TRY(read_sample_files(r, path, &listing));
    if (!found_any(r))
        TRY(read_array_files(r, &listing));
    if (may_have_splits && !found_any(r)) {
        TRY(read_named_splits(r, &listing, NULL));
        if (found_any(r))
            note_unused_folders(r, &listing);
    }
    if (may_have_splits && !found_any(r))
        TRY(read_named_splits(r, &listing, "npz csv tsv"));
    if (may_have_splits && !found_any(r))
        TRY(read_named_splits(r, &listing, "jsonl ndjson"));
    if (may_have_splits && !found_any(r) && reads_text(r))
        TRY(read_named_splits(r, &listing, "txt json"));
    if (found_any(r))
        return TN_OK;
    const char *inner;
    reading within = *r;
    TRY(find_inner_folder(&listing, &inner, &within.classless));
    TRY(inner ? read_folder(&within, inner, may_have_splits) : photo_folder_read(&within, path));
    memcpy(r->found, within.found, sizeof r->found);
    return inner ? find_masks(&listing, r->found) : TN_OK;
}

/* Beside x_train alone, "labels" or "masks" belong to it if they are as long. */
static void join_arrays(source *train, stored_array *others) {
    if (!train->arrays || source_find_role(train, ROLE_LABEL))
        return;
    stored_array **end = &train->arrays;
    while (*end)
        end = &(*end)->next;
    for (stored_array *array = others; array; array = array->next)
        if (array->role != ROLE_INPUT &&
            array->tensor.shape.dims[0] == train->arrays->tensor.shape.dims[0]) {
            *end = array;
            end = &array->next;
        }
    *end = NULL;
}

/* Beside x_test and y_test, x and y are the training data, but a lone class_names is not. */
static void place_unsplit(reading *r) {
    source unsplit = r->found[UNSPLIT];
    r->found[UNSPLIT] = (source){0};
    bool has_samples =
        source_find_role(&unsplit, ROLE_INPUT) || source_find_role(&unsplit, ROLE_LABEL);
    if (!found_any(r) || (has_samples && !r->found[TN_SPLIT_TRAIN].path))
        r->found[TN_SPLIT_TRAIN] = unsplit;
    else
        join_arrays(&r->found[TN_SPLIT_TRAIN], unsplit.arrays);
}

static tn_status read_any(reading *r, const char *path, bool may_have_splits) {
    TRY(is_folder(path) ? read_folder(r, path, may_have_splits) : read_file(r, path));
    place_unsplit(r);
    for (int split = 0; split < SPLIT_COUNT; split++) {
        TRY(gather_numbered_arrays(r, &r->found[split]));
        TRY(source_finish(&r->found[split]));
    }
    return TN_OK;
}

/* Whether it has all the columns of `train` but one. */
static bool lacks_one_column(const data_table *t, const data_table *train) {
    size_t same = 0;
    for (size_t i = 0; i < train->width && same < t->width; i++)
        same += strcmp(train->columns[i].heading, t->columns[same].heading) == 0;
    return same == t->width && same + 1 == train->width;
}

/* Competitions keep the labels of their test split to themselves, so it can score nothing. */
static void drop_unlabelled_splits(reading *r) {
    const source *train = &r->found[TN_SPLIT_TRAIN];
    for (source *s = &r->found[TN_SPLIT_VALIDATION]; s < r->found + SPLIT_COUNT; s++)
        if (s->table && train->table ? lacks_one_column(s->table, train->table)
            : s->lines ? source_find_role(train, ROLE_LABEL) && !source_find_role(s, ROLE_LABEL)
                       : s->photos && !s->words.count && train->words.count) {
            context_log(r->context, TN_LOG_NOTE, "%s is not used: it has no labels", s->path);
            *s = (source){0};
        }
}

tn_status read_path(reading *r, const char *path) {
    path = region_copy_text(&r->store->small, path);
    TRY(path ? read_any(r, path, true) : TN_ERROR_MEMORY);
    drop_unlabelled_splits(r);
    return TN_OK;
}

tn_status read_split(const reading *settings, const char *path, tn_split split, source *out) {
    path = region_copy_text(&settings->store->small, path);
    return path ? read_one_split(settings, path, split, true, out) : TN_ERROR_MEMORY;
}
