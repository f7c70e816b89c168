/* Attention, QAttention and MultiHeadAttention. */
#include <inttypes.h>
#include <math.h>

#include "onnx/fused/expansions.h"
#include "onnx/fused/heads.h"

typedef struct attention {
    edge *x; /* [batch, tokens, features]: it has a row for each query. */
    int64_t heads;
    edge *parts[PARTS];      /* [batch, heads, tokens, size] */
    edge *new_keys, *cached; /* The numbers of keys. The second is NULL without a cache. */
    edge *mask, *bias;       /* Either may be NULL. */
    bool mask_has_starts;    /* A list of lengths may be followed by one of first tokens. */
} attention;

static edge *key_positions(speller *s, const attention *a) {
    return spell_range(s, spell_sum(s, a->new_keys, a->cached));
}

/* [batch, keys], for a mask that is a list. */
static edge *within_lengths(speller *s, const attention *a) {
    edge *positions = spell_cast(s, key_positions(s, a), known_dtype(s, a->mask));
    edge *second_axis = LIST(s, 1);
    if (node_is(a->mask->producer, "ReduceSum")) /* Of a mask with a row for each sample. */
        return OP(s, "Less", positions, OP(s, "Unsqueeze", a->mask, second_axis));
    edge *batch = spell_batch(s, a->x), *samples = spell_range(s, batch);
    edge *ends = OP(s, "Gather", a->mask, samples);
    edge *seen = OP(s, "Less", positions, OP(s, "Unsqueeze", ends, second_axis));
    if (!a->mask_has_starts)
        return seen;
    edge *twice = OP(s, "Add", batch, batch);
    edge *has_starts = OP(s, "Equal", spell_size(s, a->mask, 0), twice);
    edge *offset = OP(s, "Mul", batch, spell_cast(s, has_starts, TN_INT64));
    edge *starts = OP(s, "Gather", a->mask, OP(s, "Add", samples, offset));
    starts = OP(s, "Mul", starts, spell_cast(s, has_starts, known_dtype(s, a->mask)));
    starts = OP(s, "Unsqueeze", starts, second_axis);
    return OP(s, "And", seen, OP(s, "GreaterOrEqual", positions, starts));
}

/* What the mask adds to the scores: [batch, 1, queries or 1, keys]. */
static edge *padding_penalties(speller *s, const attention *a, float penalty) {
    int rank = needed_rank(s, a->mask);
    COVER(s, rank >= 1 && rank <= 3, "has a mask of %d axes", rank);
    edge *seen = rank == 1 ? within_lengths(s, a)
                           : OP(s, "Greater", a->mask, spell_number(s, known_dtype(s, a->mask), 0));
    seen = OP(s, "Unsqueeze", seen, rank == 3 ? LIST(s, 1) : LIST(s, 1, 2));
    edge *none = spell_penalty(s, a->parts[QUERIES], 0);
    return OP(s, "Where", seen, none, spell_penalty(s, a->parts[QUERIES], penalty));
}

/* [queries, keys]. The last query sees every key, even if there are more of them. */
static edge *not_in_future(speller *s, const attention *a) {
    edge *tokens = spell_tokens(s, a->x), *keys = key_positions(s, a);
    edge *queries = spell_range(s, tokens);
    queries = OP(s, "Unsqueeze", queries, LIST(s, 1));
    edge *seen = OP(s, "LessOrEqual", keys, spell_sum(s, queries, a->cached));
    if (a->new_keys == tokens)
        return seen;
    edge *last = OP(s, "Sub", tokens, spell_integer(s, 1));
    return OP(s, "Or", seen, OP(s, "Equal", queries, last));
}

static void attend(speller *s, const attention *a) {
    edge *queries = a->parts[QUERIES];
    float penalty = take_float(s, "mask_filter_value", -10000);
    edge *overlay = a->mask ? padding_penalties(s, a, penalty) : NULL;
    if (take_int(s, "unidirectional", 0) == 1) {
        edge *seen = not_in_future(s, a);
        overlay = overlay ? overlay : spell_penalty(s, queries, 0);
        overlay = OP(s, "Where", seen, overlay, spell_penalty(s, queries, -INFINITY));
    }
    overlay = a->bias ? spell_sum(s, a->bias, overlay) : overlay;
    edge *scores = spell_sum(s, spell_scores(s, queries, a->parts[KEYS]), overlay);
    edge *y = OP(s, "MatMul", OP(s, "Softmax axis=-1", scores), a->parts[VALUES]);
    give_output(s, 0, join_heads(s, y, a->heads, a->x));
}

/* Attention and QAttention: one layer makes all three parts, and one tensor holds the cache. */

static edge *take_part_sizes(speller *s, const edge *projected) {
    int64_t width = known_shape(s, projected).width, total = 0;
    const attribute *sizes = take_attribute(s, "qkv_hidden_sizes", ATTRIBUTE_INTS);
    if (!sizes || !sizes->count) {
        DEMAND(s, width < 0 || width % PARTS == 0,
               "has a weight of %" PRId64 " columns, which is no multiple of 3", width);
        return width < 0 ? NULL : LIST(s, width / PARTS, width / PARTS, width / PARTS);
    }
    for (size_t i = 0; i < sizes->count; i++) {
        DEMAND(s, sizes->count == PARTS && sizes->ints[i] > 0 && sizes->ints[i] <= INT32_MAX,
               "needs three positive \"qkv_hidden_sizes\"");
        total += sizes->ints[i];
    }
    DEMAND(s, width < 0 || width == total,
           "has a weight of %" PRId64 " columns, but its \"qkv_hidden_sizes\" add up to %" PRId64,
           width, total);
    return spell_list(s, sizes->ints, PARTS);
}

static void attend_to_self(speller *s, attention *a, edge *projected, edge *past) {
    take_only(s, "do_rotary", 0);
    take_only(s, "past_present_share_buffer", 0);
    take_int(s, "rotary_embedding_dim", 0);
    a->heads = take_count(s, "num_heads", 0);
    a->mask_has_starts = true;
    a->new_keys = spell_tokens(s, a->x);
    a->cached = past ? cached_tokens(s, past, 3) : NULL;
    edge *sizes = take_part_sizes(s, projected);
    note_shape(s, projected,
               (partial_shape){3, known_shape(s, projected).width, known_shape(s, a->x).rows});
    const node *split = spell_node(s, "Split axis=2", PARTS, EDGES(projected, sizes));
    for (int i = 0; i < PARTS; i++) {
        a->parts[i] = split_heads(s, split->outputs[i], a->heads);
        if (past && i != QUERIES) {
            edge *earlier = OP(s, "Gather", past, spell_integer(s, i - KEYS));
            a->parts[i] = OP(s, "Concat axis=2", earlier, a->parts[i]);
        }
    }
    attend(s, a);
    if (!is_wanted(s, 1))
        return;
    edge *keys = OP(s, "Unsqueeze", a->parts[KEYS], LIST(s, 0));
    edge *values = OP(s, "Unsqueeze", a->parts[VALUES], LIST(s, 0));
    give_output(s, 1, OP(s, "Concat axis=0", keys, values));
}

void expand_attention(speller *s) {
    attention a = {take_input(s, 0), .mask = take_optional(s, 3), .bias = take_optional(s, 5)};
    edge *projected = LAYER(s, "MatMul", a.x, take_input(s, 1));
    attend_to_self(s, &a, spell_sum(s, projected, take_optional(s, 2)), take_optional(s, 4));
}

void expand_quantized_attention(speller *s) {
    attention a = {take_input(s, 0), .mask = take_optional(s, 5)};
    quantized x = {a.x, take_input(s, 3), take_optional(s, 6)}, weight = {take_input(s, 1)};
    weight.scale = take_input(s, 4);
    weight.zero_point = take_optional(s, 7);
    edge *projected = spell_integer_product(s, x, weight);
    attend_to_self(s, &a, spell_sum(s, projected, take_input(s, 2)), take_optional(s, 8));
}

/* MultiHeadAttention */

/* The share of the one bias that goes to a part. Keys are as wide as queries. A stored bias is cut
 * up here, so that each layer has its own. */
static edge *bias_of(speller *s, edge *bias, int part, edge *queries) {
    int64_t width = known_shape(s, queries).width, length = known_shape(s, bias).width;
    if (!bias->data || bias->shape.rank != 1 || bias->dtype != TN_FLOAT32 || width < 0) {
        edge *size = spell_width(s, queries), *start = OP(s, "Mul", size, spell_integer(s, part));
        edge *end = part == VALUES ? spell_width(s, bias) : OP(s, "Add", start, size);
        start = SIZES(s, start);
        return OP(s, "Slice", bias, start, SIZES(s, end));
    }
    DEMAND(s, length > 2 * width,
           "has a bias of %" PRId64 " numbers, too few for three parts of %" PRId64, length, width);
    static const char *const NAMES[PARTS] = {"query_bias", "key_bias", "value_bias"};
    tn_shape shape = SHAPE(part == VALUES ? length - 2 * width : width);
    edge *share = spell_stored(s, NAMES[part], edge_file_dtype(bias), &shape);
    memcpy(share->data, (const float *)bias->data + part * width,
           (size_t)shape.dims[0] * sizeof(float));
    return share;
}

/* Keys and values that come in heads are those of an earlier step, and have had their bias. */
void expand_multi_head_attention(speller *s) {
    attention a = {take_input(s, 0), .mask = take_optional(s, 4), .bias = take_optional(s, 5)};
    a.heads = take_count(s, "num_heads", 0);
    edge *given[PARTS] = {a.x, take_optional(s, 1), take_optional(s, 2)};
    edge *past[PARTS] = {NULL, take_optional(s, 6), take_optional(s, 7)};
    edge *bias = take_optional(s, 3);
    COVER(s, given[KEYS] && given[VALUES], "has its keys and values packed in one input");
    DEMAND(s, !past[KEYS] == !past[VALUES], "has only one of the past keys and values");
    bool has_heads = needed_rank(s, given[KEYS]) == 4;
    COVER(s, !has_heads || !past[KEYS], "has two sets of past keys");
    a.new_keys = has_heads ? cached_tokens(s, given[KEYS], 2) : spell_tokens(s, given[KEYS]);
    a.cached = past[KEYS] ? cached_tokens(s, past[KEYS], 2) : NULL;
    for (int i = 0; i < PARTS; i++) {
        edge *x = given[i];
        if (i == QUERIES || !has_heads)
            x = split_heads(s, spell_sum(s, x, bias ? bias_of(s, bias, i, a.x) : NULL), a.heads);
        a.parts[i] = past[i] ? OP(s, "Concat axis=2", past[i], x) : x;
        if (i != QUERIES && is_wanted(s, i))
            give_output(s, i, a.parts[i]);
    }
    attend(s, &a);
}
