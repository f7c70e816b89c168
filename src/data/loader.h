/* What the library may ask a loader, beyond the public calls. */
#ifndef DATA_LOADER_H
#define DATA_LOADER_H

#include <thinnet/data.h>
#include <thinnet/preprocess.h>

/* tn_loader_new(), with the preprocessing `instead` of the model's unless that is NULL. It borrows
 * the mean and the std. */
tn_status loader_new(tn_loader **out, const tn_dataset *dataset, const tn_model *model,
                     const tn_loader_options *options, const tn_preprocess *instead);

/* Its `input_shape` must not be read, and its `batch` is that of all ranks together. */
const tn_loader_options *loader_options(const tn_loader *loader);
/* Of the preprocessing and of some samples: their stored bytes, or a photo's file name. */
uint32_t loader_digest(const tn_loader *loader);

/* For a default that is counted in samples: `samples`, or for long sequences through a large model
 * as many as one pass gets through in about half a minute on two cores, by counted work. */
size_t loader_affordable_samples(const tn_loader *loader, size_t samples);

/* Of the last batch, if the loader has padded it: how many samples from `first` on are of one
 * length. Else 0. */
size_t loader_even_rows(const tn_loader *loader, size_t first);
/* Takes that padding out of `part`, which shows such samples, by moving them together. */
tn_status loader_trim_rows(const tn_loader *loader, size_t first, tn_batch *part);

typedef enum stored_form {
    STORED_PHOTOS,
    STORED_BYTES,    /* An array of uint8. */
    STORED_INTEGERS, /* An array of other integers, or of booleans. */
    STORED_FLOATS,
    STORED_TABLE,
    STORED_BATCHES /* A custom loader's. */
} stored_form;

/* These tell of the model's input number `input`, as the first file of the split feeds it. */
stored_form loader_stored_form(const tn_loader *loader, size_t input);
/* Photos, uint8, or whole numbers from 0 to 255 in the shape of a picture. */
bool loader_holds_pixels(const tn_loader *loader, size_t input);
/* The colour channels of an image; else 0. */
size_t loader_channels(const tn_loader *loader, size_t input);
/* How many neighbouring elements of a sample in the last batch are of one channel. */
size_t loader_channel_run(const tn_loader *loader, size_t input);

/* For a first look at the data: a later loader will name the photos that cannot be read. */
void loader_keep_quiet(tn_loader *loader);

/* Whether each sample has one class as its label, and whether that is looked up among the names of
 * tn_loader_classes(), as against being an index. */
bool loader_has_class_labels(const tn_loader *loader);
bool loader_labels_are_names(const tn_loader *loader);
/* As against an array. */
bool loader_labels_are_column(const tn_loader *loader);
/* Whether the order of the classes comes from sorting their names, and not from the model or from
 * names that can only be indices. */
bool loader_classes_are_guessed(const tn_loader *loader);

#endif
