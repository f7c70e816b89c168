#include "constrain/quantizer.h"

#include <float.h>

enum {
    FEWEST_BITS = 2,
    MOST_BITS = 16
};

grid quantizer_grid(const tn_quantizer *q) {
    grid g = {q->lowest, q->highest, q->symmetry != TN_ASYMMETRIC};
    if (g.lowest || g.highest)
        return g;
    bool is_signed = q->symmetry == TN_SYMMETRIC || q->symmetry == TN_SYMMETRIC_STRICT;
    g.highest = (1 << (q->bits - is_signed)) - 1;
    g.lowest = is_signed ? -g.highest - (q->symmetry == TN_SYMMETRIC) : 0;
    return g;
}

static void track(quantizer *q, const grid *g, const parameter *p) {
    channel_indexer map = quantizer_channels(&q->settings, &p->info.shape);
    map.positions = p->positions;
    span_channels(g, &map, p->values, p->info.survivors, q->scale, q->real_zero_point);
}

const tn_quantizer *quantizer_of(const edge *e) {
    quantizer *q = e ? e->quantizer : NULL;
    if (!q)
        return NULL;
    grid g = quantizer_grid(&q->settings);
    float step = ldexpf(1, -q->settings.bits);
    if (q->settings.range == TN_RANGE_TRACKED)
        track(q, &g, e->parameter);
    for (size_t c = 0; c < q->settings.channels; c++) {
        if (q->width)
            q->scale[c] = learned_scale(q->width->values[c], step);
        if (q->zero)
            q->real_zero_point[c] = learned_zero_point(&g, q->zero->values[c], step);
        q->zero_point[c] = (int32_t)q->real_zero_point[c];
    }
    return &q->settings;
}

tn_status quantizer_check_grid(const tn_quantizer *q) {
    if (q->bits < FEWEST_BITS || q->bits > MOST_BITS)
        return FAIL(TN_ERROR_ARGUMENT, "has %d bits, but needs %d to %d", q->bits, FEWEST_BITS,
                    MOST_BITS);
    if ((unsigned)q->symmetry > TN_SYMMETRIC_UNSIGNED || (unsigned)q->range > TN_RANGE_DYNAMIC)
        return FAIL(TN_ERROR_ARGUMENT, "has an unknown symmetry or kind of range");
    grid used = quantizer_grid(q);
    grid all = quantizer_grid(&(tn_quantizer){.bits = q->bits, .symmetry = q->symmetry});
    if (used.lowest < all.lowest || used.highest > all.highest || used.highest < 1 ||
        used.lowest >= used.highest || (used.symmetric && used.lowest > 0))
        return FAIL(TN_ERROR_ARGUMENT,
                    "uses the integers %d to %d, which is no range around its zero point within "
                    "%d to %d",
                    used.lowest, used.highest, all.lowest, all.highest);
    return TN_OK;
}

static tn_status check_blocks(const edge *e, const tn_quantizer *q) {
    if (!edge_is_initializer(e))
        return FAIL(TN_ERROR_MISMATCH, "has a block_size, which only a weight's can have");
    if (q->range == TN_RANGE_LEARNED)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "has a block_size, so its range cannot be learned: fix it or track it");
    if (q->axis < 0 || q->axis >= e->shape.rank)
        return FAIL(TN_ERROR_ARGUMENT, "has the axis %d, which the tensor lacks", q->axis);
    tn_shape blocks = shape_of_blocks(&e->shape, q->axis, q->block_size);
    if (tn_shape_count(&blocks) != q->channels)
        return FAIL(TN_ERROR_MISMATCH,
                    "has %zu channels, but the shape %s has %zu blocks of %zu along axis %d",
                    q->channels, shape_text(&e->shape).text, tn_shape_count(&blocks), q->block_size,
                    q->axis);
    return TN_OK;
}

static tn_status check_dynamic(const edge *e, const tn_quantizer *q) {
    if (edge_is_initializer(e))
        return FAIL(TN_ERROR_MISMATCH,
                    "has a dynamic range, which only an activation's can have: track it instead");
    grid g = quantizer_grid(q);
    if (q->bits != 8 || g.symmetric || g.lowest != 0 || g.highest != UINT8_MAX || q->channels != 1)
        return FAIL(TN_ERROR_ARGUMENT, "has a dynamic range, so it needs 8 asymmetric bits, all "
                                       "integers from 0 to 255, and one channel");
    return TN_OK;
}

static tn_status check_channels(const edge *e, const tn_quantizer *q) {
    if (q->channels < 1 || q->channels > (size_t)MOST_ELEMENTS)
        return FAIL(TN_ERROR_ARGUMENT, "has %zu channels", q->channels);
    if (q->block_size)
        return check_blocks(e, q);
    if (q->channels == 1)
        return TN_OK;
    if (q->axis < 0 || q->axis >= (e->shape.rank < 0 ? TN_MAX_RANK : e->shape.rank))
        return FAIL(TN_ERROR_ARGUMENT, "has the axis %d, which the tensor lacks", q->axis);
    int64_t size = e->shape.rank < 0 ? -1 : e->shape.dims[q->axis];
    if (size >= 0 && (size_t)size != q->channels)
        return FAIL(TN_ERROR_MISMATCH, "has %zu channels on axis %d, but the shape is %s",
                    q->channels, q->axis, shape_text(&e->shape).text);
    return TN_OK;
}

static tn_status check_encodings(const tn_quantizer *q) {
    if (!q->scale)
        return FAIL(TN_ERROR_ARGUMENT, "has no scale");
    grid g = quantizer_grid(q);
    for (size_t c = 0; c < q->channels; c++) {
        encoding e = quantizer_encoding(q, c);
        if (!(e.scale >= FLT_MIN && e.scale <= FLT_MAX))
            return FAIL(TN_ERROR_ARGUMENT, "has the scale %g, which must be positive and finite",
                        (double)e.scale);
        if (g.symmetric ? e.zero_point != 0 : e.zero_point < g.lowest || e.zero_point > g.highest)
            return FAIL(TN_ERROR_ARGUMENT, "has the zero point %d, which must be from %d to %d",
                        e.zero_point, g.symmetric ? 0 : g.lowest, g.symmetric ? 0 : g.highest);
    }
    return TN_OK;
}

static tn_status check(const edge *e, const tn_quantizer *q) {
    TRY(quantizer_check_grid(q));
    TRY(check_channels(e, q));
    if (e->dtype != TN_UNDEFINED && e->dtype != TN_FLOAT32)
        return FAIL(TN_ERROR_MISMATCH, "needs a float tensor, not %s", tn_dtype_name(e->dtype));
    if (q->range == TN_RANGE_DYNAMIC)
        return check_dynamic(e, q);
    if (q->range != TN_RANGE_TRACKED)
        return check_encodings(q);
    return e->parameter ? TN_OK
                        : FAIL(TN_ERROR_MISMATCH, "can track the range of a parameter only");
}

tn_status quantizer_check(const edge *e, const tn_quantizer *q) {
    tn_status status = check(e, q);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "the quantizer of \"%s\"", e->name);
}

/* Setting the same quantizer again and again must not grow the region. */
static quantizer *make_room(graph *g, quantizer *old, size_t channels) {
    if (old && old->capacity >= channels)
        return old;
    quantizer *q = region_alloc(&g->memory, 1, sizeof *q);
    float *reals = region_alloc(&g->memory, channels, 2 * sizeof *reals);
    int32_t *integers = region_alloc(&g->memory, channels, sizeof *integers);
    if (!q || !reals || !integers)
        return NULL;
    *q = old ? *old : (quantizer){0};
    q->scale = reals;
    q->real_zero_point = reals + channels;
    q->zero_point = integers;
    q->capacity = channels;
    return q;
}

tn_status quantizer_attach(graph *g, edge *e, const tn_quantizer *q) {
    quantizer *own = make_room(g, e->quantizer, q->channels);
    if (!own)
        return TN_ERROR_MEMORY;
    bool is_given = q->range != TN_RANGE_TRACKED && q->range != TN_RANGE_DYNAMIC;
    for (size_t c = 0; c < q->channels; c++) {
        encoding given = is_given ? quantizer_encoding(q, c) : (encoding){1, 0};
        own->scale[c] = given.scale;
        own->zero_point[c] = given.zero_point;
        own->real_zero_point[c] = (float)given.zero_point;
    }
    tn_quantizer settings = *q;
    grid used = quantizer_grid(q);
    settings.size = sizeof settings;
    settings.tensor = e->name;
    settings.lowest = used.lowest;
    settings.highest = used.highest;
    settings.axis = q->channels > 1 ? q->axis : 0;
    settings.block_size = q->channels > 1 ? MIN(q->block_size, (size_t)MOST_ELEMENTS) : 0;
    settings.scale = own->scale;
    settings.zero_point = own->zero_point;
    own->settings = settings;
    e->quantizer = own;
    g->quantizer_version++;
    return TN_OK;
}

tn_status quantizer_span_blocks(graph *g, edge *e) {
    if (!e->quantizer || !e->quantizer->settings.block_size)
        return TN_OK;
    tn_quantizer settings = e->quantizer->settings;
    tn_range range = settings.range;
    channel_indexer map = quantizer_channels(&settings, &e->shape);
    settings.channels = map.channels;
    settings.range = TN_RANGE_TRACKED;
    TRY(quantizer_attach(g, e, &settings));
    quantizer *q = e->quantizer;
    const parameter *p = e->parameter;
    grid used = quantizer_grid(&settings);
    map.positions = p ? p->positions : NULL;
    span_channels(&used, &map, p ? p->values : e->data,
                  p ? p->info.survivors : tn_shape_count(&e->shape), q->scale, q->real_zero_point);
    for (size_t c = 0; c < map.channels; c++)
        q->zero_point[c] = (int32_t)q->real_zero_point[c];
    q->settings.range = range;
    return TN_OK;
}
