/* RotaryEmbedding: turns pairs of each head's features by angles that depend on the position. */
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/tensor/gather.h"

enum {
    FEATURE = 3
};

/* As [batch, heads, tokens, features], or for three axes [batch, tokens, heads, features]. */
static value *with_heads(builder *b, const lowering *op) {
    value *x = op->in[0];
    const int64_t *dims = x->shape.dims;
    if (x->shape.rank == 4)
        return x;
    int64_t heads = node_int(op->node, "num_heads", 0);
    REQUIRE(b, x->shape.rank == 3 && heads > 0 && dims[2] % heads == 0,
            "cannot split %s into %" PRId64 " heads", shape_text(&x->shape).text, heads);
    return build_reshape(b, x, &SHAPE(dims[0], dims[1], heads, dims[2] / heads));
}

/* The cosines or sines of each token, to broadcast over the heads of `part`. */
static value *factors(builder *b, const lowering *op, value *table, int64_t pairs,
                      const value *part) {
    value *v = op->in[3] ? build_gather(b, table, op->in[3], 0) : table;
    int token_axis = op->in[0]->shape.rank == 4 ? 2 : 1;
    tn_shape shape = part->shape;
    const int64_t *dims = v->shape.dims;
    REQUIRE(b,
            v->shape.rank == 3 && (dims[0] == 1 || dims[0] == shape.dims[0]) &&
                dims[1] == shape.dims[token_axis] && dims[2] == pairs,
            "has angles of shape %s to turn %" PRId64 " pairs in an input of shape %s",
            shape_text(&v->shape).text, pairs, shape_text(&op->in[0]->shape).text);
    shape.dims[0] = dims[0];
    shape.dims[3 - token_axis] = 1;
    return build_reshape(b, v, &shape);
}

static value *combine(builder *b, binary_kind kind, value *x, value *p, value *y, value *q) {
    return build_binary(b, kind, build_binary(b, BINARY_MUL, x, p),
                        build_binary(b, BINARY_MUL, y, q));
}

static void lower_rotary_embedding(builder *b, lowering *op) {
    value *x = with_heads(b, op);
    int64_t width = x->shape.dims[FEATURE], turned = node_int(op->node, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    REQUIRE(b, turned >= 0 && turned <= width && turned % 2 == 0,
            "cannot turn %" PRId64 " of %" PRId64 " features in pairs", turned, width);
    /* The two of a pair are neighbours, or one from each half. */
    int pair_axis = node_int(op->node, "interleaved", 0) ? FEATURE + 1 : FEATURE;
    value *front = build_narrow(b, x, FEATURE, 0, turned);
    tn_shape paired = front->shape;
    paired.rank++;
    paired.dims[FEATURE] = paired.dims[FEATURE + 1] = turned / 2;
    paired.dims[pair_axis] = 2;
    value *pairs = build_reshape(b, front, &paired);
    value *re = build_narrow(b, pairs, pair_axis, 0, 1),
          *im = build_narrow(b, pairs, pair_axis, 1, 1);
    value *cosines = factors(b, op, op->in[1], turned / 2, re);
    value *sines = factors(b, op, op->in[2], turned / 2, re);
    value *rotated[] = {combine(b, BINARY_SUB, re, cosines, im, sines),
                        combine(b, BINARY_ADD, re, sines, im, cosines)};
    value *y = build_reshape(b, build_concat(b, pair_axis, rotated, 2), &front->shape);
    if (turned < width)
        y = build_concat(b, FEATURE,
                         (value *[]){y, build_narrow(b, x, FEATURE, turned, width - turned)}, 2);
    op->out[0] = build_reshape(b, y, &op->in[0]->shape);
}

const op_def op_rotary_embedding = {
    .name = "RotaryEmbedding",
    .fewest_inputs = 3,
    .most_inputs = 4,
    .lower = lower_rotary_embedding,
    .roles = {ROLE_DATA, ROLE_SETTING, ROLE_SETTING},
};
