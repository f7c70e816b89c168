#include "onnx/write_tables.h"

#include "base/memory.h"
#include "graph/dtype.h"

enum {
    /* Below this, the nodes that take bytes apart would cost more than they save. */
    FEWEST_SHARING = 4096
};

static bool differs_by_row(const tn_quantizer *q) {
    return q->block_size || (q->channels > 1 && q->axis == 0);
}

/* So that the encodings of the rows that were looked up broadcast to them. */
static tn_shape shape_for_lookups(const tn_quantizer *q, const tn_shape *table) {
    return differs_by_row(q) && !q->block_size ? SHAPE(table->dims[0], 1)
                                               : shape_of_encodings(q, table);
}

static int numbers_per_byte(const tn_quantizer *q, const tn_shape *shape, bool packed) {
    if (packed || shape->rank != 2 || tn_shape_count(shape) < FEWEST_SHARING)
        return 1;
    int count = q->bits <= 2 ? 4 : q->bits <= 4 ? 2 : 1;
    while (shape->dims[1] % count)
        count /= 2;
    return count;
}

static int digit_base(int per_byte) {
    return 1 << 8 / per_byte;
}

/* What makes signed integers digits. */
static int digit_offset(const tn_quantizer *q, int per_byte) {
    return q->lowest < 0 ? digit_base(per_byte) / 2 : 0;
}

static edge *write_digits(editor *e, const char *suffix, const int32_t *numbers,
                          const tn_shape *shape, int per_byte, int offset) {
    size_t width = (size_t)(shape->dims[1] / per_byte);
    tn_tensor contents = {TN_UINT8, .shape = SHAPE(shape->dims[0], (int64_t)width)};
    uint8_t *bytes = contents.data = mem_alloc(tensor_bytes(&contents), 1);
    edge *stored = NULL;
    if (edit_ok(e, bytes && numbers ? TN_OK : TN_ERROR_MEMORY) && bytes && numbers) {
        for (size_t row = 0; row < (size_t)shape->dims[0]; row++)
            for (int shift = 0; shift < 8; shift += 8 / per_byte)
                for (size_t j = 0; j < width; j++)
                    bytes[row * width + j] |= (uint8_t)((*numbers++ + offset) << shift);
        stored = edit_constant(e, suffix, &contents);
    }
    mem_free(bytes);
    return stored;
}

static edge *write_table_zero_points(editor *e, const tn_quantizer *q, const tn_shape *shape,
                                     int per_byte) {
    return per_byte > 1 && q->symmetry == TN_ASYMMETRIC
               ? write_digits(e, "zero_point", q->zero_point, shape, per_byte, 0)
               : write_zero_points(e, q, shape, true);
}

stored_table write_table(editor *e, const edge *table, bool packed) {
    const tn_quantizer *q = &table->quantizer->settings;
    tn_shape each = shape_for_lookups(q, &table->shape);
    stored_table stored = {.codes_per_byte = numbers_per_byte(q, &table->shape, packed),
                           .zero_points_per_byte = numbers_per_byte(q, &each, packed)};
    if (packed) {
        stored.parts.codes = write_codes(e, table, q, true);
    } else {
        int per_byte = stored.codes_per_byte;
        int32_t *codes = initializer_codes(e, table, q);
        if (per_byte > 1)
            stored.parts.codes = write_digits(e, "quantized", codes, &table->shape, per_byte,
                                              digit_offset(q, per_byte));
        else if (codes)
            stored.parts.codes =
                edit_integers(e, "quantized", plain_storage(q), &table->shape, codes);
        mem_free(codes);
    }
    stored.parts.scales = write_scales(e, q, &each);
    stored.parts.zero_points = write_table_zero_points(e, q, &each, stored.zero_points_per_byte);
    return stored;
}

static edge *as_bytes(editor *e, edge *integers, const tn_quantizer *q) {
    return integers && integers->stored_dtype ? edit_cast(e, integers, plain_storage(q)) : integers;
}

stored_table write_shared_table(editor *e, const edge *table, weight_parts parts, bool packed) {
    const tn_quantizer *q = &table->quantizer->settings;
    if (!q->block_size) { /* The layer's are a list, and are not fused if they are shared. */
        tn_shape each = shape_for_lookups(q, &table->shape);
        parts.scales = write_scales(e, q, &each);
        parts.zero_points = write_zero_points(e, q, &each, packed);
    }
    parts.codes = as_bytes(e, parts.codes, q);
    parts.zero_points = as_bytes(e, parts.zero_points, q);
    return (stored_table){parts, 1, 1};
}

static edge *split_digits(editor *e, edge *bytes, int per_byte, int offset) {
    if (per_byte == 1)
        return bytes;
    edge *numbers = edit_cast(e, bytes, TN_INT32), *digits[4];
    int base = digit_base(per_byte);
    for (int k = 0, power = 1; k < per_byte; k++, power *= base) {
        digits[k] = k ? EDIT(e, NULL, "Div", numbers, edit_scalar(e, TN_INT32, power)) : numbers;
        if (k + 1 < per_byte)
            digits[k] = EDIT(e, NULL, "Mod", digits[k], edit_scalar(e, TN_INT32, base));
    }
    numbers = edit_attribute(e, edit_node(e, NULL, "Concat", digits, per_byte), "axis", -1);
    return offset ? EDIT(e, NULL, "Sub", numbers, edit_scalar(e, TN_INT32, offset)) : numbers;
}

void write_lookup(editor *e, const node *lookup, const stored_table *stored) {
    const edge *table = lookup->inputs[0];
    const tn_quantizer *q = &table->quantizer->settings;
    edge *ids = lookup->inputs[1], *result = lookup->outputs[0];
    weight_parts rows = stored->parts;
    e->stem = result->name;
    rows.codes = EDIT(e, NULL, "Gather", rows.codes, ids);
    if (!rows.codes)
        return;
    rows.codes->producer->name = lookup->name;
    int per_byte = stored->codes_per_byte;
    if (q->channels == 1 && per_byte == 1) { /* What follows may then stay in integers. */
        tn_shape scalar = {0};
        EDIT(e, result, "DequantizeLinear", rows.codes, rows.scales,
             edit_integers(e, "zero_point", plain_storage(q), &scalar, q->zero_point));
        return;
    }
    rows.codes = split_digits(e, rows.codes, per_byte, digit_offset(q, per_byte));
    if (differs_by_row(q) && (rows.scales = EDIT(e, NULL, "Gather", rows.scales, ids)))
        rows.scales->stored_dtype = stored->parts.scales->stored_dtype;
    if (differs_by_row(q) && rows.zero_points)
        rows.zero_points = split_digits(e, EDIT(e, NULL, "Gather", rows.zero_points, ids),
                                        stored->zero_points_per_byte, 0);
    write_product(e, result, rows, q, &table->shape);
}

static const float *dense_values(const edge *e) {
    const parameter *p = e->parameter;
    return !p ? e->data : p->positions || p->info.clusters ? NULL : p->values;
}

static bool have_same_form(const matrix_layer *layer, const edge *table) {
    const edge *weight = layer->weight;
    const tn_quantizer *a = &weight->quantizer->settings, *b = &table->quantizer->settings;
    int flip = layer->input_axis == 0;
    return weight->shape.dims[flip] == table->shape.dims[0] &&
           weight->shape.dims[!flip] == table->shape.dims[1] && a->bits == b->bits &&
           a->symmetry == b->symmetry && a->lowest == b->lowest && a->highest == b->highest &&
           a->channels == b->channels && a->block_size == b->block_size &&
           (a->channels == 1 || (a->axis ^ flip) == b->axis);
}

static bool round_alike(const matrix_layer *layer, const edge *table) {
    const edge *weight = layer->weight;
    const tn_quantizer *a = &weight->quantizer->settings, *b = &table->quantizer->settings;
    const float *x = dense_values(weight), *y = dense_values(table);
    grid g = quantizer_grid(a);
    channel_indexer of_x = quantizer_channels(a, &weight->shape);
    channel_indexer of_y = quantizer_channels(b, &table->shape);
    if (!x || !y || !of_x.channels || !of_y.channels)
        return false;
    size_t rows = (size_t)table->shape.dims[0], columns = (size_t)table->shape.dims[1];
    for (size_t j = 0; j < rows * columns; j++) {
        size_t i = layer->input_axis ? j : j % columns * rows + j / columns;
        encoding own = quantizer_encoding(a, channel_of(&of_x, i));
        encoding other = quantizer_encoding(b, channel_of(&of_y, j));
        if (own.scale != other.scale || own.zero_point != other.zero_point ||
            encode(&g, own, x[i]) != encode(&g, own, y[j]))
            return false;
    }
    return true;
}

bool tie_to_table(editor *e, const matrix_layer *layer, edge *table) {
    edge *weight = layer->weight;
    if (weight == table || !have_same_form(layer, table) || !round_alike(layer, table))
        return false;
    e->before = e->graph->first;
    weight->quantizer = NULL;
    return EDIT(e, weight, layer->input_axis ? "Identity" : "Transpose", table) != NULL;
}
