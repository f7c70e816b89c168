#include "onnx/write_weights.h"

#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"

enum {
    FEWEST_HALVED_SCALES = 128
};

float *initializer_values(editor *e, const edge *initializer) {
    size_t count = tn_shape_count(&initializer->shape);
    float *values = mem_alloc(count, sizeof *values);
    if (values && initializer->parameter)
        parameter_spread(initializer->parameter, initializer->parameter->values, values);
    else if (values)
        memcpy(values, initializer->data, count * sizeof *values);
    edit_ok(e, values ? TN_OK : TN_ERROR_MEMORY);
    return values;
}

/* The integers take the floats' place. */
static int32_t *encode_all(editor *e, const edge *x, const tn_quantizer *q, bool from_zero_point) {
    float *values = initializer_values(e, x);
    grid g = quantizer_grid(q);
    channel_indexer map = quantizer_channels(q, &x->shape);
    channel_walk walk = {0, map.run};
    for (size_t i = 0, count = values ? tn_shape_count(&x->shape) : 0; i < count; i++) {
        encoding step = quantizer_encoding(q, channel_walk_next(&walk, &map, i));
        int32_t code = encode(&g, step, values[i]) - (from_zero_point ? step.zero_point : 0);
        memcpy(&values[i], &code, sizeof code);
    }
    return (int32_t *)(void *)values;
}

int32_t *initializer_codes(editor *e, const edge *initializer, const tn_quantizer *q) {
    return encode_all(e, initializer, q, false);
}

tn_dtype narrow_storage(const tn_quantizer *q, bool packed) {
    tn_dtype plain = plain_storage(q);
    if (packed || q->bits > 4)
        return plain;
    if (q->bits > 2)
        return plain == TN_INT8 ? FILE_INT4 : FILE_UINT4;
    return plain == TN_INT8 ? FILE_INT2 : FILE_UINT2;
}

tn_shape shape_of_encodings(const tn_quantizer *q, const tn_shape *weight) {
    if (q->block_size)
        return shape_of_blocks(weight, q->axis, q->block_size);
    return q->channels > 1 ? SHAPE((int64_t)q->channels) : (tn_shape){0};
}

/* Repeats each block's number for its elements. The axis counts from the end, as rows that were
 * looked up have more axes in front. */
static edge *spread_blocks(editor *e, edge *each, const tn_quantizer *q, const tn_shape *weight) {
    if (!q->block_size)
        return each;
    edge *first = edit_scalar(e, TN_INT64, 0);
    edge *end = edit_scalar(e, TN_INT64, weight->dims[q->axis]);
    edge *indices = EDIT(e, NULL, "Range", first, end, edit_scalar(e, TN_INT64, 1));
    edge *blocks = EDIT(e, NULL, "Div", indices, edit_scalar(e, TN_INT64, (int64_t)q->block_size));
    return edit_attribute(e, EDIT(e, NULL, "Gather", each, blocks), "axis", q->axis - weight->rank);
}

/* Packing skips zeros, so a pruned weight is stored as its distance from the zero point. The nodes
 * that add that back have no stem, which makes them part of the packing. */
static edge *write_offset_codes(editor *e, const edge *x, const tn_quantizer *q) {
    edge *codes = edit_edge(e, "quantized");
    const char *stem = e->stem;
    e->stem = NULL;
    int32_t *distances = encode_all(e, x, q, true);
    edge *sum = distances ? edit_integers(e, "quantized", TN_INT32, &x->shape, distances) : NULL;
    mem_free(distances);
    tn_shape shape = q->block_size ? shape_of_encodings(q, &x->shape)
                                   : shape_along(x->shape.rank, q->axis, q->channels);
    edge *offsets = edit_integers(e, "offset", TN_INT32, &shape, q->zero_point);
    sum = EDIT(e, NULL, "Add", sum, spread_blocks(e, offsets, q, &x->shape));
    e->stem = stem;
    return edit_attribute(e, EDIT(e, codes, "Cast", sum), "to", plain_storage(q));
}

edge *write_codes(editor *e, const edge *x, const tn_quantizer *q, bool packed) {
    if (packed && q->symmetry == TN_ASYMMETRIC && x->parameter && x->parameter->positions)
        return write_offset_codes(e, x, q);
    int32_t *numbers = initializer_codes(e, x, q);
    edge *codes = numbers
                      ? edit_integers(e, "quantized", narrow_storage(q, packed), &x->shape, numbers)
                      : NULL;
    mem_free(numbers);
    return codes;
}

bool has_half_scales(const tn_quantizer *q) {
    for (size_t c = 0; c < q->channels; c++) {
        uint16_t half;
        element_set_real(TN_FLOAT16, &half, 0, q->scale[c]);
        if (element_get_real(TN_FLOAT16, &half, 0) != q->scale[c])
            return false;
    }
    return q->channels >= FEWEST_HALVED_SCALES;
}

edge *write_scales(editor *e, const tn_quantizer *q, const tn_shape *shape) {
    tn_tensor contents = {TN_FLOAT32, .shape = *shape, (void *)q->scale};
    if (!has_half_scales(q))
        return edit_constant(e, "scale", &contents);
    edge *scales = edit_edge(e, "scale");
    if (!scales || !edit_ok(e, edge_set_contents(scales, &contents)))
        return NULL;
    scales->stored_dtype = TN_FLOAT16;
    return scales;
}

edge *widen_scales(editor *e, edge *scales) {
    return scales && scales->stored_dtype ? edit_cast(e, scales, TN_FLOAT32) : scales;
}

edge *write_zero_points(editor *e, const tn_quantizer *q, const tn_shape *shape, bool packed) {
    if (q->symmetry != TN_ASYMMETRIC)
        return NULL;
    return edit_integers(e, "zero_point", narrow_storage(q, packed), shape, q->zero_point);
}

edge *write_product(editor *e, edge *output, weight_parts parts, const tn_quantizer *q,
                    const tn_shape *weight) {
    edge *steps = edit_cast(e, parts.codes, TN_FLOAT32);
    if (parts.zero_points) {
        edge *zeros = edit_cast(e, parts.zero_points, TN_FLOAT32);
        steps = EDIT(e, NULL, "Sub", steps, spread_blocks(e, zeros, q, weight));
    }
    edge *scales = widen_scales(e, parts.scales);
    return EDIT(e, output, "Mul", steps, spread_blocks(e, scales, q, weight));
}

/* A disabled quantizer is noted, and no rewrite takes it for one that is still to be written. */
void write_note(editor *e, edge *x, const quantizer *q) {
    quantizer *copy = region_copy(&e->graph->memory, q, 1, sizeof *q);
    if (!edit_ok(e, copy ? TN_OK : TN_ERROR_MEMORY) || !copy || !x)
        return;
    copy->settings.enabled = false;
    x->quantizer = copy;
}
