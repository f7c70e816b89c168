/* Attention, as the two products and the softmax that older exports spell out. */
#include <inttypes.h>
#include <math.h>

#include "ops/elementwise.h"
#include "ops/layers/matmul.h"
#include "ops/movement.h"
#include "ops/operator.h"
#include "ops/reduce.h"
#include "ops/tensor/operands.h"

enum {
    BATCH,
    HEAD,
    TOKEN,
    FEATURE
};
enum {
    MASK = 3,
    PAST_KEY,
    PAST_VALUE,
    LENGTHS
};
static const int SWAP_HEADS_AND_TOKENS[] = {BATCH, TOKEN, HEAD, FEATURE};

/* Gives the operand the four axes above. */
static value *split_heads(builder *b, const lowering *op, int input, const char *head_count) {
    value *x = op->in[input];
    const int64_t *dims = x->shape.dims;
    lower_require_float(b, x);
    if (x->shape.rank == 4)
        return x;
    int64_t heads = node_int(op->node, head_count, 0);
    REQUIRE(b, x->shape.rank == 3 && heads > 0 && dims[2] % heads == 0,
            "cannot split %s into %" PRId64 " heads", shape_text(&x->shape).text, heads);
    x = build_reshape(b, x, &SHAPE(dims[0], dims[1], heads, dims[2] / heads));
    return build_transpose(b, x, SWAP_HEADS_AND_TOKENS);
}

/* Neighbouring query heads may share a key and a value. */
static value *repeat_heads(builder *b, value *x, int64_t heads) {
    const int64_t *dims = x->shape.dims;
    if (dims[HEAD] == heads)
        return x;
    REQUIRE(b, dims[HEAD] > 0 && heads % dims[HEAD] == 0,
            "has %" PRId64 " query heads, which is no multiple of its %" PRId64 " others", heads,
            dims[HEAD]);
    tn_shape groups = SHAPE(dims[BATCH], dims[HEAD], 1, dims[TOKEN], dims[FEATURE]);
    x = build_reshape(b, x, &groups);
    groups.dims[2] = heads / dims[HEAD];
    return build_reshape(b, build_expand(b, x, &groups),
                         &SHAPE(dims[BATCH], heads, dims[TOKEN], dims[FEATURE]));
}

/* The keys or values of the cache, and then the new ones. */
static value *after_past(builder *b, value *past, value *x) {
    return past ? build_concat(b, TOKEN, (value *[]){past, x}, 2) : x;
}

/* A sum is cheaper than a choice on the scores, which are far larger than most masks. */
static value *as_bias(builder *b, value *mask) {
    return mask->dtype == TN_BOOL
               ? build_fill_where(b, mask, 0, build_scalar(b, TN_FLOAT32, -INFINITY))
               : mask;
}

static value *add_bias(builder *b, value *bias, value *more) {
    return bias ? build_binary(b, BINARY_ADD, bias, more) : more;
}

/* A mask that is too short hides the keys beyond it. */
static value *given_bias(builder *b, value *mask, int64_t keys) {
    value *bias = as_bias(b, mask);
    tn_shape rest = bias->shape;
    if (!rest.rank || shape_last(&rest) >= keys)
        return bias;
    rest.dims[rest.rank - 1] = keys - shape_last(&rest);
    value *hidden = build_expand(b, build_scalar(b, TN_FLOAT32, -INFINITY), &rest);
    return build_concat(b, rest.rank - 1, (value *[]){bias, hidden}, 2);
}

/* Hides the keys that lie more than `reach` from the query, unless that is negative. */
static value *limit_reach(builder *b, value *bias, value *from, value *to, int64_t reach) {
    if (reach < 0)
        return bias;
    value *bound = build_with_number(b, BINARY_ADD, from, (double)MIN(reach, MOST_ELEMENTS));
    return add_bias(b, bias, as_bias(b, build_compare(b, COMPARE_LESS_OR_EQUAL, to, bound)));
}

/* All that is added to the scores, or NULL. */
static value *build_bias(builder *b, const lowering *op, int64_t queries, int64_t keys) {
    value *bias = op->in[MASK] ? given_bias(b, op->in[MASK], keys) : NULL;
    value *seen = build_positions(b, keys, 1, 2);
    int64_t past = op->in[PAST_KEY] ? op->in[PAST_KEY]->shape.dims[TOKEN] : 0;
    value *first = build_scalar(b, TN_INT64, (double)past);
    if (op->in[LENGTHS]) { /* The queries are then the last tokens before the padding. */
        value *lengths = op->in[LENGTHS];
        lengths = build_reshape(b, lengths, &SHAPE((int64_t)value_count(lengths), 1, 1, 1));
        bias = add_bias(b, bias, as_bias(b, build_compare(b, COMPARE_LESS, seen, lengths)));
        first = build_with_number(b, BINARY_SUB, lengths, (double)queries);
    }
    value *seeing = build_binary(b, BINARY_ADD, first, build_positions(b, queries, 0, 2));
    int64_t ahead =
        node_int(op->node, "is_causal", 0) ? 0 : node_int(op->node, "right_window_size", -1);
    bias = limit_reach(b, bias, seeing, seen, ahead);
    return limit_reach(b, bias, seen, seeing, node_int(op->node, "left_window_size", -1));
}

static value *cap(builder *b, value *scores, float limit) {
    if (limit <= 0)
        return scores;
    value *squashed = build_unary(b, UNARY_TANH, build_with_number(b, BINARY_DIV, scores, limit));
    return build_with_number(b, BINARY_MUL, squashed, limit);
}

static value *build_weights(builder *b, lowering *op, value *query, value *key) {
    const int64_t *dims = query->shape.dims;
    float scale = node_float(op->node, "scale", 1 / sqrtf((float)dims[FEATURE]));
    value *scores = build_matmul(b, build_with_number(b, BINARY_MUL, query, scale),
                                 build_move_axis(b, key, FEATURE, TOKEN));
    value *capped = cap(b, scores, node_float(op->node, "softcap", 0));
    value *bias = build_bias(b, op, dims[TOKEN], key->shape.dims[TOKEN]);
    value *masked = bias ? build_binary(b, BINARY_ADD, capped, bias) : capped;
    REQUIRE(b, !bias || shape_equal(&masked->shape, &scores->shape),
            "has a mask of %s for scores of %s", shape_text(&bias->shape).text,
            shape_text(&scores->shape).text);
    /* A query that sees no key gives zeros. */
    softmax_params softmax = {.zeros_for_nan = op->in[MASK] || op->in[LENGTHS] ||
                                               node_int(op->node, "left_window_size", -1) >= 0};
    value *steps[] = {scores, capped, masked, EMIT(b, &prim_softmax, &softmax, masked)};
    int64_t shown = node_int(op->node, "qk_matmul_output_mode", 0);
    REQUIRE(b, shown >= 0 && shown <= 3, "has the unknown qk_matmul_output_mode %" PRId64, shown);
    op->out[3] = op->needed[3] ? steps[shown] : NULL;
    return steps[3];
}

static void lower_attention(builder *b, lowering *op) {
    REQUIRE(b, !op->in[PAST_KEY] == !op->in[PAST_VALUE], "has only one half of a key-value cache");
    value *query = split_heads(b, op, 0, "q_num_heads");
    const int64_t *dims = query->shape.dims;
    op->out[1] = after_past(b, op->in[PAST_KEY], split_heads(b, op, 1, "kv_num_heads"));
    op->out[2] = after_past(b, op->in[PAST_VALUE], split_heads(b, op, 2, "kv_num_heads"));
    value *weights = build_weights(b, op, query, repeat_heads(b, op->out[1], dims[HEAD]));
    value *y = build_matmul(b, weights, repeat_heads(b, op->out[2], dims[HEAD]));
    if (op->in[0]->shape.rank == 3) {
        dims = y->shape.dims;
        y = build_reshape(b, build_transpose(b, y, SWAP_HEADS_AND_TOKENS),
                          &SHAPE(dims[BATCH], dims[TOKEN], dims[HEAD] * dims[FEATURE]));
    }
    op->out[0] = y;
}

const op_def op_attention = {
    .name = "Attention",
    .fewest_inputs = 3,
    .most_inputs = 7,
    .lower = lower_attention,
    .roles = {ROLE_DATA, ROLE_DATA, ROLE_DATA, ROLE_SETTING},
    .limits = "float32",
};
