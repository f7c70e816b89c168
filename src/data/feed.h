/* A feed makes one tensor of a batch out of one source's samples. */
#ifndef DATA_FEED_H
#define DATA_FEED_H

#include "data/classes.h"
#include "data/photo/photo.h"
#include "data/shape_match.h"
#include "data/source.h"
#include "model/text_inputs.h"

typedef enum feed_kind {
    FEED_INPUT,
    FEED_CLASS, /* An index, as int64. */
    FEED_VALUES /* A target, as float32 or float64. */
} feed_kind;

/* Whole numbers that all stay below this are counts or flags, and not pixels. */
enum {
    DIMMEST_PICTURE = 32
};

/* x * gain + offset, on a sample seen as [outer, channels, inner]. */
typedef struct channel_affine {
    size_t channels, inner;
    const float *gain, *offset;
} channel_affine;

typedef struct feed {
    const char *name;
    feed_kind kind;
    tn_dtype dtype;
    const stored_array *array; /* NULL for photos, and for what is supplied. */
    tn_dtype stored_dtype;
    bool holds_pixels; /* Photos, uint8, or other whole numbers that look like those. */
    shape_match fit;
    size_t count; /* Elements in a sample. */
    tn_tensor
        setting;   /* If it has data, all samples share it, and have no elements of their own. */
    bool is_state; /* A batch has one sample, along the second axis. */
    channel_affine affine;
    const int64_t *class_of_word;
    const class_order *numbered; /* Set if the labels are names in it. */
    const struct feed *guide;    /* The input that this target is a map of, and moves with. */
    photo_sides shown;           /* Of the one photo that this copy of a feed is for. */
    /* For sequences, where an input without an array is supplied as its role demands. */
    text_role role;
    bool along_tokens; /* It has an element for each, and neither a `fit` nor a `count`. */
    bool is_shifted;   /* Each token gets the next one's element. */
    double padding;
} feed;

/* A mask beside photos or arrays that have no padding. */
static inline bool feed_is_ones(const feed *f) {
    return f->role == TEXT_MASK && !f->array && !f->along_tokens;
}

/* The number of elements after the axis that has `channels` entries; 0 if there is none. */
size_t feed_channel_run(const feed *f, size_t channels);

static inline bool feed_is_preprocessed(const feed *f, const tn_preprocess *p) {
    return f->kind == FEED_INPUT && (!p->pixels_only || f->holds_pixels);
}

/* What is done to samples, apart from the arithmetic. */
typedef struct transform {
    tn_preprocess *preprocess;
    bool flip, random_crop;
    int white; /* As photo_load() takes it. */
} transform;

/* A thread's working memory. Zeroed, it is ready for feed_scratch_reserve(). */
typedef struct feed_scratch {
    byte_buffer stored, arranged, floats;
    photo_scratch photo;
} feed_scratch;

tn_status feed_scratch_reserve(feed_scratch *scratch, const feed *f);
void feed_scratch_release(feed_scratch *scratch);

/* Writes sample `index` to `to`. `key` decides the augmentation. */
tn_status feed_sample(const feed *f, const source *s, size_t index, const transform *how,
                      uint64_t key, feed_scratch *scratch, void *to);

#endif
