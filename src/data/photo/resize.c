/* Separable resampling in fixed point: along one axis, rounded to bytes, then along the other. */
#include <math.h>

#include "base/checked.h"
#include "data/photo/picture.h"

enum {
    WEIGHT_BITS = 22,
    HALF = 1 << (WEIGHT_BITS - 1),
    STRIP = 32 * RGB /* Bytes of a row that are summed together. */
};

/* The stored pixels behind one resized pixel. */
typedef struct taps {
    int32_t first, count;
    int32_t weights[];
} taps;

typedef struct axis_filter {
    tn_filter filter;
    int64_t stored;
    resized_axis axis;
    double scale;   /* Stored pixels for each resized one. */
    double stretch; /* The filter widens when shrinking, against aliasing. */
    double reach;
    size_t taps_size;
    uint8_t *table;
} axis_filter;

static double filter_at(tn_filter filter, double x) {
    x = fabs(x);
    if (filter != TN_FILTER_BICUBIC)
        return x < 1 ? 1 - x : 0;
    if (x < 1) /* Keys' cubic, with a = -0.5. */
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static axis_filter describe(tn_filter filter, int64_t stored, resized_axis axis) {
    axis_filter f = {filter, stored, axis, (double)stored / (double)axis.size};
    f.stretch = filter == TN_FILTER_OPENCV ? 1 : MAX(f.scale, 1);
    f.reach = f.stretch * (filter == TN_FILTER_BICUBIC ? 2 : 1);
    f.taps_size = sizeof(taps) + (2 * (size_t)ceil(f.reach) + 1) * sizeof(int32_t);
    return f;
}

static taps *taps_of(const axis_filter *f, int64_t pixel) {
    return (taps *)(f->table + (size_t)pixel * f->taps_size);
}

static void fill_table(const axis_filter *f) {
    double shrink = 1 / f->stretch;
    for (int64_t pixel = 0; pixel < f->axis.count; pixel++) {
        taps *t = taps_of(f, pixel);
        double centre = ((double)(f->axis.first + pixel) + 0.5) * f->scale, sum = 0;
        t->first = (int32_t)MAX(centre - f->reach + 0.5, 0);
        t->count = (int32_t)MIN(centre + f->reach + 0.5, (double)f->stored) - t->first;
        for (int i = 0; i < t->count; i++)
            sum += filter_at(f->filter, (t->first + i - centre + 0.5) * shrink);
        for (int i = 0; i < t->count; i++) {
            double weight = filter_at(f->filter, (t->first + i - centre + 0.5) * shrink) / sum;
            t->weights[i] = (int32_t)lround(weight * (1 << WEIGHT_BITS));
        }
    }
}

static uint8_t to_byte(int32_t sum) {
    return (uint8_t)MIN(MAX(sum, 0) >> WEIGHT_BITS, 255);
}

static inline void resize_row(const axis_filter *f, const uint8_t *from, int64_t step, int channels,
                              uint8_t *to) {
    for (int64_t x = 0; x < f->axis.count; x++) {
        const taps *t = taps_of(f, x);
        int32_t sums[RGB] = {HALF, HALF, HALF};
        for (int i = 0; i < t->count; i++) {
#pragma GCC unroll 3
            for (int channel = 0; channel < channels; channel++)
                sums[channel] += from[(t->first + i) * step + channel] * t->weights[i];
        }
#pragma GCC unroll 3
        for (int channel = 0; channel < channels; channel++)
            *to++ = to_byte(sums[channel]);
    }
}

/* `from` is the first of the taps' rows, and the result goes to row `y`. */
static void blend_rows(const taps *t, const uint8_t *from, int channels, const picture *to,
                       int64_t y) {
    int64_t row_size = to->width * channels;
    uint8_t *pixel = to->origin + y * to->row_step;
    for (int64_t start = 0; start < row_size; start += STRIP) {
        int64_t width = MIN(STRIP, row_size - start);
        int32_t sums[STRIP] = {0};
        for (int i = 0; i < t->count; i++)
#pragma omp simd
            for (int64_t x = 0; x < width; x++)
                sums[x] += from[i * row_size + start + x] * t->weights[i];
        for (int64_t x = 0; x < width; x += channels, pixel += to->column_step)
            for (int channel = 0; channel < channels; channel++)
                pixel[channel] = to_byte(sums[x + channel] + HALF);
    }
}

static tn_status resize_across_first(photo_scratch *scratch, const picture *from, int channels,
                                     tn_filter filter, resized_axis rows, resized_axis columns,
                                     const picture *to) {
    axis_filter across = describe(filter, from->width, columns);
    axis_filter down = describe(filter, from->height, rows);
    size_t across_bytes = (size_t)columns.count * across.taps_size;
    TRY(buffer_resize(&scratch->weights, across_bytes + (size_t)rows.count * down.taps_size));
    across.table = scratch->weights.data;
    down.table = across.table + across_bytes;
    fill_table(&across);
    fill_table(&down);

    const taps *last = taps_of(&down, rows.count - 1);
    int64_t top = taps_of(&down, 0)->first, bottom = last->first + last->count;
    int64_t row_size = columns.count * channels;
    TRY(buffer_resize(&scratch->narrowed, (size_t)((bottom - top) * row_size)));
    uint8_t *narrowed = scratch->narrowed.data;
    for (int64_t y = top; y < bottom; y++) {
        const uint8_t *row = from->origin + y * from->row_step;
        if (channels == RGB)
            resize_row(&across, row, from->column_step, RGB, narrowed + (y - top) * row_size);
        else
            resize_row(&across, row, from->column_step, 1, narrowed + (y - top) * row_size);
    }
    for (int64_t y = 0; y < rows.count; y++) {
        const taps *t = taps_of(&down, y);
        blend_rows(t, narrowed + (t->first - top) * row_size, channels, to, y);
    }
    return TN_OK;
}

tn_status picture_resize(photo_scratch *scratch, const picture *from, int channels,
                         tn_filter filter, resized_axis rows, resized_axis columns, picture to) {
    picture in = *from, out = {to.origin, rows.count, columns.count, to.row_step, to.column_step};
    /* The order shows in the rounding. This is the rule of Pillow 13. */
    if (in.height - rows.size <= MAX(0, 2 * (in.width - columns.size)))
        return resize_across_first(scratch, &in, channels, filter, rows, columns, &out);
    picture_transpose(&in);
    picture_transpose(&out);
    return resize_across_first(scratch, &in, channels, filter, columns, rows, &out);
}
