/* Samples of unequal size, for a model that leaves sizes open. Each batch has one size. */
#ifndef DATA_SAMPLE_SIZES_H
#define DATA_SAMPLE_SIZES_H

#include "data/binding.h"

typedef struct sample_size {
    uint32_t index;
    shape_match *fits; /* For each of the model's inputs. */
} sample_size;

/* Zeroed, it stands for samples that are all alike. */
typedef struct size_table {
    size_t count;
    const sample_size **of_sample; /* By sample number. */
    const sample_size **sizes;
    photo_sides *shown; /* By sample number: of a photo, without the grey. */
    size_t *elements;   /* For each size: of all inputs, in one sample. */
} size_table;

/* Of the `count` samples that are `chosen`, or of all if that is NULL. With `crops_photos`, as a
 * random crop does, photos are of one size whatever the preprocessing says. */
tn_status find_sample_sizes(size_table *out, const binder *b, const bound_source *sources,
                            size_t source_count, const size_t *chosen, size_t count,
                            bool crops_photos);

/* Feed number `index` of a source, for a sample of that size, which may be NULL. */
feed feed_at_size(const bound_source *bound, size_t index, const sample_size *size);

#endif
