/* MatMulNBits and GatherBlockQuantized. Their packed bytes become tensors of ONNX's own narrow
 * types, behind a DequantizeLinear in blocks. */
#include <inttypes.h>
#include <math.h>

#include "graph/integer_types.h"
#include "onnx/fused/expansions.h"

enum {
    ROWS_AT_ONCE = 64 /* When transposing, so that each line of the cache is written whole. */
};

/* A matrix of numbers of 2, 4 or 8 bits. Each row starts a byte, and low bits come first. */
typedef struct packed_rows {
    const edge *bytes;
    int64_t rows, columns, row_bytes;
    int bits;
} packed_rows;

static int take_bits(speller *s) {
    int64_t bits = take_int(s, "bits", 4);
    COVER(s, bits == 2 || bits == 4 || bits == 8, "has %" PRId64 " bits", bits);
    return (int)bits;
}

static tn_dtype narrow_dtype(int bits, bool is_signed) {
    return bits == 2   ? (is_signed ? FILE_INT2 : FILE_UINT2)
           : bits == 4 ? (is_signed ? FILE_INT4 : FILE_UINT4)
                       : (is_signed ? TN_INT8 : TN_UINT8);
}

static edge *take_stored(speller *s, int position, bool is_optional) {
    edge *e = (is_optional ? take_optional : take_input)(s, position);
    COVER(s, !e || e->data, "has an input %d that is computed, not stored", position);
    return e;
}

static void demand_count(speller *s, const edge *e, int64_t rows, int64_t columns) {
    size_t count;
    DEMAND(s,
           checked_multiply((size_t)rows, (size_t)columns, &count) &&
               count == tn_shape_count(&e->shape),
           "needs %" PRId64 " by %" PRId64 " elements in \"%.100s\", which has the shape %s", rows,
           columns, e->name, shape_text(&e->shape).text);
}

/* Signed numbers count from the middle of the range, which is the default zero point. */
static edge *unpack(speller *s, const packed_rows *p, const tn_shape *shape, bool transposes,
                    bool is_signed) {
    DEMAND(s, edge_file_dtype(p->bytes) == TN_UINT8, "needs uint8 in \"%.100s\"", p->bytes->name);
    demand_count(s, p->bytes, p->rows, p->row_bytes);
    edge *result = spell_stored(s, "integers", narrow_dtype(p->bits, is_signed), shape);
    const uint8_t *from = p->bytes->data;
    uint8_t *to = result->data;
    int mask = (1 << p->bits) - 1, middle = is_signed << (p->bits - 1);
    int64_t step = transposes ? ROWS_AT_ONCE : 1;
    for (int64_t first = 0; first < p->rows; first += step)
        for (int64_t j = 0, bit = 0; j < p->columns; j++, bit += p->bits)
            for (int64_t i = first; i < MIN(first + step, p->rows); i++)
                to[transposes ? j * p->rows + i : i * p->columns + j] =
                    (uint8_t)((from[i * p->row_bytes + bit / 8] >> bit % 8 & mask) - middle);
    return result;
}

/* Quantizers have float32 scales. `rows` is 1 for a copy, or else the result is transposed. */
static edge *widen_scales(speller *s, const edge *scales, const tn_shape *shape, int64_t rows) {
    DEMAND(s, scales->dtype == TN_FLOAT32, "needs floats in \"%.100s\"", scales->name);
    int64_t columns = (int64_t)tn_shape_count(shape) / rows;
    demand_count(s, scales, rows, columns);
    edge *result = spell_stored(s, "scales", TN_FLOAT32, shape);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            ((float *)result->data)[j * rows + i] = ((const float *)scales->data)[i * columns + j];
    return result;
}

static edge *whole_zero_points(speller *s, const edge *reals, const tn_shape *shape, int bits) {
    const float *numbers = widen_scales(s, reals, shape, shape->dims[1])->data;
    edge *result = spell_stored(s, "integers", narrow_dtype(bits, false), shape);
    for (size_t i = 0; i < tn_shape_count(shape); i++) {
        COVER(s,
              numbers[i] >= 0 && numbers[i] < (float)(1 << bits) && numbers[i] == rintf(numbers[i]),
              "has the zero point %g, which is none of its integers", (double)numbers[i]);
        ((uint8_t *)result->data)[i] = (uint8_t)numbers[i];
    }
    return result;
}

static void take_plain_order(speller *s, int64_t inputs, int64_t block) {
    const edge *groups = take_stored(s, 4, true);
    if (!groups)
        return;
    bool in_order = groups->dtype == TN_INT32 && tn_shape_count(&groups->shape) >= (size_t)inputs;
    for (int64_t i = 0; in_order && i < inputs; i++)
        in_order = ((const int32_t *)groups->data)[i] == i / block;
    COVER(s, in_order, "has blocks whose inputs are not neighbours (g_idx)");
}

static edge *dequantize_blocks(speller *s, quantized w, int64_t axis, int64_t block) {
    const char *spelling =
        spell_text(s, "DequantizeLinear axis=%" PRId64 " block_size=%" PRId64, axis, block);
    return OWN_OP(s, spelling, w.codes, w.scale, w.zero_point);
}

/* The file has [outputs, blocks, bytes], and the layer gets [inputs, outputs]. */
static edge *take_matrix(speller *s) {
    int64_t inputs = take_count(s, "K", 0), outputs = take_count(s, "N", 0);
    int64_t block = take_count(s, "block_size", 0), blocks = divide_up(inputs, block);
    int bits = take_bits(s);
    DEMAND(s, block >= 16 && !(block & (block - 1)),
           "needs a \"block_size\" that is a power of two from 16 on, not %" PRId64, block);
    take_plain_order(s, inputs, block);
    edge *bytes = take_stored(s, 1, false), *scales = take_stored(s, 2, false);
    const edge *zeros = take_stored(s, 3, true);
    COVER(s, tn_shape_count(&bytes->shape), "has an empty weight");
    const char *key =
        spell_text(s, "blocks %zu %zu %zu %" PRId64 " %" PRId64 " %" PRId64 " %d", bytes->index,
                   scales->index, zeros ? zeros->index + 1 : 0, inputs, outputs, block, bits);
    if (spell_recall(s, key))
        return spell_recall(s, key);
    tn_shape each = SHAPE(blocks, outputs);
    packed_rows codes = {bytes, outputs, inputs, blocks * block * bits / 8, bits};
    packed_rows offsets = {zeros, outputs, blocks, divide_up(blocks * bits, 8), bits};
    quantized w = {unpack(s, &codes, &SHAPE(inputs, outputs), true, !zeros)};
    w.scale = widen_scales(s, scales, &each, outputs);
    if (zeros)
        w.zero_point = zeros->dtype == TN_FLOAT32 ? whole_zero_points(s, zeros, &each, bits)
                                                  : unpack(s, &offsets, &each, true, false);
    edge *weight = with_name_of(s, dequantize_blocks(s, w, 0, block), bytes);
    return spell_remember(s, key, spell_cast(s, weight, edge_file_dtype(scales)));
}

void expand_block_product(speller *s) {
    take_only(s, "weight_prepacked", 0);
    take_int(s, "accuracy_level", 0); /* It lets a kernel round, and is no part of the meaning. */
    edge *x = take_input(s, 0), *y = LAYER(s, "MatMul", x, take_matrix(s));
    give_output(s, 0, spell_sum(s, y, take_optional(s, 5)));
}

static int64_t take_axis(speller *s, const char *name, int64_t fallback, int rank) {
    int64_t axis = take_int(s, name, fallback);
    DEMAND(s, axis >= -rank && axis < rank, "has %s=%" PRId64 " for a table of %d axes", name, axis,
           rank);
    return axis < 0 ? axis + rank : axis;
}

/* For a tensor of this shape that is packed along its last axis. */
static edge *unpack_table(speller *s, const edge *bytes, const tn_shape *shape, int bits,
                          bool is_signed) {
    int64_t columns = shape_last(shape);
    packed_rows rows = {bytes, shape_product(shape, 0, shape->rank - 1), columns,
                        divide_up(columns * bits, 8), bits};
    return unpack(s, &rows, shape, false, is_signed);
}

/* The table has a type of 4 bits, or else is packed into bytes. */
void expand_block_lookup(speller *s) {
    edge *stored = take_stored(s, 0, false), *indices = take_input(s, 1);
    edge *scales = take_stored(s, 2, false);
    quantized w = {stored, NULL, take_stored(s, 3, true)};
    tn_shape shape = stored->shape;
    int64_t picked = take_axis(s, "gather_axis", 0, shape.rank);
    int64_t axis = take_axis(s, "quantize_axis", 1, shape.rank);
    int64_t block = take_count(s, "block_size", 128);
    int bits = take_bits(s);
    bool is_packed = sub_byte_bits(stored->stored_dtype) != 4;
    COVER(s, tn_shape_count(&shape), "has an empty table");
    COVER(s, !is_packed || axis == shape.rank - 1, "packs and quantizes along different axes");
    shape.dims[shape.rank - 1] *= is_packed ? 8 / bits : 1;
    tn_shape each = shape;
    each.dims[axis] = divide_up(shape.dims[axis], block);
    w.scale = widen_scales(s, scales, &each, 1);
    if (is_packed)
        w.codes = unpack_table(s, stored, &shape, bits, !w.zero_point);
    if (is_packed && w.zero_point)
        w.zero_point = unpack_table(s, w.zero_point, &each, bits, false);
    edge *table = with_name_of(s, dequantize_blocks(s, w, axis, block), stored);
    edge *rows = LAYER(s, spell_text(s, "Gather axis=%" PRId64, picked), table, indices);
    give_output(s, 0, spell_cast(s, rows, edge_file_dtype(scales)));
}
