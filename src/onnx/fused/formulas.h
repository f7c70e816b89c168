/* Small formulas that several expansions use. A size is an int64 scalar. */
#ifndef ONNX_FUSED_FORMULAS_H
#define ONNX_FUSED_FORMULAS_H

#include "onnx/fused/speller.h"

static inline edge *spell_integer(speller *s, int64_t number) {
    return spell_number(s, TN_INT64, (double)number);
}

/* These three give `x` itself where there is nothing to do. `addend` may be NULL. */
edge *spell_cast(speller *s, edge *x, tn_dtype dtype);
edge *spell_sum(speller *s, edge *x, edge *addend);
edge *spell_scaled(speller *s, edge *x, double factor);

edge *spell_transpose(speller *s, edge *x, const int *order, int rank);

edge *spell_size(speller *s, edge *x, int axis);
/* The last size, which is a constant where that is known. */
edge *spell_width(speller *s, edge *x);
/* Of [batch, tokens, features]. They come from the earliest tensor that has them, so that all the
 * layers of a model share what is made of them. */
edge *spell_batch(speller *s, edge *x);
edge *spell_tokens(speller *s, edge *x);
/* 0, 1, ... up to `count`, without it. */
edge *spell_range(speller *s, edge *count);

/* A list of the sizes. */
edge *spell_sizes(speller *s, edge *const *sizes, int count);
#define SIZES(s, ...) spell_sizes(s, EDGES(__VA_ARGS__))

/* Integers, and the floats that they stand for. `zero_point` may be NULL. */
typedef struct quantized {
    edge *codes, *scale, *zero_point;
} quantized;

/* Three inputs in a row. */
quantized take_quantized(speller *s, int first);
/* `axis` is the one that has an encoding for each index, if there are several. */
edge *spell_dequantize(speller *s, quantized x, int axis);
/* a · b in floats, spelled as ONNX Runtime's dynamic quantizer does. */
edge *spell_integer_product(speller *s, quantized a, quantized b);

#endif
