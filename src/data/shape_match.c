#include "data/shape_match.h"

#include <math.h>

#include "base/checked.h"
#include "graph/shape.h"

tn_shape sample_shape_of(const tn_shape *batch_shape) {
    tn_shape shape = {.rank = batch_shape->rank > 0 ? batch_shape->rank - 1 : batch_shape->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = batch_shape->dims[axis + 1];
    return shape;
}

tn_shape batch_shape_of(const tn_shape *sample, int64_t batch) {
    tn_shape shape = {.rank = MIN(sample->rank + 1, TN_MAX_RANK), .dims = {batch}};
    for (int axis = 1; axis < shape.rank; axis++)
        shape.dims[axis] = sample->dims[axis - 1];
    return shape;
}

bool close_shape(tn_shape *wanted, const tn_shape *given) {
    if (wanted->rank >= 0 && wanted->rank != given->rank)
        return false;
    for (int axis = 0; axis < wanted->rank; axis++)
        if (wanted->dims[axis] >= 0 && wanted->dims[axis] != given->dims[axis])
            return false;
    *wanted = *given;
    return true;
}

static tn_shape squeeze(const tn_shape *shape) {
    tn_shape squeezed = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1)
            squeezed.dims[squeezed.rank++] = shape->dims[axis];
    return squeezed;
}

static bool close_ignoring_ones(tn_shape *wanted, const tn_shape *given) {
    tn_shape core = squeeze(wanted), given_core = squeeze(given);
    if (!close_shape(&core, &given_core))
        return false;
    for (int axis = 0, next = 0; axis < wanted->rank; axis++)
        if (wanted->dims[axis] != 1)
            wanted->dims[axis] = core.dims[next++];
    return true;
}

static image_form form_with(const tn_shape *shape, bool planar) {
    const int64_t *dims = shape->dims;
    return planar ? (image_form){dims[1], dims[2], dims[0], true}
                  : (image_form){dims[0], dims[1], dims[2], false};
}

/* Of three axes, the shorter outer one holds the channels. */
static image_form guess_form(const tn_shape *shape) {
    if (shape->rank == 2)
        return (image_form){shape->dims[0], shape->dims[1], 1, false};
    if (shape->rank != 3)
        return (image_form){0};
    return form_with(shape, shape->dims[0] <= shape->dims[2]);
}

static bool fit_moving_channels(const tn_shape *stored, bool stored_planar, shape_match *fit) {
    image_form form = form_with(stored, stored_planar);
    tn_shape moved = stored_planar ? SHAPE(form.height, form.width, form.channels)
                                   : SHAPE(form.channels, form.height, form.width);
    if ((form.channels > MOST_COLOURS && form.channels >= MIN(form.height, form.width)) ||
        !close_shape(&fit->shape, &moved))
        return false;
    fit->image = form_with(&moved, !stored_planar);
    fit->stored_planar = stored_planar;
    return true;
}

/* A signal is a picture of one row. Two fixed sizes that are about alike are more likely those of
 * a grey picture, which must not be turned over. */
static bool fit_moving_signal(const tn_shape *stored, shape_match *fit) {
    int64_t first = stored->dims[0], last = stored->dims[1];
    tn_shape moved = SHAPE(last, first);
    if ((shape_is_valid(&fit->shape) && 4 * MIN(first, last) > MAX(first, last)) ||
        !close_shape(&fit->shape, &moved))
        return false;
    fit->image = (image_form){1, MAX(first, last), MIN(first, last), last < first};
    fit->stored_planar = !fit->image.planar;
    return true;
}

static bool fit_flat(const tn_shape *stored, tn_shape *wanted) {
    tn_shape flat = SHAPE((int64_t)tn_shape_count(stored));
    return close_ignoring_ones(wanted, &flat) ||
           (squeeze(stored).rank == 1 && shape_is_valid(wanted) &&
            tn_shape_count(wanted) == tn_shape_count(stored));
}

bool match_array(const tn_shape *stored, const tn_shape *wanted, shape_match *fit) {
    *fit = (shape_match){.shape = *wanted};
    if (!close_shape(&fit->shape, stored) && !close_ignoring_ones(&fit->shape, stored)) {
        if (stored->rank == 3 &&
            (fit_moving_channels(stored, false, fit) || fit_moving_channels(stored, true, fit)))
            return true;
        if (stored->rank == 2 && fit_moving_signal(stored, fit))
            return true;
        if (!fit_flat(stored, &fit->shape))
            return false;
    }
    fit->image = guess_form(fit->shape.rank == 1 ? stored : &fit->shape);
    fit->stored_planar = fit->image.planar;
    return true;
}

/* Whether one is the other, scaled by a whole factor. */
static bool is_alike(const image_form *a, const image_form *b) {
    int64_t low = MIN(a->height, b->height), high = MAX(a->height, b->height);
    int64_t narrow = a->height < b->height ? a->width : b->width;
    int64_t wide = a->height < b->height ? b->width : a->width;
    return low > 0 && narrow > 1 && high % low == 0 && wide % narrow == 0 &&
           wide / narrow == high / low;
}

bool match_map(const tn_shape *stored, const image_form *input, const tn_shape *output,
               shape_match *fit) {
    if (stored->rank != 2 && stored->rank != 3)
        return false;
    image_form form = stored->rank == 2 ? guess_form(stored) : form_with(stored, input->planar);
    if (stored->rank == 3 && !is_alike(&form, input))
        form = form_with(stored, !input->planar);
    if (!is_alike(&form, input))
        return false;
    *fit = (shape_match){*stored, form, form.planar};
    tn_shape wanted = *output;
    shape_match moved = {.shape = *output};
    if (stored->rank == 3 && !close_shape(&wanted, stored) &&
        fit_moving_channels(stored, form.planar, &moved))
        *fit = moved;
    return true;
}

static bool is_grey_or_rgb(int64_t channels) {
    return channels == 1 || channels == 3;
}

/* A flat input is taken for a square picture, grey or else in colour. */
static bool fit_flat_photo(int64_t size, shape_match *fit) {
    for (int64_t channels = 1; channels <= 3 && size > 0; channels += 2) {
        int64_t side = llround(sqrt((double)size / (double)channels));
        fit->image = (image_form){side, side, channels, false};
        if (side * side * channels == size)
            return true;
    }
    return false;
}

bool match_photo(int height, int width, const tn_shape *wanted, shape_match *fit) {
    *fit = (shape_match){.shape = wanted->rank < 0 ? SHAPE(-1, -1, -1) : *wanted};
    tn_shape *shape = &fit->shape;
    if (shape->rank == 1)
        return shape_is_valid(shape) && fit_flat_photo(shape->dims[0], fit);
    if (shape->rank != 2 && shape->rank != 3)
        return false;
    bool planar =
        shape->rank == 3 && (is_grey_or_rgb(shape->dims[0]) || !is_grey_or_rgb(shape->dims[2]));
    tn_shape fallback = planar ? SHAPE(3, height, width) : SHAPE(height, width, 3);
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0)
            shape->dims[axis] = fallback.dims[axis];
    fit->image = shape->rank == 2 ? guess_form(shape) : form_with(shape, planar);
    return shape_is_valid(shape) && tn_shape_count(shape) && is_grey_or_rgb(fit->image.channels);
}
