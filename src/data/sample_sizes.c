#include "data/sample_sizes.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "data/sample_arrays.h"
#include "model/model.h"
#include "plan/shapes.h"

enum {
    MOST_PHOTO_PIXELS = 1 << 24,
    PROBED_SIDE = 256,
    LARGEST_MULTIPLE = 128
};

typedef struct sizer {
    const binder *b;
    size_table *table;
    size_t inputs, main; /* The second is the index of sole_data_input(). */
    bool keeps_photos;   /* At sizes of their own. */
    int64_t multiple;    /* That their open sides must be; 0 until it is known. */
    shape_match *fits;   /* Of the current sample. */
    name_map by_key;
    region keys;
    photo_scratch photo;
} sizer;

feed feed_at_size(const bound_source *bound, size_t index, const sample_size *size) {
    feed f = bound->feeds[index];
    if (!size || f.kind != FEED_INPUT)
        return f;
    f.fit = size->fits[index];
    f.count = tn_shape_count(&f.fit.shape);
    if (f.affine.channels)
        f.affine.inner = feed_channel_run(&f, f.affine.channels);
    return f;
}

static void fit_masks(sizer *z, const bound_source *bound) {
    for (size_t i = 0; i < z->inputs; i++)
        if (feed_is_ones(&bound->feeds[i]))
            z->fits[i].shape = mask_shape(tn_model_input(z->b->model, i), &z->fits[z->main]);
}

/* Photos */

/* The axis of a sample that has its rows. Its columns follow. */
static int row_axis(const shape_match *fit) {
    return fit->shape.rank == 3 && fit->image.planar;
}

static bool is_open(const sizer *z, const shape_match *fit, int side) {
    const tn_shape *port = &tn_model_input(z->b->model, z->main)->shape;
    return port->rank < 0 || (fit->shape.rank > 1 && port->dims[1 + row_axis(fit) + side] < 0);
}

static void set_sides(sizer *z, const bound_source *bound, int64_t height, int64_t width) {
    shape_match *fit = &z->fits[z->main];
    if (is_open(z, fit, 0))
        fit->image.height = fit->shape.dims[row_axis(fit)] = height;
    if (is_open(z, fit, 1))
        fit->image.width = fit->shape.dims[row_axis(fit) + 1] = width;
    fit_masks(z, bound);
}

static tn_status infer_shapes(const sizer *z, const bound_source *bound, tn_batch *inputs,
                              tn_tensor *edges) {
    for (size_t i = 0; i < z->inputs; i++) {
        tn_tensor sketch = {bound->feeds[i].dtype, .shape = batch_shape_of(&z->fits[i].shape, 1),
                            edges /* Never read, but a batch takes no NULL. */};
        TRY(tn_batch_set(inputs, bound->feeds[i].name, &sketch));
    }
    return plan_infer_shapes(z->b->model->graph, inputs, edges);
}

/* A network that halves its images and doubles them again takes only multiples of some power of
 * two. Layers round up or down, so it is tried on both sides of a size that suits all. */
static tn_status find_multiple(sizer *z, const bound_source *bound) {
    tn_tensor *edges = mem_alloc(z->b->model->graph->edges.count, sizeof *edges);
    tn_batch *inputs = NULL;
    tn_status status = edges ? tn_batch_new(&inputs) : TN_ERROR_MEMORY;
    for (int64_t m = 1; status != TN_ERROR_MEMORY && !z->multiple && m <= LARGEST_MULTIPLE;
         m *= 2) {
        set_sides(z, bound, PROBED_SIDE + m, PROBED_SIDE - m);
        status = infer_shapes(z, bound, inputs, edges);
        set_sides(z, bound, PROBED_SIDE - m, PROBED_SIDE + m);
        if (status == TN_OK)
            status = infer_shapes(z, bound, inputs, edges);
        z->multiple = status == TN_OK ? m : 0;
    }
    z->multiple = MAX(z->multiple, 1); /* Running it will then tell what is wrong. */
    tn_batch_free(inputs);
    mem_free(edges);
    return status == TN_ERROR_MEMORY ? status : TN_OK;
}

/* `usual` has the sides that the model fixes, or else the limits. */
static double photo_scale(const sizer *z, const shape_match *usual, double height, double width) {
    double rows = (double)usual->image.height, columns = (double)usual->image.width;
    if (!is_open(z, usual, 0))
        return rows / height;
    if (!is_open(z, usual, 1))
        return columns / width;
    if (z->b->preprocess->resize == TN_RESIZE_NONE)
        return 1;
    return fmin(fmin(rows, columns) / fmin(height, width),
                fmax(rows, columns) / fmax(height, width));
}

/* One that cannot be read gets the usual size, and is named when its batch comes. */
static tn_status fit_photo(sizer *z, const bound_source *bound, size_t index) {
    const char *path = bound->source->photos[index];
    const shape_match *usual = &bound->feeds[z->main].fit;
    int64_t height, width;
    tn_status status = photo_read_size(&z->photo, path, &height, &width);
    if (status != TN_OK)
        return status == TN_ERROR_MEMORY ? status : TN_OK;
    double scale = photo_scale(z, usual, (double)height, (double)width);
    double rows = fmax(round((double)height * scale), 1);
    double columns = fmax(round((double)width * scale), 1);
    if (rows * columns > MOST_PHOTO_PIXELS)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "%s would go in with %.0f x %.0f pixels, and the limit is 2^24; --resize fit "
                    "with an --input-shape makes photos smaller",
                    path, columns, rows);
    z->table->shown[bound->first + index] = (photo_sides){(int32_t)rows, (int32_t)columns};
    if (!z->multiple)
        TRY(find_multiple(z, bound));
    set_sides(z, bound, (int64_t)round_up((size_t)rows, (size_t)z->multiple),
              (int64_t)round_up((size_t)columns, (size_t)z->multiple));
    return TN_OK;
}

static tn_status choose_photo_sizes(sizer *z, const bound_source *bound, bool crops_photos) {
    tn_resize resize = z->b->preprocess->resize;
    const shape_match *usual = &bound->feeds[z->main].fit;
    bool has_open_side = is_open(z, usual, 0) || is_open(z, usual, 1);
    z->keeps_photos =
        has_open_side && !crops_photos && (resize == TN_RESIZE_FIT || resize == TN_RESIZE_NONE);
    if (resize == TN_RESIZE_NONE && !has_open_side)
        return FAIL(TN_ERROR_ARGUMENT,
                    "photos cannot keep their own sizes, as the input \"%s\" takes only %" PRId64
                    " x %" PRId64 " pixels; --resize letterbox keeps their proportions",
                    bound->feeds[z->main].name, usual->image.width, usual->image.height);
    return TN_OK;
}

/* The table */

static tn_status fit_sample(sizer *z, const bound_source *bound, size_t index) {
    for (size_t i = 0; i < z->inputs; i++)
        z->fits[i] = bound->feeds[i].fit;
    const feed *f = &bound->feeds[z->main];
    if (bound->source->photos && z->keeps_photos)
        return fit_photo(z, bound, index);
    if (!f->array || !f->array->samples)
        return TN_OK;
    TRY(fit_sample_array(z->b, tn_model_input(z->b->model, z->main), &f->array->samples[index],
                         &z->fits[z->main]));
    fit_masks(z, bound);
    feed sized = feed_at_size(bound, z->main, &(sample_size){.fits = z->fits});
    if (f->affine.channels && !sized.affine.inner)
        return FAIL(TN_ERROR_MISMATCH, "%s has no axis for the %zu channels of the mean and std",
                    f->array->samples[index].origin, f->affine.channels);
    return TN_OK;
}

static tn_status find_size(const sample_size **out, sizer *z) {
    const char *key = "";
    size_t elements = 0;
    for (const shape_match *fit = z->fits; key && fit < z->fits + z->inputs; fit++) {
        key = region_format(&z->keys, "%s%s%d%d", key, shape_text(&fit->shape).text,
                            fit->stored_planar, fit->image.planar);
        elements += tn_shape_count(&fit->shape);
    }
    if (!key || (*out = name_map_get(&z->by_key, key)))
        return key ? TN_OK : TN_ERROR_MEMORY;
    size_table *table = z->table;
    sample_size *added = region_alloc(z->b->memory, 1, sizeof *added);
    if (!added || !(added->fits = region_copy(z->b->memory, z->fits, z->inputs, sizeof *z->fits)))
        return TN_ERROR_MEMORY;
    added->index = (uint32_t)table->count;
    table->elements[table->count] = elements;
    *out = table->sizes[table->count++] = added;
    return name_map_put(&z->by_key, key, added);
}

static bool has_own_sizes(const sizer *z, const bound_source *bound, const bound_source *first) {
    const stored_array *array = bound->feeds[z->main].array;
    bool differs = (bound->source->photos && z->keeps_photos) || (array && array->samples);
    for (size_t i = 0; i < z->inputs; i++)
        differs |= !shape_equal(&bound->feeds[i].fit.shape, &first->feeds[i].fit.shape);
    return differs;
}

static tn_status fill_table(sizer *z, const bound_source *bound, size_t total, const size_t *chosen,
                            size_t count) {
    size_table *table = z->table;
    region *memory = z->b->memory;
    table->of_sample = region_alloc(memory, total, sizeof *table->of_sample);
    table->shown = region_alloc(memory, total, sizeof *table->shown);
    table->sizes = region_alloc(memory, count, sizeof *table->sizes);
    table->elements = region_alloc(memory, count, sizeof *table->elements);
    z->fits = region_alloc(&z->keys, z->inputs, sizeof *z->fits);
    if (!table->of_sample || !table->shown || !table->sizes || !table->elements || !z->fits)
        return TN_ERROR_MEMORY;
    for (size_t rank = 0; rank < count; rank++) {
        size_t number = chosen ? chosen[rank] : rank;
        while (number >= bound->first + bound->count)
            bound++;
        TRY(context_poll(z->b->dataset->context));
        TRY(fit_sample(z, bound, number - bound->first));
        TRY(find_size(&table->of_sample[number], z));
    }
    return TN_OK;
}

tn_status find_sample_sizes(size_table *out, const binder *b, const bound_source *sources,
                            size_t source_count, const size_t *chosen, size_t count,
                            bool crops_photos) {
    const tn_port *main = sole_data_input(b->model);
    sizer z = {b, out, tn_model_input_count(b->model),
               main ? (size_t)(main - tn_model_input(b->model, 0)) : 0};
    const bound_source *last = &sources[source_count - 1];
    bool differ = false;
    for (const bound_source *bound = sources; !b->limits && bound <= last; bound++) {
        if (bound->source->photos)
            TRY(choose_photo_sizes(&z, bound, crops_photos));
        differ |= has_own_sizes(&z, bound, sources);
    }
    tn_status status =
        differ ? fill_table(&z, sources, last->first + last->count, chosen, count) : TN_OK;
    name_map_release(&z.by_key);
    region_release(&z.keys);
    photo_scratch_release(&z.photo);
    return status;
}
