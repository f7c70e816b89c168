#include "data/masks.h"

#include <math.h>

#include "base/checked.h"
#include "graph/dtype.h"

enum {
    WHITE = 255,
    ENOUGH_PIXELS = 1 << 22,
    TRIED_SAMPLES = 4
};

/* An output is on the scale of the targets if it has less than this share of the squared error
 * that zeros would have. */
static const double NEAR = 0.25;
static const float ONE = 1, UNIT = 1.0f / WHITE, ZERO = 0;
static const channel_affine TO_UNIT = {1, 1, &UNIT, &ZERO}, AS_STORED = {1, 1, &ONE, &ZERO};

typedef struct shades {
    bool has_grey;
    size_t white_count;
    size_t white[TRIED_SAMPLES]; /* The first samples that have any. */
} shades;

static tn_status find_shades(shades *found, region *scratch, const source *s,
                             const stored_array *array) {
    tn_dtype dtype = array->tensor.dtype;
    size_t count = tn_shape_count(&array->tensor.shape) / s->count;
    void *sample = region_alloc(scratch, count, tn_dtype_size(dtype));
    if (!sample)
        return TN_ERROR_MEMORY;
    *found = (shades){0};
    for (size_t i = 0; i < s->count && !found->has_grey; i++) {
        if (found->white_count && i * count >= ENOUGH_PIXELS)
            break;
        tn_status status = stored_read(array, i * count, count, sample);
        if (status != TN_OK)
            return FAIL_WITHIN(status, "%s", array->file);
        bool has_white = false;
        for (size_t at = 0; at < count && !found->has_grey; at++) {
            double value = element_get_real(dtype, sample, at);
            has_white |= value == WHITE;
            found->has_grey = value != 0 && value != WHITE;
        }
        if (has_white && found->white_count < TRIED_SAMPLES)
            found->white[found->white_count++] = i;
    }
    return TN_OK;
}

typedef struct trial {
    const bound_source *bound;
    const feed *target;
    const char *output;
    transform how;
    tn_model *model;
    tn_batch *batch;
    feed_scratch scratch;
    region memory;
    double error, error_of_zeros;
    bool has_class_of_white; /* The output has a score for each shade. */
} trial;

static tn_status load_sample(trial *t, const feed *f, size_t sample, tn_tensor *tensor) {
    *tensor = (tn_tensor){f->dtype, TN_DEVICE_CPU, batch_shape_of(&f->fit.shape, 1),
                          region_alloc(&t->memory, f->count, tn_dtype_size(f->dtype))};
    TRY(tensor->data ? feed_scratch_reserve(&t->scratch, f) : TN_ERROR_MEMORY);
    return feed_sample(f, t->bound->source, sample, &t->how, 0, &t->scratch, tensor->data);
}

static tn_status try_sample(trial *t, size_t sample, const channel_affine *scaling) {
    tn_tensor tensor;
    for (const feed *input = t->bound->feeds; input->kind == FEED_INPUT; input++) {
        feed scaled = *input;
        if (scaling && input == t->target->guide)
            scaled.affine = *scaling;
        TRY(load_sample(t, &scaled, sample, &tensor));
        TRY(tn_batch_set(t->batch, input->name, &tensor));
    }
    TRY(load_sample(t, t->target, sample, &tensor));
    const tn_batch *results;
    TRY(tn_model_run(t->model, t->batch, &results));
    const tn_tensor *given = tn_batch_get(results, t->output);
    size_t count = tn_shape_count(&given->shape);
    t->has_class_of_white = count / t->target->count > WHITE;
    for (size_t i = 0; count == t->target->count && i < count; i++) {
        double wanted = element_get_real(tensor.dtype, tensor.data, i);
        t->error += pow(element_get_real(given->dtype, given->data, i) - wanted, 2);
        t->error_of_zeros += wanted * wanted;
    }
    return TN_OK;
}

/* The preprocessing may be yet to be chosen, and the targets must not change with it. */
static tn_status try_scalings(trial *t, const tn_model *model, const shades *own, bool *reaches) {
    const channel_affine *scalings[] = {NULL, &AS_STORED, &TO_UNIT};
    TRY(tn_model_clone(&t->model, model));
    TRY(tn_batch_new(&t->batch));
    for (size_t i = 0; i < COUNT_OF(scalings) && !*reaches; i++) {
        t->error = t->error_of_zeros = 0;
        for (size_t sample = 0; sample < own->white_count; sample++)
            TRY(try_sample(t, own->white[sample], scalings[i]));
        *reaches = t->has_class_of_white || t->error < NEAR * t->error_of_zeros;
    }
    return TN_OK;
}

/* The splits are read alike, so grey in any of them counts. */
static tn_status find_black_and_white(trial *t, shades *own, bool *is) {
    const source *s = t->bound->source;
    TRY(find_shades(own, &t->memory, s, t->target->array));
    *is = !own->has_grey && own->white_count;
    for (size_t i = 0; *is && i < s->sibling_count; i++) {
        const source *other = &s->siblings[i];
        const stored_array *array = find_named_array(other, t->target->array->name);
        if (!array || array == t->target->array || source_check_array(other, array) != TN_OK)
            continue;
        shades found;
        TRY(find_shades(&found, &t->memory, other, array));
        *is = !found.has_grey;
    }
    return TN_OK;
}

tn_status scale_masks(const binder *b, const bound_source *bound, const tn_port *output,
                      feed *target) {
    tn_preprocess preprocess = *b->preprocess;
    trial t = {bound, target, output->name, {&preprocess}};
    shades own;
    bool is_black_and_white = false, reaches_white = false;
    tn_status status = find_black_and_white(&t, &own, &is_black_and_white);
    /* Whatever else keeps the model from running is reported by those who run it in earnest. */
    if (status == TN_OK && is_black_and_white &&
        try_scalings(&t, b->model, &own, &reaches_white) == TN_ERROR_MEMORY)
        status = TN_ERROR_MEMORY;
    if (is_black_and_white && !reaches_white)
        target->affine = (channel_affine){1, target->count, &UNIT, &ZERO};
    tn_model_free(t.model);
    tn_batch_free(t.batch);
    feed_scratch_release(&t.scratch);
    region_release(&t.memory);
    return status;
}
