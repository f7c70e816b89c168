/* What every format is read into, and the readers. */
#ifndef DATA_SOURCE_H
#define DATA_SOURCE_H

#include "base/context.h"
#include "data/data_file.h"
#include "data/names.h"

/* Its first axis counts samples. The elements are in native byte order, but not aligned. */
typedef struct stored_array {
    struct stored_array *next;
    const char *name; /* Without the split. */
    const char *file;
    const char *origin; /* For messages: the file, and the array in it. */
    array_role role;
    bool bare; /* The name says only the role, as "labels" does and "input_ids" does not. */
    tn_tensor tensor;
    file_part unread;    /* The elements of a large array, whose tensor has no data. */
    const char *problem; /* Why it has no tensor. This only matters if the array is wanted. */
    /* The cells that it stands for. If the tensor has no data, they are gathered as float32. */
    const struct data_table *table;
    const size_t *columns;
    /* Where rows differ in length: the first element of each, and the end. The tensor then has the
     * elements but only the shape [samples], and the `problem` keeps others from reading it. */
    const size_t *starts;
    /* Where each sample is an array of its own: those. The tensor then has only their type and the
     * shape [samples]. */
    const struct stored_array *samples;
} stored_array;

/* Whether one of those is a file, which is read whenever it is needed. */
static inline bool sample_is_file(const stored_array *one) {
    return !one->tensor.data && !one->unread.file;
}

/* Samples that were stored together. */
typedef struct source {
    const char *path; /* NULL if the source is absent. */
    size_t count;
    stored_array *arrays;
    const char *const *photos; /* If set, the input of each sample is the file named here. */
    const char *masks;         /* A folder of them beside the photos, which is not read. */
    tn_classes words;          /* If there are any, the labels are indices into them. */
    struct data_table *table;  /* Its arrays are only made for a loader, with the next two. */
    const char *label_heading;
    uint32_t *gaps; /* By row: 0 if it is complete, and else 1 + a column that has no value. */
    const struct source *siblings; /* All that were opened together, this one too. */
    size_t sibling_count;
    const size_t *lines; /* Of each sample, from 1, for JSON Lines and text. */
} source;

/* As in tn_dataset_options. */
typedef struct text_options {
    const tn_model *model;
    const char *tokenizer;
    tn_tokenize_function tokenize;
    void *payload;
    size_t most_tokens;
} text_options;

typedef struct reading {
    const tn_context *context;
    storage *store;
    const char *label_column;
    tn_classes ignored;
    const char *paths[SPLIT_COUNT]; /* That the user gave for single splits. */
    bool unlabelled;                /* Files to predict on. */
    bool classless;                 /* The folders of photos are no classes. */
    source found[SPLIT_COUNT + 1];  /* By split, and then UNSPLIT. */
    text_options text;
} reading;

/* Reads a file or folder of any format. What is unsplit ends up as the training split. */
tn_status read_path(reading *r, const char *path);
/* Reads the samples that `path` has for `split`: that split, or else the only one. */
tn_status read_split(const reading *settings, const char *path, tn_split split, source *out);

/* Adds an array with the name and role in `parts`. `member` is its name inside the file, or NULL.
 * Returns NULL if memory runs out. */
stored_array *source_add(source *s, storage *store, const name_parts *parts, const char *file,
                         const char *member);
/* Counts the samples, once all arrays are there. */
tn_status source_finish(source *s);
/* The array that the names single out for a role, or NULL. */
const stored_array *source_find_role(const source *s, array_role role);
/* Fails unless the array can be read and has an entry for each sample. */
tn_status source_check_array(const source *s, const stored_array *array);
/* An element of an array that has data, which may not be aligned. */
double stored_element(const stored_array *array, size_t index);
/* Copies `count` elements from `first` on, which are whole samples. */
tn_status stored_read(const stored_array *array, size_t first, size_t count, void *to);
/* Goes on from `digest` with the bytes of one sample. */
uint32_t stored_digest(uint32_t digest, const stored_array *array, size_t sample);
/* The file, and the place of a sample in it. */
message_part sample_place(const source *s, const stored_array *array, size_t sample);

/* The formats. Except for folders, their messages leave naming the file to the caller. */
bool is_idx(byte_span start);
tn_status idx_read(storage *store, file_part part, stored_array *array);
bool is_npy(byte_span start);
tn_status npy_read(storage *store, file_part part, stored_array *array);
/* Only the type and the shape. */
tn_status npy_describe(file_part part, tn_tensor *tensor);
tn_status npz_read(reading *r, const char *path, file_part file);
/* With `of_texts`, cells may be prose. It then gives TN_END for a table that is too wide for that,
 * and for plain text. */
tn_status table_read(const reading *r, source *s, const char *path, byte_span text, bool of_texts);
tn_status photo_folder_read(reading *r, const char *path);

/* Gives an array whose type and shape are set its elements. If `may_stay`, a large one leaves
 * them in the file. */
tn_status stored_take(storage *store, file_part elements, bool may_stay, stored_array *array);
/* Gives it rows that may differ in length. If they do not, it is an array like any other. */
void stored_set_rows(stored_array *array, tn_dtype dtype, void *elements, const size_t *starts,
                     size_t rows);
/* Whether it has one row of elements for each sample, of any length. `array` may be NULL. */
static inline bool stored_has_rows(const stored_array *array) {
    return array && (array->starts || (!array->problem && array->tensor.shape.rank == 2));
}

static inline size_t stored_row_length(const stored_array *array, size_t row) {
    return array->starts ? array->starts[row + 1] - array->starts[row]
                         : (size_t)array->tensor.shape.dims[1];
}

/* Turns float64 into int64, in place, if that loses nothing. */
void make_integers_if_whole(tn_tensor *labels);
/* Replaces the elements by a copy with the bytes of each reversed. */
tn_status tensor_swap_bytes(storage *store, tn_tensor *tensor);
#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

#endif
