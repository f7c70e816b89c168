/* Chooses the array or the photos for each of a model's inputs, and how they are converted. */
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/path.h"
#include "data/binding.h"
#include "data/sample_arrays.h"
#include "data/tokens/sequences.h"
#include "graph/dtype.h"
#include "graph/shape.h"
#include "query/facts.h"

enum {
    DEFAULT_PHOTO_SIDE = 224,
    PROBED_SAMPLES = 16,
    SMALLEST_FLAT_PICTURE = 256
};

const stored_array *find_named_array(const source *s, const char *name) {
    const stored_array *array = s->arrays;
    while (array && strcmp(array->name, name) != 0)
        array = array->next;
    return array;
}

static bool is_target(const binder *b, const stored_array *array) {
    for (size_t i = 0; i < tn_model_output_count(b->model); i++)
        if (strcmp(array->name, tn_model_output(b->model, i)->name) == 0)
            return true;
    return array->role == ROLE_LABEL;
}

/* A model's only input needs no name in the data. */
static const stored_array *find_only_input(const binder *b, const source *s) {
    const stored_array *found = source_find_role(s, ROLE_INPUT);
    if (found)
        return found;
    for (const stored_array *array = s->arrays; array; array = array->next) {
        if (is_target(b, array))
            continue;
        if (found)
            return NULL;
        found = array;
    }
    return found;
}

static tn_status no_such_array(const source *s, const char *name) {
    char names[NAME_CAPACITY] = "";
    for (const stored_array *array = s->arrays; array; array = array->next) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s\"%s\"", used ? ", " : "", array->name);
    }
    return FAIL(TN_ERROR_MISMATCH, "%s has no array for the model's input \"%s\"; it has %s",
                s->path, name, s->photos ? "photos, which feed a model with one input" : names);
}

static tn_status wanted_shape(const binder *b, const tn_port *port, tn_shape *wanted) {
    *wanted = sample_shape_of(&port->shape);
    if (!b->input_shape || close_shape(wanted, b->input_shape) ||
        tn_model_input_count(b->model) > 1)
        return TN_OK;
    return FAIL(TN_ERROR_MISMATCH,
                "the input shape %s contradicts the model, whose input \"%s\" takes samples of %s",
                shape_text(b->input_shape).text, port->name, shape_text(wanted).text);
}

static tn_status bind_photos(const binder *b, const source *s, const tn_shape *wanted, feed *f) {
    const tn_preprocess *p = b->preprocess;
    f->stored_dtype = TN_UINT8;
    if (match_photo(p->height ? p->height : DEFAULT_PHOTO_SIDE,
                    p->width ? p->width : DEFAULT_PHOTO_SIDE, wanted, &f->fit))
        return TN_OK;
    return FAIL(TN_ERROR_MISMATCH,
                "%s: photos do not fit the model's input \"%s\", whose samples of %s are not "
                "images with 1 or 3 channels",
                s->path, f->name, shape_text(wanted).text);
}

/* An open size would take the elements of any array, flattened, and so join stereo channels. */
tn_status fit_sample_array(const binder *b, const tn_port *port, const stored_array *one,
                           shape_match *fit) {
    const tn_shape *stored = &one->tensor.shape;
    tn_shape wanted;
    TRY(wanted_shape(b, port, &wanted));
    if (stored->rank < TN_MAX_RANK && match_array(stored, &wanted, fit) &&
        (shape_is_valid(&wanted) || long_axes(stored) == long_axes(&fit->shape)))
        return TN_OK;
    return FAIL(TN_ERROR_MISMATCH,
                "%s has the shape %s, which is not one sample of the model's input \"%s\": those "
                "are %s",
                one->origin, shape_text(stored).text, port->name, shape_text(&wanted).text);
}

tn_shape mask_shape(const tn_port *mask, const shape_match *masked) {
    tn_shape sides =
        masked->shape.rank == 3 ? SHAPE(masked->image.height, masked->image.width) : masked->shape;
    tn_shape shape = mask->shape.rank < 0 ? sides : sample_shape_of(&mask->shape);
    for (int axis = 0; axis < shape.rank; axis++) {
        int from = shape.rank == 1 ? 0 : axis + sides.rank - shape.rank;
        if (shape.dims[axis] < 0)
            shape.dims[axis] = from >= 0 && from < sides.rank ? sides.dims[from] : 1;
    }
    return shape;
}

/* Gives the number of samples: a file to predict on may hold one, without a batch axis. */
static tn_status bind_array(const binder *b, const source *s, const tn_shape *wanted, feed *f,
                            size_t *samples) {
    const tn_shape *whole = &f->array->tensor.shape;
    tn_shape stored = sample_shape_of(whole);
    if (f->array->problem)
        return source_check_array(s, f->array);
    f->stored_dtype = f->array->tensor.dtype;
    if (match_array(&stored, wanted, &f->fit))
        return source_check_array(s, f->array);
    if (b->dataset->unlabelled && whole->rank < TN_MAX_RANK && tn_shape_count(whole) &&
        match_array(whole, wanted, &f->fit)) {
        *samples = 1;
        return TN_OK;
    }
    tn_shape batch = batch_shape_of(wanted, -1);
    return FAIL(TN_ERROR_MISMATCH,
                "%s has the shape %s, which does not fit the model's input \"%s\" of shape %s",
                f->array->origin, shape_text(whole).text, f->name, shape_text(&batch).text);
}

static bool may_be_pictures(const source *s, const feed *f) {
    const image_form *image = &f->fit.image;
    bool is_image = image->height > 1 && image->channels <= MOST_COLOURS;
    if (!dtype_is_float(f->dtype) || !f->count)
        return false;
    return s->table ? is_image
                    : !dtype_is_float(f->stored_dtype) &&
                          (is_image || f->count >= SMALLEST_FLAT_PICTURE);
}

/* Pixels come as int64 and in tables too. What cannot be read, the first batch will tell of. */
static tn_status find_pixels(const source *s, size_t samples, feed *f) {
    f->holds_pixels = f->stored_dtype == TN_UINT8;
    if (f->holds_pixels || !may_be_pictures(s, f))
        return TN_OK;
    void *elements = mem_alloc(f->count, tn_dtype_size(f->stored_dtype));
    if (!elements)
        return TN_ERROR_MEMORY;
    bool are_bytes = true, are_bright = false;
    const stored_array *first = f->array->samples; /* The others may be larger. */
    for (size_t at = 0; at < (first ? 1 : samples) && are_bytes;
         at += samples / PROBED_SAMPLES + 1) {
        are_bytes = (first ? sample_array_read(first, elements)
                           : stored_read(f->array, at * f->count, f->count, elements)) == TN_OK;
        for (size_t i = 0; i < f->count && are_bytes; i++) {
            double value = element_get_real(f->stored_dtype, elements, i);
            are_bytes = isnan(value) || (value >= 0 && value <= UINT8_MAX && value == floor(value));
            are_bright |= value >= DIMMEST_PICTURE;
        }
    }
    mem_free(elements);
    f->holds_pixels = are_bytes && are_bright;
    return TN_OK;
}

static double channel_value(const float *values, size_t count, size_t channel, double fallback) {
    return count ? values[count > 1 ? channel : 0] : fallback;
}

static tn_status bind_affine(const binder *b, feed *f) {
    const tn_preprocess *p = b->preprocess;
    double scale = p->scale != 0 ? p->scale : f->stored_dtype == TN_UINT8 ? 1.0f / 255 : 1;
    if (!dtype_is_float(f->dtype) || !feed_is_preprocessed(f, p) ||
        (scale == 1 && !p->mean_count && !p->std_count))
        return TN_OK;
    size_t channels = MAX(1, MAX(p->mean_count, p->std_count)),
           inner = feed_channel_run(f, channels);
    if (!inner)
        return FAIL(TN_ERROR_MISMATCH,
                    "mean and std are given for %zu channels, but the model's input \"%s\" takes "
                    "samples of %s",
                    channels, f->name, shape_text(&f->fit.shape).text);
    float *gain = region_alloc(b->memory, 2 * channels, sizeof *gain);
    if (!gain)
        return TN_ERROR_MEMORY;
    for (size_t channel = 0; channel < channels; channel++) {
        double std = channel_value(p->std, p->std_count, channel, 1);
        gain[channel] = (float)(scale / std);
        gain[channels + channel] =
            (float)(-channel_value(p->mean, p->mean_count, channel, 0) / std);
    }
    f->affine = (channel_affine){channels, inner, gain, gain + channels};
    return TN_OK;
}

/* Photos, or an array for each sample. They feed one input, and have no padding. */
static bool has_separate_samples(const source *s) {
    return s->photos || (s->arrays && s->arrays->samples);
}

static tn_status bind_stored(const binder *b, const source *s, const tn_port *port,
                             const feed *earlier, feed *f, size_t *samples) {
    tn_shape wanted;
    TRY(wanted_shape(b, port, &wanted));
    if (has_separate_samples(s) && port == sole_data_input(b->model)) {
        if (s->photos)
            return bind_photos(b, s, earlier ? &earlier->fit.shape : &wanted, f);
        f->array = s->arrays;
        f->stored_dtype = f->array->tensor.dtype;
        return fit_sample_array(b, port, f->array->samples, &f->fit);
    }
    f->array = has_separate_samples(s) ? NULL : find_named_array(s, port->name);
    if (!f->array && tn_model_input_count(b->model) == 1)
        f->array = find_only_input(b, s);
    if (!f->array)
        return no_such_array(s, port->name);
    if (earlier && bind_array(b, s, &earlier->fit.shape, f, samples) == TN_OK)
        return TN_OK;
    return bind_array(b, s, &wanted, f, samples);
}

static void bind_masks(const binder *b, const bound_source *bound, size_t inputs) {
    for (size_t i = 0; i < inputs; i++) {
        feed *f = &bound->feeds[i];
        if (!feed_is_ones(f))
            continue;
        const feed *masked = &bound->feeds[sole_data_input(b->model) - tn_model_input(b->model, 0)];
        f->fit.shape = mask_shape(tn_model_input(b->model, i), &masked->fit);
        f->count = tn_shape_count(&f->fit.shape);
    }
}

static tn_status bind_input(const binder *b, const bound_source *bound, size_t input,
                            const feed *earlier, size_t *samples) {
    const source *s = bound->source;
    const tn_port *port = tn_model_input(b->model, input);
    feed *f = &bound->feeds[input];
    *f = (feed){region_copy_text(b->memory, port->name), FEED_INPUT, port->dtype};
    if (!f->name)
        return TN_ERROR_MEMORY;
    if (!tn_dtype_size(port->dtype))
        return FAIL(TN_ERROR_UNSUPPORTED, "the model's input \"%s\" is not a tensor of numbers",
                    port->name);
    *samples = s->count;
    tn_status status = bind_setting(b, s, input, f);
    if (status == TN_END)
        status = bind_state(b, s, input, f);
    if (status == TN_END && b->limits)
        status = bind_sequence_input(b, bound, input, f);
    if (status != TN_END)
        return status;
    if (has_separate_samples(s) && sole_data_input(b->model) && port != sole_data_input(b->model)) {
        f->role = TEXT_MASK;
        return TN_OK;
    }
    TRY(bind_stored(b, s, port, earlier, f, samples));
    f->count = tn_shape_count(&f->fit.shape);
    TRY(find_pixels(s, *samples, f));
    return bind_affine(b, f);
}

static bool is_named_after(const stored_array *array, const char *input) {
    const char *file = path_name(array->file);
    size_t length = strlen(input);
    return strncmp(file, input, length) == 0 && file[length] == '.';
}

static const stored_array *array_of_input(const split_view *view, const char *input) {
    for (size_t i = 0; i < view->source_count; i++)
        if (is_named_after(view->sources[i].arrays, input))
            return view->sources[i].arrays;
    return NULL;
}

tn_status join_input_files(const binder *b, split_view *view) {
    size_t inputs = tn_model_input_count(b->model);
    bool joins = inputs > 1 && view->source_count == inputs, by_name = true;
    for (size_t i = 0; joins && i < inputs; i++)
        joins = view->sources[i].arrays && !view->sources[i].arrays->next &&
                !view->sources[i].photos && !view->sources[i].table && !view->sources[i].lines;
    if (!joins)
        return TN_OK;
    source *joined = region_copy(b->memory, view->sources, 1, sizeof *joined);
    stored_array *arrays = region_alloc(b->memory, inputs, sizeof *arrays);
    if (!joined || !arrays)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < inputs; i++)
        by_name &= array_of_input(view, tn_model_input(b->model, i)->name) != NULL;
    for (size_t i = 0; i < inputs; i++) {
        const char *name = tn_model_input(b->model, i)->name;
        arrays[i] = *(by_name ? array_of_input(view, name) : view->sources[i].arrays);
        arrays[i].name = region_copy_text(b->memory, name);
        arrays[i].next = i + 1 < inputs ? &arrays[i + 1] : NULL;
        if (!arrays[i].name)
            return TN_ERROR_MEMORY;
    }
    joined->arrays = arrays;
    *view = (split_view){joined, 1, joined->count};
    return TN_OK;
}

tn_status bind_inputs(const binder *b, const source *s, const bound_source *earlier,
                      bound_source *bound) {
    size_t inputs = tn_model_input_count(b->model);
    if (!inputs)
        return FAIL(TN_ERROR_MISMATCH, "the model has no input to feed");
    size_t room = inputs + (b->dataset->unlabelled ? 0 : tn_model_output_count(b->model) + 1);
    *bound = (bound_source){s, .feeds = region_alloc(b->memory, room, sizeof(feed)), inputs};
    if (!bound->feeds)
        return TN_ERROR_MEMORY;
    if (b->limits)
        TRY(bind_lengths(b, bound));
    for (size_t i = 0; i < inputs; i++) {
        size_t samples;
        TRY(bind_input(b, bound, i, earlier ? &earlier->feeds[i] : NULL, &samples));
        if (i > 0 && samples != bound->count)
            return FAIL(TN_ERROR_MISMATCH, "%s: some arrays have a batch axis and some do not",
                        s->path);
        bound->count = samples;
    }
    if (has_separate_samples(s))
        bind_masks(b, bound, inputs);
    return TN_OK;
}
