/* Data sets, and the loaders that turn them into batches for a model. */
#ifndef THINNET_DATA_H
#define THINNET_DATA_H

#include <thinnet/preprocess.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_dataset tn_dataset;
typedef struct tn_loader tn_loader;

/* A set that comes unsplit is all training data. */
typedef enum tn_split {
    TN_SPLIT_TRAIN = 0,
    TN_SPLIT_VALIDATION = 1,
    TN_SPLIT_TEST = 2
} tn_split;

/* It gains no fields. */
typedef struct tn_tokens {
    size_t count;
    const int32_t *ids, *types;
} tn_tokens;

/* Fills `results` for `count` texts in UTF-8, by the tokenizer.json at `path`: with its special
 * tokens, without padding, and truncated to `most_tokens` unless that is 0. `pairs` has the second
 * text of each, or NULL in its place. The ids must last until the next call, or until the data set
 * is open. */
typedef tn_status (*tn_tokenize_function)(const char *path, const char *const *texts,
                                          const char *const *pairs, size_t count,
                                          size_t most_tokens, tn_tokens *results, void *payload);

typedef struct tn_dataset_options {
    size_t size;
    /* A path for one split, which takes the place of that split of the main path. */
    const char *train_path, *validation_path, *test_path;
    /* A table's label column, by name or by number from 0. NULL: the one that the model stores,
     * else the one that the headings, the cells and the model's input single out. */
    const char *label_column;
    /* Columns that are neither inputs nor the label, named in the same way; or arrays, by their
     * names without the split. */
    const char *const *ignored_columns;
    size_t ignored_column_count;
    /* For text, which is tokenized as the set is opened. Words are taken for text if `model` takes
     * tokens, or if there is a `tokenizer`. The model is not used after that. */
    const tn_model *model;
    const char *tokenizer; /* NULL: the tokenizer.json beside the model, or in the folder above. */
    tn_tokenize_function tokenize;
    void *tokenize_payload;
    /* What text is cut to, if the model takes as many. 0 is 512, or 256 for a language model. */
    size_t most_tokens;
} tn_dataset_options;

TN_API void tn_dataset_options_init(tn_dataset_options *options, size_t size);
/* Opens IDX, .npy, .npz, CSV, JSON Lines, text or photos, with or without labels. `path` may be
 * NULL if `options` has one. */
TN_API tn_status tn_dataset_open(tn_dataset **out, tn_context *context, const char *path,
                                 const tn_dataset_options *options);
/* The samples of .npy, .npz and image files, in order and without labels, as the test split. The
 * columns that `options` names are left out; its paths are not used. */
TN_API tn_status tn_dataset_open_unlabelled(tn_dataset **out, tn_context *context,
                                            const char *const *paths, size_t count,
                                            const tn_dataset_options *options);
/* A set over the caller's arrays, whose first axis counts samples: one for each model input, by
 * its name or as "x", and labels as TN_TARGET or "y". Any split may be NULL. The elements are not
 * copied, and must outlive the set. `train` may hold all splits, under names like "x_test". Arrays
 * named "arr_0", "arr_1" and so on are one sample each, and may differ in shape. */
TN_API tn_status tn_dataset_new(tn_dataset **out, tn_context *context, const tn_batch *train,
                                const tn_batch *validation, const tn_batch *test);

/* It gains no fields. */
typedef struct tn_column {
    const char *heading; /* May be NULL. */
    const double *cells; /* NaN where there is no value. */
    /* For a column of text, whose cells are indices into these. */
    const char *const *words;
    size_t word_count;
} tn_column;

typedef struct tn_table {
    size_t size;
    const tn_column *columns;
    size_t column_count, row_count;
    /* Labels that are not among the columns, as tn_dataset_new() takes them; or NULL. */
    const tn_batch *targets;
} tn_table;

TN_API void tn_table_init(tn_table *table, size_t size);
/* A set of tables, whose columns are chosen as a CSV's are. Any split may be NULL. The columns are
 * copied, and the targets are not. The paths in `options` are not used. */
TN_API tn_status tn_dataset_new_tables(tn_dataset **out, tn_context *context, const tn_table *train,
                                       const tn_table *validation, const tn_table *test,
                                       const tn_dataset_options *options);

/* Free its loaders first. */
TN_API void tn_dataset_free(tn_dataset *dataset);

/* Moves a random `share` of the training samples, at least one, into a validation split. Does
 * nothing if there is one. Loaders that exist already are not affected. */
TN_API tn_status tn_dataset_cut_validation(tn_dataset *dataset, double share, uint64_t seed);

/* 0 if there is no such split. Broken photos and incomplete rows count too. */
TN_API size_t tn_dataset_sample_count(const tn_dataset *dataset, tn_split split);
/* The split to report on: test, else validation, else train. */
TN_API tn_split tn_dataset_eval_split(const tn_dataset *dataset);
/* The sorted folder names or label words of all splits. The count is 0 if labels are numbers.
 * Words that differ only in case or in their Unicode form count once. */
TN_API const tn_classes *tn_dataset_classes(const tn_dataset *dataset);

typedef struct tn_loader_options {
    size_t size;
    tn_split split;
    size_t batch; /* Default 32. For each rank, where there are several. */
    bool shuffle;
    bool drop_last; /* Leave out a last, smaller batch, unless it is the only one. */
    bool flip;      /* Mirror half of the images, left to right. */
    /* Photos: a random part, resized. Arrays of images: a shift by up to an eighth of a side. */
    bool random_crop;
    uint64_t seed;
    /* One sample's shape, without the batch axis, for an input that leaves sizes open. */
    const tn_shape *input_shape;
    bool without_labels;  /* Give only the inputs. The labels then need not fit the model. */
    bool float64_targets; /* Give targets that are not class indices as float64, not float32. */
    /* Sequences of tokens come in batches of about one length, which may have fewer than `batch`
     * samples; `drop_last` does not apply to them. This keeps each batch to exactly one length. */
    bool unpadded;
    /* Takes arrays with an attention mask for such sequences, without the padding at their ends. */
    bool trims_padding;
} tn_loader_options;

TN_API void tn_loader_options_init(tn_loader_options *options, size_t size);
/* Fails if the data does not fit the model. The loader applies the model's preprocessing and
 * class names, and does not use the model after this call. */
TN_API tn_status tn_loader_new(tn_loader **out, const tn_dataset *dataset, const tn_model *model,
                               const tn_loader_options *options);

/* Batches from the caller's own code, which go to the model as they are. Where there are several
 * ranks, each gives its own part of the data, and all the same number of batches. */
typedef struct tn_custom_loader {
    size_t size;
    size_t batch_count; /* In each epoch. */
    size_t batch;       /* The samples in a full one. */
    /* Gives a batch that lasts until the next call. They are asked for in order, but for seeks. */
    tn_status (*get)(uint64_t epoch, size_t index, const tn_batch **batch, void *payload);
    void *payload;
    bool is_stream; /* It can give its last batch again, but no earlier one. */
} tn_custom_loader;

TN_API void tn_custom_loader_init(tn_custom_loader *table, size_t size);
TN_API tn_status tn_loader_new_custom(tn_loader **out, tn_context *context,
                                      const tn_custom_loader *table);
TN_API void tn_loader_free(tn_loader *loader);

/* Gives the next batch, which lasts until the next call, or TN_END once after each epoch.
 *
 * A batch has a tensor for each model input, in the input's name, type and layout. Labels, if the
 * data has any, are under TN_TARGET: class indices as int64 [N], anything else as float32 in its
 * stored shape. A mask or another picture of the input is flipped and shifted with it, and gets the
 * output's layout.
 * An array named after a model output appears under that name, in the same form.
 * A photo that cannot be read is left out with a warning, which makes its batch smaller. */
TN_API tn_status tn_loader_next(tn_loader *loader, const tn_batch **batch);
/* Where there are several ranks, that gives each its own part of a batch, and this the parts of all
 * in turn, for work that a rank does in full. */
TN_API tn_status tn_loader_next_whole(tn_loader *loader, const tn_batch **batch);

/* Whether its batches are sequences of tokens, whose length may change from one to the next. */
TN_API bool tn_loader_has_sequences(const tn_loader *loader);
/* Whether its batches may differ in shape beyond their first axis: those, or samples of unequal
 * size. Each batch of the second has one size, and may have fewer than `batch` samples. */
TN_API bool tn_loader_has_unequal_sizes(const tn_loader *loader);
/* The mean number of tokens in sequences, rounded up; 0 for other data. */
TN_API size_t tn_loader_mean_length(const tn_loader *loader);
/* For a batch of your own that has a model's tokens: adds those of the attention mask, the token
 * types, the positions and a decoder's empty cache that it lacks, as a loader does. */
TN_API tn_status tn_model_supply_inputs(const tn_model *model, tn_batch *batch);
TN_API bool tn_model_supplies_input(const tn_model *model, size_t input);

/* Whether its batches have targets. False for a custom loader, whose batches are not known. */
TN_API bool tn_loader_has_labels(const tn_loader *loader);
/* The array that the labels come from, or the table's column: its heading, or else its number from
 * 0. NULL for folders of photos, and without labels. */
TN_API const char *tn_loader_label_name(const tn_loader *loader);

/* In each epoch. */
TN_API size_t tn_loader_batch_count(const tn_loader *loader);
TN_API size_t tn_loader_sample_count(const tn_loader *loader);

/* The place of the next batch, counted from 0. `batch` equals the batch count when TN_END comes
 * next. Order and augmentation depend only on seed, epoch and sample, so a loader that seeks to
 * another's position gives the same batches from there on. */
TN_API void tn_loader_position(const tn_loader *loader, uint64_t *epoch, size_t *batch);
TN_API tn_status tn_loader_seek(tn_loader *loader, uint64_t epoch, size_t batch);

/* The names behind the class indices: the model's if it has them, else the data set's. There
 * may be none where folders are named by index. */
TN_API const tn_classes *tn_loader_classes(const tn_loader *loader);
/* Stores those in the model; which columns of a table were its inputs, its label and left out; and
 * the range of 16-bit grey photos. Later loaders then read their data alike. */
TN_API tn_status tn_model_remember_names(tn_model *model, const tn_loader *loader);
/* The file that a row of the last batch came from, or NULL past its end. `index`, which may be
 * NULL, gets the sample's place in that file. */
TN_API const char *tn_loader_source(const tn_loader *loader, size_t row, size_t *index);
/* How many rows of tables, and how many different photos so far, have been left out. */
TN_API size_t tn_loader_skipped_count(const tn_loader *loader);
/* The rows that are left out because they lack a value, as rising places in the split, from 0.
 * They are in no batch, and not in the loader's count of samples. NULL if there are none. */
TN_API const size_t *tn_loader_incomplete_rows(const tn_loader *loader, size_t *count);

#ifdef __cplusplus
}
#endif
#endif
