#include "onnx/fused/heads.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/plain_text.h"

enum {
    LONGEST_SIZE_NAME = 100
};

static const char SWAP_HEADS_AND_TOKENS[] = "Transpose perm=0,2,1,3";
static const double LARGEST_HALF = 65504;

static const char *heads_key(speller *s, const edge *x, int64_t heads) {
    return spell_text(s, "heads %zu %" PRId64, x->index, heads);
}

edge *split_heads(speller *s, edge *x, int64_t heads) {
    edge *offered = spell_recall(s, heads_key(s, x, heads));
    if (offered)
        return offered;
    partial_shape shape = known_shape(s, x);
    COVER(s, shape.rank < 0 || shape.rank == 3, "has an input of %d axes in the place of 3",
          shape.rank);
    DEMAND(s, shape.width < 0 || (shape.width && shape.width % heads == 0),
           "cannot split %" PRId64 " features into %" PRId64 " heads", shape.width, heads);
    x = OP(s, "Reshape", x, LIST(s, 0, 0, heads, shape.width < 0 ? -1 : shape.width / heads));
    return OP(s, SWAP_HEADS_AND_TOKENS, x);
}

edge *join_heads(speller *s, edge *x, int64_t heads, const edge *like) {
    int64_t size = known_shape(s, x).width;
    int64_t width = size < 1 || heads < 0 || heads > MOST_ELEMENTS / size ? -1 : heads * size;
    x = OP(s, SWAP_HEADS_AND_TOKENS, x);
    return note_shape(s, OP(s, "Reshape", x, LIST(s, 0, 0, width)),
                      (partial_shape){3, width, known_shape(s, like).rows});
}

void offer_heads(speller *s, edge *x, int64_t heads) {
    spell_remember(s, heads_key(s, spell_subject(s)->outputs[0], heads), x);
}

/* Sizes that a file gives one name are equal, so its layers can share their masks. */
edge *cached_tokens(speller *s, edge *past, int axis) {
    const char *name = past->producer ? NULL : past->dim_names[axis];
    if (!name || !plain_isalpha(*name) || strlen(name) > LONGEST_SIZE_NAME)
        return spell_size(s, past, axis);
    const char *key = spell_text(s, "size %s", name);
    edge *known = spell_recall(s, key);
    return known ? known : spell_remember(s, key, spell_size(s, past, axis));
}

edge *spell_penalty(speller *s, const edge *like, double penalty) {
    tn_dtype dtype = known_dtype(s, like);
    return spell_number(s, dtype, MAX(penalty, dtype == TN_FLOAT16 ? -LARGEST_HALF : -FLT_MAX));
}

/* Keys that were just split into heads get one Transpose, and not two. */
static edge *transpose_keys(speller *s, edge *keys, int rank) {
    const node *before = keys->producer;
    const attribute *perm =
        node_is(before, "Transpose") ? node_attribute(before, "perm", ATTRIBUTE_INTS) : NULL;
    bool merges = perm && perm->count == (size_t)rank && node_input(before, 0);
    int order[TN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        int from = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
        order[axis] = merges ? (int)perm->ints[from] : from;
    }
    return spell_transpose(s, merges ? before->inputs[0] : keys, order, rank);
}

edge *spell_scores(speller *s, edge *queries, edge *keys) {
    edge *scores = OP(s, "MatMul", queries, transpose_keys(s, keys, needed_rank(s, queries)));
    double scale = take_float(s, "scale", 0), size = (double)known_shape(s, queries).width;
    if (scale != 0 || size > 0)
        return spell_scaled(s, scores, scale != 0 ? scale : 1 / sqrt(size));
    edge *depth = spell_cast(s, spell_width(s, queries), known_dtype(s, queries));
    return OP(s, "Div", scores, OP(s, "Sqrt", depth));
}
