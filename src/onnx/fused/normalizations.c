/* Layer norms, with the residual sum or the embeddings before them. */
#include "onnx/fused/expansions.h"

static const float FUSED_EPSILON = 1e-12f;

/* `shift` may be NULL. */
static edge *normalize(speller *s, const char *op_type, edge *x, edge *scale, edge *shift) {
    float epsilon = take_float(s, "epsilon", FUSED_EPSILON);
    return with_float(s, LAYER(s, op_type, x, scale, shift), "epsilon", epsilon);
}

void expand_simplified_normalization(speller *s) {
    edge *x = take_input(s, 0), *scale = take_input(s, 1);
    edge *y = LAYER(s, "RMSNormalization", spell_cast(s, x, known_dtype(s, scale)), scale);
    take_only(s, "stash_type", TN_FLOAT32);
    give_output(s, 0, pass_attributes(s, y, "axis epsilon"));
}

/* The bias goes first, where it is that of the layer which made the input. */
void expand_skip_normalization(speller *s) {
    bool centres = spell_is(s, "SkipLayerNormalization");
    edge *x = take_input(s, 0), *skip = take_input(s, 1), *scale = take_input(s, 2);
    edge *sum = OP(s, "Add", spell_sum(s, x, take_optional(s, centres ? 4 : 3)), skip);
    if (known_shape(s, x).rank >= 0)
        note_shape(s, sum, known_shape(s, x));
    give_output(s, 0,
                centres ? normalize(s, "LayerNormalization", sum, scale, take_optional(s, 3))
                        : normalize(s, "RMSNormalization", sum, scale, NULL));
    if (is_wanted(s, 3))
        give_output(s, 3, sum);
}

/* The stored inputs of an embedding, which are its inputs 2 to 6. */
enum {
    WORDS,
    POSITIONS,
    SEGMENTS,
    SCALE,
    SHIFT,
    STORED_COUNT,
    FIRST_STORED = 2
};

/* The number of tokens in each sample; zeros without a mask. */
static edge *count_tokens(speller *s, edge *tokens, edge *mask) {
    if (!mask) {
        edge *batch = SIZES(s, spell_size(s, tokens, 0));
        return OP(s, "Expand", spell_number(s, TN_INT32, 0), batch);
    }
    edge *real = spell_cast(s, OP(s, "Equal", mask, spell_number(s, TN_INT32, 1)), TN_INT32);
    return OP(s, "ReduceSum keepdims=0", real, LIST(s, 1));
}

static void embed(speller *s, edge *const *stored, edge *positions) {
    edge *tokens = take_input(s, 0), *segments = take_optional(s, 1), *mask = take_optional(s, 7);
    DEMAND(s, !segments == !stored[SEGMENTS], "has only one of the segments and their table");
    edge *sum = OP(s, "Gather", stored[WORDS], tokens);
    if (!positions)
        positions = OP(s, "Unsqueeze", spell_range(s, spell_size(s, tokens, 1)), LIST(s, 0));
    sum = OP(s, "Add", sum, OP(s, "Gather", stored[POSITIONS], positions));
    sum = spell_sum(s, sum, segments ? OP(s, "Gather", stored[SEGMENTS], segments) : NULL);
    note_shape(s, sum, (partial_shape){3, known_shape(s, stored[WORDS]).width});
    give_output(s, 0, normalize(s, "LayerNormalization", sum, stored[SCALE], stored[SHIFT]));
    if (is_wanted(s, 1))
        give_output(s, 1, count_tokens(s, tokens, mask));
    if (is_wanted(s, 2))
        give_output(s, 2, sum);
}

static edge *take_stored(speller *s, int which) {
    return (which == SEGMENTS ? take_optional : take_input)(s, FIRST_STORED + which);
}

void expand_embedding(speller *s) {
    edge *stored[STORED_COUNT];
    for (int i = 0; i < STORED_COUNT; i++)
        stored[i] = take_stored(s, i);
    take_int(s, "mask_index_type", 0); /* Only shape inference reads it. */
    embed(s, stored, take_optional(s, 8));
}

void expand_quantized_embedding(speller *s) {
    enum {
        FIRST_SCALE = 8,
        FIRST_ZERO_POINT = FIRST_SCALE + STORED_COUNT
    };
    edge *stored[STORED_COUNT] = {0};
    for (int i = 0; i < STORED_COUNT; i++) {
        quantized x = {take_stored(s, i)};
        if (!x.codes)
            continue;
        x.scale = take_input(s, FIRST_SCALE + i);
        x.zero_point = take_input(s, FIRST_ZERO_POINT + i);
        stored[i] = spell_dequantize(s, x, 0);
    }
    embed(s, stored, NULL);
}
