/* Chooses the arrays that are a model's labels and targets, and how they are converted. */
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/path.h"
#include "data/binding.h"
#include "data/masks.h"
#include "data/numbered.h"
#include "data/tokens/sequences.h"
#include "graph/dtype.h"
#include "graph/shape.h"

enum {
    UNKNOWN_WIDTH = 0
};

static const char MASK_NAMES[] = "mask masks segmentation segmentations";
/* Tokenizers give these whether a model takes them or not. */
static const char TOKENIZER_NAMES[] =
    "token_type_ids attention_mask position_ids special_tokens_mask offset_mapping";

/* The number of scores that an output has for each sample, if they lie along one axis. */
static int64_t width_of(const tn_port *output) {
    tn_shape shape = sample_shape_of(&output->shape);
    if (output->shape.rank < 1 || !shape_is_valid(&shape))
        return UNKNOWN_WIDTH;
    int64_t longest = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        longest = MAX(longest, shape.dims[axis]);
    return (size_t)longest == tn_shape_count(&shape) ? longest : UNKNOWN_WIDTH;
}

int64_t widest_output(const tn_model *model) {
    int64_t widest = UNKNOWN_WIDTH;
    for (size_t i = 0; i < tn_model_output_count(model); i++) {
        if (output_is_cache(model, i))
            continue;
        int64_t width = width_of(tn_model_output(model, i));
        if (width == UNKNOWN_WIDTH)
            return UNKNOWN_WIDTH;
        widest = MAX(widest, width);
    }
    return widest;
}

/* One score decides between two classes. */
static int64_t class_room_of(int64_t width) {
    return width == UNKNOWN_WIDTH ? UNKNOWN_WIDTH : MAX(width, 2);
}

int64_t class_room(const tn_model *model) {
    return class_room_of(widest_output(model));
}

/* Floats count where they are whole and the model has several scores. Integers do not where they
 * are more than a single score could tell apart: then they are quantities, such as prices. */
static bool holds_classes(const stored_array *array, size_t samples, int64_t width) {
    bool is_float = dtype_is_float(array->tensor.dtype);
    if (array->tensor.shape.rank > 2 || tn_shape_count(&array->tensor.shape) != samples ||
        (is_float && width <= 1))
        return false;
    for (size_t i = 0; (is_float || width == 1) && i < samples; i++) {
        double label = stored_element(array, i);
        if (is_float ? label != floor(label) : label != 0 && label != 1)
            return false;
    }
    return true;
}

static tn_status check_range(const source *s, const stored_array *array, int64_t width) {
    int64_t limit = width == UNKNOWN_WIDTH ? MOST_ELEMENTS : class_room_of(width);
    for (size_t i = 0; i < s->count; i++) {
        double label = stored_element(array, i);
        if (label >= 0 && label < (double)limit)
            continue;
        if (array->table || s->lines)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s: the label %.0f is out of range: the model's classes are numbered from "
                        "0 to %" PRId64 ". If another column is the label, name it with --label",
                        sample_place(s, array, i).text, label, limit - 1);
        if (width == UNKNOWN_WIDTH)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s: the label %.0f of sample %zu is out of range for a class",
                        array->origin, label, i);
        return FAIL(TN_ERROR_MISMATCH,
                    "%s: the label %.0f of sample %zu is out of range: the model has %" PRId64
                    " classes, numbered from 0 to %" PRId64,
                    array->origin, label, i, width, width - 1);
    }
    return TN_OK;
}

static tn_status add_target(const binder *b, bound_source *bound, const char *name,
                            const stored_array *array, const tn_port *output, int64_t width) {
    const source *s = bound->source;
    TRY(source_check_array(s, array));
    feed *f = &bound->feeds[bound->feed_count++];
    *f = (feed){region_copy_text(b->memory, name),
                FEED_CLASS,
                TN_INT64,
                array,
                array->tensor.dtype,
                .count = 1};
    if (!f->name)
        return TN_ERROR_MEMORY;
    if (s->words.count)
        return classes_of_words(&f->class_of_word, b->memory, b->classes, s, class_room_of(width));
    if (b->classes->numbered && array == main_labels(s, b->model) &&
        (size_t)class_room_of(width) == b->classes->names.count) {
        f->numbered = b->classes;
        return TN_OK;
    }
    if (holds_classes(array, s->count, width))
        return check_range(s, array, width);
    f->kind = FEED_VALUES;
    f->dtype = b->target_dtype;
    f->fit.shape = sample_shape_of(&array->tensor.shape);
    f->count = tn_shape_count(&f->fit.shape);
    tn_shape stored = f->fit.shape, wanted = sample_shape_of(&output->shape);
    for (const feed *input = bound->feeds; input->kind == FEED_INPUT && !f->guide; input++)
        if (match_map(&stored, &input->fit.image, &wanted, &f->fit))
            f->guide = input;
    return f->guide ? scale_masks(b, bound, output, f) : TN_OK;
}

/* The first that reads the array, or NULL. Inputs come first. */
static const feed *feed_of(const bound_source *bound, const stored_array *array) {
    for (size_t i = 0; i < bound->feed_count; i++)
        if (bound->feeds[i].array == array)
            return &bound->feeds[i];
    return NULL;
}

/* The bound array is an input, whatever its name suggests. */
static const stored_array *unless_input(const bound_source *bound, const stored_array *array) {
    const feed *f = feed_of(bound, array);
    return f && f->kind == FEED_INPUT ? NULL : array;
}

/* They are the labels of a model that takes a picture, and gives more than a row of scores. */
static const stored_array *find_masks(const bound_source *bound, const tn_port *output) {
    if (!bound->feeds[0].fit.image.channels || width_of(output) != UNKNOWN_WIDTH)
        return NULL;
    for (const stored_array *array = bound->source->arrays; array; array = array->next)
        if (is_one_of(array->name, MASK_NAMES) && !feed_of(bound, array))
            return array;
    return NULL;
}

/* Rows of scores or of boxes are none. */
static bool may_be_map(const tn_port *output, const image_form *input) {
    const tn_shape *shape = &output->shape;
    return width_of(output) == UNKNOWN_WIDTH && shape->rank != 2 &&
           (shape->rank != 3 || shape_last(shape) == input->width);
}

/* Any array with an entry for each sample may have been meant for an output that has no target. */
static tn_status check_all_used(const bound_source *bound, const tn_port *output) {
    const source *s = bound->source;
    if (s->masks && may_be_map(output, &bound->feeds[0].fit.image))
        return FAIL(TN_ERROR_MISMATCH,
                    "%s is not used, as masks are read only from arrays, and the output \"%s\" has "
                    "no labels. Save both as \"images\" and \"masks\" in an .npz; or go on without "
                    "labels, with --ignore %s",
                    s->masks, output->name, path_name(s->masks));
    for (const stored_array *array = s->arrays; array; array = array->next) {
        const tn_shape *shape = &array->tensor.shape;
        bool is_per_sample = shape->rank > 0 && (size_t)shape->dims[0] == s->count;
        if (is_per_sample && !feed_of(bound, array) && !is_one_of(array->name, TOKENIZER_NAMES))
            return FAIL(TN_ERROR_MISMATCH,
                        "%s is not used, and the output \"%s\" has no labels. If it holds them, "
                        "give it the output's name; else remove it, or leave it out with --ignore",
                        array->origin, output->name);
    }
    return TN_OK;
}

tn_status bind_targets(const binder *b, bound_source *bound) {
    const source *s = bound->source;
    size_t outputs = tn_model_output_count(b->model);
    const tn_port *first = tn_model_output(b->model, tn_model_main_output(b->model));
    const stored_array *labels = unless_input(bound, source_find_role(s, ROLE_LABEL));
    if (!labels && outputs == 1)
        labels = unless_input(bound, find_named_array(s, first->name));
    if (!labels && first && !find_named_array(s, first->name))
        labels = find_masks(bound, first);
    tn_status status = labels && b->limits ? bind_sequence_labels(b, bound, labels) : TN_END;
    if (labels && status == TN_END)
        status = add_target(b, bound, TN_TARGET, labels, first, widest_output(b->model));
    TRY(status == TN_END ? TN_OK : status);
    const tn_port *unlabelled = NULL;
    for (size_t i = 0; i < outputs && !s->words.count; i++) {
        const tn_port *output = tn_model_output(b->model, i);
        const stored_array *array = unless_input(bound, find_named_array(s, output->name));
        if (array)
            TRY(add_target(b, bound, output->name, array, output, width_of(output)));
        else if (!unlabelled && !(labels && output == first) && !output_is_cache(b->model, i))
            unlabelled = output;
    }
    return unlabelled && !s->lines ? check_all_used(bound, unlabelled) : TN_OK;
}
