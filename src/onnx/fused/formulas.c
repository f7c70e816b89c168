#include "onnx/fused/formulas.h"

edge *spell_cast(speller *s, edge *x, tn_dtype dtype) {
    COVER(s, tn_dtype_size(dtype), "reads a tensor whose type the file does not show");
    return known_dtype(s, x) == dtype ? x : OP(s, spell_text(s, "Cast to=%d", (int)dtype), x);
}

edge *spell_sum(speller *s, edge *x, edge *addend) {
    return addend ? OP(s, "Add", x, addend) : x;
}

edge *spell_scaled(speller *s, edge *x, double factor) {
    return factor == 1 ? x : OP(s, "Mul", x, spell_number(s, known_dtype(s, x), factor));
}

edge *spell_transpose(speller *s, edge *x, const int *order, int rank) {
    const char *spelling = "Transpose perm";
    bool moves = false;
    for (int i = 0; i < rank; i++) {
        spelling = spell_text(s, "%s%c%d", spelling, i ? ',' : '=', order[i]);
        moves |= order[i] != i;
    }
    return moves ? OP(s, spelling, x) : x;
}

edge *spell_size(speller *s, edge *x, int axis) {
    edge *shape = OP(s, "Shape", x);
    return OP(s, "Gather", shape, spell_integer(s, axis));
}

edge *spell_width(speller *s, edge *x) {
    int64_t width = known_shape(s, x).width;
    return width < 0 ? spell_size(s, x, -1) : spell_integer(s, width);
}

edge *spell_batch(speller *s, edge *x) {
    return spell_size(s, known_shape(s, x).rows, 0);
}

edge *spell_tokens(speller *s, edge *x) {
    return spell_size(s, known_shape(s, x).rows, 1);
}

edge *spell_range(speller *s, edge *count) {
    edge *start = spell_integer(s, 0);
    return OP(s, "Range", start, count, spell_integer(s, 1));
}

edge *spell_sizes(speller *s, edge *const *sizes, int count) {
    int64_t numbers[2 * TN_MAX_RANK] = {0};
    edge *parts[2 * TN_MAX_RANK];
    int known = 0;
    for (int i = 0; i < count; i++)
        if (sizes[i]->data)
            numbers[known++] = *(const int64_t *)sizes[i]->data;
    if (known == count)
        return spell_list(s, numbers, count);
    for (int i = 0; i < count; i++)
        parts[i] = sizes[i]->data ? spell_list(s, sizes[i]->data, 1)
                                  : OP(s, "Unsqueeze", sizes[i], LIST(s, 0));
    return count == 1 ? parts[0] : spell_shared(s, "Concat axis=0", parts, count);
}

quantized take_quantized(speller *s, int first) {
    edge *codes = take_input(s, first), *scale = take_input(s, first + 1);
    return (quantized){codes, scale, take_optional(s, first + 2)};
}

/* DequantizeLinear wants a list of scales and as many zero points. Other operators also take one
 * for all, or a tensor of them that broadcasts. */
edge *spell_dequantize(speller *s, quantized x, int axis) {
    if (known_shape(s, x.scale).rank > 1 ||
        (x.zero_point && known_shape(s, x.zero_point).rank > 1)) {
        edge *steps = spell_cast(s, x.codes, known_dtype(s, x.scale));
        if (x.zero_point)
            steps = OP(s, "Sub", steps, spell_cast(s, x.zero_point, known_dtype(s, x.scale)));
        return OP(s, "Mul", steps, x.scale);
    }
    if (x.zero_point && is_single(s, x.scale) && !is_single(s, x.zero_point))
        x.scale = OP(s, "Expand", x.scale, OP(s, "Shape", x.zero_point));
    else if (x.zero_point && !is_single(s, x.scale) && is_single(s, x.zero_point))
        x.zero_point = OP(s, "Expand", x.zero_point, OP(s, "Shape", x.scale));
    const char *spelling = is_single(s, x.scale) ? "DequantizeLinear"
                                                 : spell_text(s, "DequantizeLinear axis=%d", axis);
    return OP(s, spelling, x.codes, x.scale, x.zero_point);
}

edge *spell_integer_product(speller *s, quantized a, quantized b) {
    edge *sums = LAYER(s, "MatMulInteger", a.codes, b.codes, a.zero_point, b.zero_point);
    sums = spell_cast(s, sums, known_dtype(s, b.scale));
    return OP(s, "Mul", sums, OP(s, "Mul", a.scale, b.scale));
}
