#include "data/feed.h"

#include <float.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/numbered.h"
#include "data/sample_arrays.h"
#include "graph/dtype.h"
#include "graph/shape.h"

/* The draws of a sample's key. */
enum {
    DRAW_FLIP,
    DRAW_ROWS,
    DRAW_COLUMNS,
    DRAW_PHOTO_CROP
};

/* The model's pixel (y, x) is the stored one at (y + down, x + right), after any mirroring. */
typedef struct pixel_moves {
    bool mirror, swap_colours;
    int64_t down, right;
} pixel_moves;

size_t feed_channel_run(const feed *f, size_t channels) {
    const tn_shape *shape = &f->fit.shape;
    if (channels == 1)
        return f->count;
    if ((size_t)f->fit.image.channels == channels)
        return f->fit.image.planar ? f->count / channels : 1;
    if ((size_t)shape_last(shape) == channels)
        return 1;
    return shape->rank > 0 && (size_t)shape->dims[0] == channels ? f->count / channels : 0;
}

tn_status feed_scratch_reserve(feed_scratch *scratch, const feed *f) {
    size_t bytes = f->count * tn_dtype_size(f->stored_dtype);
    TRY(buffer_resize(&scratch->stored, bytes));
    TRY(buffer_resize(&scratch->arranged, bytes));
    return buffer_resize(&scratch->floats, f->count * sizeof(float));
}

void feed_scratch_release(feed_scratch *scratch) {
    mem_free(scratch->stored.data);
    mem_free(scratch->arranged.data);
    mem_free(scratch->floats.data);
    photo_scratch_release(&scratch->photo);
}

static int64_t draw_shift(uint64_t key, int draw, int64_t side) {
    return (int64_t)random_below(key, (uint64_t)draw, (uint64_t)(side / 8 * 2 + 1)) - side / 8;
}

static pixel_moves choose_moves(const feed *f, const transform *how, uint64_t key) {
    const image_form *image = &f->fit.image;
    pixel_moves moves = {0};
    if (!image->channels || !f->count)
        return moves;
    moves.swap_colours =
        how->preprocess->bgr && image->channels == 3 && feed_is_preprocessed(f, how->preprocess);
    moves.mirror = how->flip && random_below(key, DRAW_FLIP, 2);
    if (how->random_crop && f->array) {
        const image_form *guide = f->guide ? &f->guide->fit.image : image;
        moves.down = draw_shift(key, DRAW_ROWS, guide->height) * image->height / guide->height;
        moves.right = draw_shift(key, DRAW_COLUMNS, guide->width) * image->width / guide->width;
    }
    return moves;
}

static inline void copy_elements(uint8_t *to, int64_t to_step, const uint8_t *from,
                                 int64_t from_step, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

/* Steps are in bytes. Constant sizes turn the copies into single moves. */
static void copy_strided(uint8_t *to, int64_t to_step, const uint8_t *from, int64_t from_step,
                         int64_t count, size_t size) {
    if (size == 1)
        copy_elements(to, to_step, from, from_step, count, 1);
    else if (size == sizeof(float))
        copy_elements(to, to_step, from, from_step, count, sizeof(float));
    else
        copy_elements(to, to_step, from, from_step, count, size);
}

typedef struct image_steps {
    int64_t channel, row, column;
} image_steps;

static image_steps steps_of(const image_form *image, bool planar, int64_t size) {
    if (planar)
        return (image_steps){image->height * image->width * size, image->width * size, size};
    return (image_steps){size, image->width * image->channels * size, image->channels * size};
}

/* What is shifted in from outside is zero. */
static void arrange(const feed *f, const pixel_moves *moves, const uint8_t *from, uint8_t *to) {
    const image_form *image = &f->fit.image;
    size_t size = tn_dtype_size(f->stored_dtype);
    image_steps in = steps_of(image, f->fit.stored_planar, (int64_t)size);
    image_steps out = steps_of(image, image->planar, (int64_t)size);
    if (moves->mirror) {
        from += (image->width - 1) * in.column;
        in.column = -in.column;
    }
    if (moves->down || moves->right)
        memset(to, 0, f->count * size);
    int64_t left = MAX(0, -moves->right), right = image->width - MAX(0, moves->right);
    for (int64_t channel = 0; channel < image->channels; channel++) {
        const uint8_t *plane = from + (moves->swap_colours ? 2 - channel : channel) * in.channel;
        for (int64_t y = MAX(0, -moves->down); y < image->height - MAX(0, moves->down); y++)
            copy_strided(to + channel * out.channel + y * out.row + left * out.column, out.column,
                         plane + (y + moves->down) * in.row + (left + moves->right) * in.column,
                         in.column, right - left, size);
    }
}

static void bytes_to_floats(float *restrict to, const uint8_t *restrict from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = from[i];
}

static void to_floats(float *restrict to, tn_dtype dtype, const void *restrict from, size_t count) {
    if (dtype == TN_UINT8) {
        bytes_to_floats(to, from, count);
    } else if (dtype == TN_FLOAT64) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            to[i] = (float)((const double *)from)[i];
    } else if (dtype == TN_FLOAT32) {
        memcpy(to, from, count * sizeof *to);
    } else {
        elements_convert(TN_FLOAT32, to, dtype, from, count);
    }
}

static void apply_affine(const channel_affine *affine, float *values, size_t count) {
    size_t channel = 0;
    for (float *run = values; run < values + count; run += affine->inner) {
        float gain = affine->gain[channel], offset = affine->offset[channel];
#pragma omp simd
        for (size_t i = 0; i < affine->inner; i++)
            run[i] = run[i] * gain + offset;
        channel = channel + 1 == affine->channels ? 0 : channel + 1;
    }
}

static bool all_finite(const float *values, size_t count) {
    int faults = 0;
#pragma omp simd reduction(| : faults)
    for (size_t i = 0; i < count; i++)
        faults |= !(fabsf(values[i]) <= FLT_MAX);
    return !faults;
}

static tn_status convert_to_reals(const feed *f, const void *from, feed_scratch *scratch,
                                  void *to) {
    float *floats = f->dtype == TN_FLOAT32 ? to : (float *)scratch->floats.data;
    to_floats(floats, f->stored_dtype, from, f->count);
    if (dtype_is_float(f->stored_dtype) && !all_finite(floats, f->count)) {
        size_t at = 0;
        while (isfinite(floats[at]))
            at++;
        return FAIL(TN_ERROR_FORMAT, "it holds %s",
                    isnan(floats[at]) ? "NaN" : "infinity, or a number too large for float32");
    }
    if (f->affine.channels)
        apply_affine(&f->affine, floats, f->count);
    if (f->kind == FEED_VALUES && f->dtype == TN_FLOAT64 && !f->affine.channels)
        elements_convert(TN_FLOAT64, to, f->stored_dtype, from, f->count);
    else if (f->dtype != TN_FLOAT32)
        elements_convert(f->dtype, to, TN_FLOAT32, floats, f->count);
    return TN_OK;
}

static tn_status convert_to_integers(const feed *f, const void *from, void *to) {
    if (f->dtype == f->stored_dtype) {
        memcpy(to, from, f->count * tn_dtype_size(f->dtype));
        return TN_OK;
    }
    elements_convert(f->dtype, to, f->stored_dtype, from, f->count);
    for (size_t i = 0; i < f->count; i++) {
        double stored = element_get_real(f->stored_dtype, from, i);
        if (element_get_real(f->dtype, to, i) != stored)
            return FAIL(TN_ERROR_MISMATCH, "it holds %.9g, which the %s input \"%s\" cannot take",
                        stored, tn_dtype_name(f->dtype), f->name);
    }
    return TN_OK;
}

/* Gives the sample's elements as they are stored, but aligned. */
static tn_status fetch(const feed *f, const source *s, size_t index, const transform *how,
                       uint64_t key, feed_scratch *scratch, const uint8_t **elements) {
    *elements = scratch->stored.data;
    if (!f->array) {
        uint64_t crop_key = random_bits(key, DRAW_PHOTO_CROP);
        return photo_load(&scratch->photo, s->photos[index], &f->fit.image, f->shown,
                          how->preprocess, how->white, how->random_crop ? &crop_key : NULL,
                          scratch->stored.data);
    }
    if (f->array->samples)
        return sample_array_read(&f->array->samples[index], scratch->stored.data);
    size_t size = tn_dtype_size(f->stored_dtype);
    const uint8_t *stored = f->array->tensor.data;
    if (stored && (uintptr_t)stored % size == 0) {
        *elements = stored + index * f->count * size;
        return TN_OK;
    }
    tn_status status = stored_read(f->array, index * f->count, f->count, scratch->stored.data);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", f->array->file);
}

tn_status feed_sample(const feed *f, const source *s, size_t index, const transform *how,
                      uint64_t key, feed_scratch *scratch, void *to) {
    if (f->kind == FEED_CLASS) {
        int64_t label = (int64_t)stored_element(f->array, index);
        if (f->numbered)
            label = class_of_number(f->numbered, (double)label);
        *(int64_t *)to = f->class_of_word ? f->class_of_word[label] : label;
        return TN_OK;
    }
    if (feed_is_ones(f)) {
        for (size_t i = 0; i < f->count; i++)
            element_set_integer(f->dtype, to, i, 1);
        return TN_OK;
    }
    const uint8_t *elements;
    TRY(fetch(f, s, index, how, key, scratch, &elements));
    pixel_moves moves = choose_moves(f, how, key);
    if (moves.mirror || moves.swap_colours || moves.down || moves.right ||
        (f->fit.image.channels > 1 && f->fit.stored_planar != f->fit.image.planar)) {
        arrange(f, &moves, elements, scratch->arranged.data);
        elements = scratch->arranged.data;
    }
    tn_status status = dtype_is_float(f->dtype) ? convert_to_reals(f, elements, scratch, to)
                                                : convert_to_integers(f, elements, to);
    return status == TN_OK ? TN_OK
                           : FAIL_WITHIN(status, "%s", sample_place(s, f->array, index).text);
}
