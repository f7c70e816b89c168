#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/name_map.h"
#include "data/binding.h"
#include "graph/dtype.h"
#include "graph/shape.h"

enum {
    UNKNOWN_WIDTH = 0,
    MOST_LISTED = 12
};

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

/* Labels without a name may be meant for any output. */
static int64_t widest_output(const tn_model *model) {
    int64_t widest = UNKNOWN_WIDTH;
    for (size_t i = 0; i < tn_model_output_count(model); i++) {
        int64_t width = width_of(tn_model_output(model, i));
        if (width == UNKNOWN_WIDTH)
            return UNKNOWN_WIDTH;
        widest = MAX(widest, width);
    }
    return widest;
}

/* One score decides between two classes. */
static int64_t class_limit(int64_t width) {
    return width == UNKNOWN_WIDTH ? MOST_ELEMENTS : MAX(width, 2);
}

const tn_classes *choose_classes(const tn_dataset *dataset, const tn_classes *stored) {
    const tn_classes *own = &dataset->classes;
    if (!own->count)
        return stored;
    for (size_t i = 0; i < stored->count; i++)
        if (bsearch(&stored->names[i], own->names, own->count, sizeof *own->names, compare_names))
            return stored;
    if (stored->count)
        context_log(dataset->context, TN_LOG_WARNING,
                    "%s has none of the classes that the model stores, such as \"%s\"; its own "
                    "are numbered in sorted order",
                    dataset->label, stored->names[0]);
    return own;
}

/* For messages, in which a misspelt class then stands out. */
typedef struct class_list {
    char text[2 * NAME_CAPACITY];
} class_list;

static class_list list_classes(const tn_classes *classes) {
    class_list list = {""};
    for (size_t i = 0; i < MIN(classes->count, MOST_LISTED); i++) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s\"%.32s\"%s", i ? ", " : "",
                 classes->names[i],
                 i + 1 == MOST_LISTED && classes->count > MOST_LISTED ? ", ..." : "");
    }
    return list;
}

/* macOS writes an accent as a character of its own, so two names can look the same and differ. */
static const char *unicode_hint(const char *name) {
    while (*name && (uint8_t)*name < 0x80)
        name++;
    return *name ? ". If one looks the same, it is in another Unicode form (NFC or NFD)" : "";
}

static tn_status look_up_words(const binder *b, const source *s, int64_t width, name_map *known,
                               int64_t *class_of_word) {
    const char *const *names = b->classes->names;
    for (size_t i = 0; i < b->classes->count; i++)
        TRY(name_map_put(known, names[i], (void *)&names[i]));
    for (size_t i = 0; i < s->words.count; i++) {
        const char *const *found = name_map_get(known, s->words.names[i]);
        if (!found)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s has the class \"%s\", which is not among the model's: %s%s", s->path,
                        s->words.names[i], list_classes(b->classes).text,
                        unicode_hint(s->words.names[i]));
        class_of_word[i] = found - names;
        if (class_of_word[i] >= class_limit(width))
            return FAIL(
                TN_ERROR_MISMATCH,
                "%s: the class \"%s\" is out of range: the model's output has room for %" PRId64
                " classes, and there are %zu: %s",
                s->path, s->words.names[i], class_limit(width), b->classes->count,
                list_classes(b->classes).text);
    }
    return TN_OK;
}

static tn_status bind_words(const binder *b, const source *s, int64_t width, feed *f) {
    int64_t *class_of_word = region_alloc(b->memory, s->words.count, sizeof *class_of_word);
    if (!class_of_word)
        return TN_ERROR_MEMORY;
    f->class_of_word = class_of_word;
    name_map known = {0};
    tn_status status = look_up_words(b, s, width, &known, class_of_word);
    name_map_release(&known);
    if (status == TN_OK && b->classes == &b->dataset->classes && (int64_t)b->classes->count < width)
        context_log(b->dataset->context, TN_LOG_WARNING,
                    "%s has %zu classes and the model has %" PRId64
                    " outputs; the classes are numbered from 0 in sorted order",
                    b->dataset->label, b->classes->count, width);
    return status;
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

static tn_status check_range(const stored_array *array, size_t samples, int64_t width) {
    for (size_t i = 0; i < samples; i++) {
        double label = stored_element(array, i);
        if (label >= 0 && label < (double)class_limit(width))
            continue;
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
        return bind_words(b, s, width, f);
    if (holds_classes(array, s->count, width))
        return check_range(array, s->count, width);
    f->kind = FEED_VALUES;
    f->dtype = b->target_dtype;
    f->fit.shape = sample_shape_of(&array->tensor.shape);
    f->count = tn_shape_count(&f->fit.shape);
    tn_shape stored = f->fit.shape, wanted = sample_shape_of(&output->shape);
    for (const feed *input = bound->feeds; input->kind == FEED_INPUT && !f->guide; input++)
        if (fit_map(&stored, &input->fit.image, &wanted, &f->fit))
            f->guide = input;
    return TN_OK;
}

/* The bound array is an input, whatever its name suggests. */
static const stored_array *unless_input(const bound_source *bound, const stored_array *array) {
    for (size_t i = 0; i < bound->feed_count; i++)
        if (bound->feeds[i].kind == FEED_INPUT && bound->feeds[i].array == array)
            return NULL;
    return array;
}

tn_status bind_targets(const binder *b, bound_source *bound) {
    const source *s = bound->source;
    size_t outputs = tn_model_output_count(b->model);
    const tn_port *first = tn_model_output(b->model, tn_model_main_output(b->model));
    const stored_array *labels = unless_input(bound, source_find_role(s, ROLE_LABEL));
    if (!labels && outputs == 1)
        labels = unless_input(bound, find_named_array(s, first->name));
    if (labels)
        TRY(add_target(b, bound, TN_TARGET, labels, first, widest_output(b->model)));
    for (size_t i = 0; i < outputs && !s->words.count; i++) {
        const tn_port *output = tn_model_output(b->model, i);
        const stored_array *array = unless_input(bound, find_named_array(s, output->name));
        if (array)
            TRY(add_target(b, bound, output->name, array, output, width_of(output)));
    }
    return TN_OK;
}
