/* GroupQueryAttention and RotaryEmbedding, which decoders have. */
#include <inttypes.h>
#include <math.h>

#include "onnx/fused/expansions.h"
#include "onnx/fused/heads.h"

/* Rotates as many features of each head as the tables have angles for. */
typedef struct rotation {
    edge *cosines, *sines;
    edge *positions; /* [batch, tokens] */
    bool is_interleaved;
} rotation;

static int64_t rotated_features(speller *s, const rotation *r) {
    int64_t angles = known_shape(s, r->cosines).width;
    COVER(s, angles > 0, "has a table of cosines whose width the file does not show");
    return 2 * angles;
}

static edge *rotate(speller *s, edge *x, const rotation *r) {
    int64_t features = rotated_features(s, r), size = known_shape(s, x).width;
    DEMAND(s, size < 0 || features <= size,
           "has angles for %" PRId64 " features, but heads of %" PRId64, features, size);
    const char *spelling =
        spell_text(s, "RotaryEmbedding interleaved=%d rotary_embedding_dim=%" PRId64,
                   r->is_interleaved, features == size ? 0 : features);
    return OP(s, spelling, x, r->cosines, r->sines, r->positions);
}

/* A single position is that of the first token of every sample. */
static edge *take_positions(speller *s, edge *x, bool has_heads) {
    edge *given = take_input(s, 1);
    if (needed_rank(s, given) == 2)
        return given;
    edge *batch = spell_batch(s, x), *tokens = has_heads ? spell_size(s, x, 2) : spell_tokens(s, x);
    edge *positions = OP(s, "Add", spell_range(s, tokens), given);
    return OP(s, "Expand", positions, SIZES(s, batch, tokens));
}

void expand_rotary_embedding(speller *s) {
    edge *x = take_input(s, 0);
    bool has_heads = needed_rank(s, x) == 4;
    rotation r = {.positions = take_positions(s, x, has_heads), .cosines = take_input(s, 2)};
    r.sines = take_input(s, 3);
    r.is_interleaved = take_int(s, "interleaved", 0) == 1;
    take_only(s, "is_packed_batching", 0);
    COVER(s, take_float(s, "scale", 1) == 1, "has a scale");
    int64_t features = rotated_features(s, &r), width = known_shape(s, x).width;
    int64_t asked = take_int(s, "rotary_embedding_dim", 0), heads = -1;
    take_int(s, "num_heads", 0); /* It counts only beside that. */
    COVER(s, !asked || asked == features, "has more or fewer angles than it rotates by");
    if (has_heads) {
        give_output(s, 0, rotate(s, x, &r));
        return;
    }
    edge *split;
    if (asked || width >= features) {
        heads = asked ? take_count(s, "num_heads", 0) : width / features;
        split = split_heads(s, x, heads);
    } else {
        split = OP(s, "Transpose perm=0,2,1,3", OP(s, "Reshape", x, LIST(s, 0, 0, -1, features)));
    }
    edge *rotated = rotate(s, split, &r);
    offer_heads(s, rotated, heads);
    give_output(s, 0, join_heads(s, rotated, heads, x));
}

/* The samples of a batch have their own lengths, and each lies at the start of its row of the
 * cache. That may be longer than any of them, or have no room yet for the new tokens. */
typedef struct layout {
    edge *tokens, *cached, *room; /* The sizes of the input, the past and the present. */
    edge *starts, *ends;          /* [batch, 1]: where the new tokens lie in the present. */
    edge *positions;              /* [batch, tokens] */
    edge *is_prompt;
} layout;

static edge *first_element(speller *s, edge *x) {
    if (known_shape(s, x).rank == 0)
        return x;
    x = OP(s, "Reshape", x, LIST(s, -1));
    return OP(s, "Gather", x, spell_integer(s, 0));
}

/* A call that has all the tokens so far is the prompt, which may be padded on the right. */
static layout take_layout(speller *s, edge *x, edge *past) {
    layout l = {spell_tokens(s, x), past ? cached_tokens(s, past, 2) : NULL};
    edge *last = spell_cast(s, take_input(s, 5), TN_INT64);
    last = OP(s, "Reshape", last, LIST(s, -1, 1));
    l.ends = OP(s, "Add", last, spell_integer(s, 1));
    edge *total = first_element(s, spell_cast(s, take_input(s, 6), TN_INT64));
    l.room = past ? OP(s, "Max", total, l.cached) : l.tokens;
    l.is_prompt = OP(s, "Equal", past ? total : l.tokens, l.tokens);
    edge *earlier = OP(s, "Sub", l.ends, l.tokens);
    l.starts = OP(s, "Where", l.is_prompt, spell_integer(s, 0), earlier);
    l.positions = OP(s, "Add", l.starts, spell_range(s, l.tokens));
    return l;
}

/* Picks each row of the present from the past, the new tokens, or a row of zeros behind those. */
static edge *update_cache(speller *s, const layout *l, edge *past, edge *x, int64_t heads) {
    edge *slots = spell_range(s, l->room), *is_past = OP(s, "Less", slots, l->starts);
    edge *among_new = OP(s, "Min", OP(s, "Sub", slots, l->starts), l->tokens);
    edge *sources = OP(s, "Where", is_past, slots, OP(s, "Add", among_new, l->cached));
    sources = OP(s, "Unsqueeze", sources, LIST(s, 1, 3));
    sources = OP(s, "Expand", sources, LIST(s, 1, heads, 1, 1));
    edge *rows = OP(s, "Concat axis=2", past, OP(s, "Pad", x, LIST(s, 0, 0, 0, 0, 0, 0, 1, 0)));
    return note_shape(s, OP(s, "GatherND batch_dims=2", rows, sources),
                      (partial_shape){4, known_shape(s, x).width});
}

/* [batch, 1, 1, tokens or 1, room] */
static edge *take_penalties(speller *s, const layout *l, const edge *like) {
    int64_t window = take_int(s, "local_window_size", -1);
    bool is_causal = take_int(s, "causal", 1);
    COVER(s, window < 0 || (window > 0 && window <= INT32_MAX && is_causal),
          "has local_window_size=%" PRId64, window);
    edge *ends = l->ends;
    if (is_causal)
        ends = OP(s, "Min", OP(s, "Add", l->positions, spell_integer(s, 1)), ends);
    ends = OP(s, "Unsqueeze", ends, LIST(s, 1, 2, 4));
    edge *slots = spell_range(s, l->room), *seen = OP(s, "Less", slots, ends);
    if (window > 0) {
        edge *first = OP(s, "Sub", ends, spell_integer(s, window));
        seen = OP(s, "And", seen, OP(s, "GreaterOrEqual", slots, first));
    }
    edge *none = spell_penalty(s, like, 0);
    return OP(s, "Where", seen, none, spell_penalty(s, like, -INFINITY));
}

/* Scores are [batch, key heads, group, tokens, room], so that no key or value is repeated. */
typedef struct grouping {
    int64_t heads, key_heads;
    edge *keep, *key_head_count, *group_size; /* Sizes for Reshape. */
} grouping;

/* From [batch, heads, tokens, width]. */
static edge *into_groups(speller *s, const grouping *g, edge *x, edge *width) {
    edge *rest = spell_integer(s, -1);
    return OP(s, "Reshape", x, SIZES(s, g->keep, g->key_head_count, g->group_size, rest, width));
}

/* It is [batch or 1, heads or 1, tokens, the longest sample]. */
static edge *grouped_bias(speller *s, const grouping *g, const layout *l, edge *bias) {
    edge *spare = OP(s, "Sub", l->room, spell_size(s, bias, 3)), *none = spell_integer(s, 0);
    bias = OP(s, "Pad", bias, SIZES(s, none, none, none, none, none, none, none, spare));
    return into_groups(s, g, OP(s, "Expand", bias, LIST(s, 1, g->heads, 1, 1)), l->room);
}

/* A sink is one more score for each head, which takes its share and has no value. */
static edge *softmax_with_sinks(speller *s, const grouping *g, edge *scores, edge *sinks) {
    sinks = sinks ? OP(s, "Reshape", sinks, LIST(s, g->key_heads, g->heads / g->key_heads, 1, 1))
                  : spell_penalty(s, scores, 0);
    edge *rows = OP(s, "Shape end=4", scores);
    sinks = OP(s, "Expand", sinks, OP(s, "Concat axis=0", rows, LIST(s, 1)));
    edge *shares = OP(s, "Softmax axis=-1", OP(s, "Concat axis=-1", scores, sinks));
    edge *start = LIST(s, 0), *last = LIST(s, -1);
    return OP(s, "Slice", shares, start, last, last);
}

static edge *take_shares(speller *s, const grouping *g, const layout *l, edge *scores) {
    float cap = take_float(s, "softcap", 0);
    if (cap > 0)
        scores = spell_scaled(s, OP(s, "Tanh", spell_scaled(s, scores, 1.0 / cap)), cap);
    edge *overlay = take_penalties(s, l, scores), *bias = take_optional(s, 10);
    overlay = spell_sum(s, overlay, bias ? grouped_bias(s, g, l, bias) : NULL);
    scores = OP(s, "Add", scores, overlay);
    edge *sinks = take_optional(s, 11);
    return take_int(s, "smooth_softmax", 0) == 1 || sinks ? softmax_with_sinks(s, g, scores, sinks)
                                                          : OP(s, "Softmax axis=-1", scores);
}

/* Each is [batch, its heads, tokens, size]. The first input may hold all three. */
static void take_parts(speller *s, edge **parts, const grouping *g) {
    edge *x = take_input(s, 0);
    if (take_optional(s, KEYS) || take_optional(s, VALUES)) {
        for (int i = 0; i < PARTS; i++)
            parts[i] = split_heads(s, take_input(s, i), i == QUERIES ? g->heads : g->key_heads);
        return;
    }
    x = split_heads(s, x, g->heads + 2 * g->key_heads);
    edge *counts = LIST(s, g->heads, g->key_heads, g->key_heads);
    const node *split = spell_node(s, "Split axis=1", PARTS, EDGES(x, counts));
    memcpy(parts, split->outputs, PARTS * sizeof *parts);
}

/* A prompt's positions count up from the first that is given, whatever the others are. */
static edge *given_positions(speller *s, const layout *l, edge *given) {
    edge *counted = OP(s, "Add", first_element(s, given), l->positions);
    return OP(s, "Where", l->is_prompt, counted, given);
}

static void rotate_parts(speller *s, edge **parts, const layout *l) {
    rotation r = {take_optional(s, 7), take_optional(s, 8), take_optional(s, 9),
                  take_int(s, "rotary_interleaved", 0) == 1};
    if (take_int(s, "do_rotary", 0) != 1)
        return;
    DEMAND(s, r.cosines && r.sines, "has do_rotary=1, but lacks the cosines or the sines");
    r.positions = r.positions ? given_positions(s, l, r.positions) : l->positions;
    for (int i = QUERIES; i <= KEYS; i++)
        parts[i] = rotate(s, parts[i], &r);
}

static void take_plain_cache(speller *s) {
    take_only(s, "qk_output", 0);
    take_only(s, "sliding_window_cache", 0);
    COVER(s,
          strcmp(take_text(s, "k_quant_type", "NONE"), "NONE") == 0 &&
              strcmp(take_text(s, "v_quant_type", "NONE"), "NONE") == 0,
          "has a quantized cache");
    take_int(s, "kv_cache_bit_width", 0);
}

void expand_group_query_attention(speller *s) {
    take_plain_cache(s);
    grouping g = {take_count(s, "num_heads", 0), .keep = spell_integer(s, 0)};
    g.key_heads = take_count(s, "kv_num_heads", 0);
    DEMAND(s, g.heads % g.key_heads == 0,
           "has %" PRId64 " query heads, which is no multiple of its %" PRId64 " others", g.heads,
           g.key_heads);
    g.key_head_count = spell_integer(s, g.key_heads);
    g.group_size = spell_integer(s, g.heads / g.key_heads);
    edge *x = take_input(s, 0), *parts[PARTS];
    edge *past[PARTS] = {NULL, take_optional(s, 3), take_optional(s, 4)};
    DEMAND(s, !past[KEYS] == !past[VALUES], "has only one of the past keys and values");
    layout l = take_layout(s, x, past[KEYS]);
    take_parts(s, parts, &g);
    rotate_parts(s, parts, &l);
    for (int i = KEYS; i <= VALUES; i++) {
        parts[i] = past[i] ? update_cache(s, &l, past[i], parts[i], g.key_heads) : parts[i];
        if (is_wanted(s, i))
            give_output(s, i, parts[i]);
        parts[i] = OP(s, "Unsqueeze", parts[i], LIST(s, 2));
    }
    edge *size = spell_width(s, parts[QUERIES]);
    edge *scores = spell_scores(s, into_groups(s, &g, parts[QUERIES], size), parts[KEYS]);
    edge *y = OP(s, "MatMul", take_shares(s, &g, &l, scores), parts[VALUES]);
    edge *heads = spell_integer(s, g.heads), *rest = spell_integer(s, -1);
    y = OP(s, "Reshape", y, SIZES(s, g.keep, heads, rest, size));
    give_output(s, 0, join_heads(s, y, g.heads, x));
}
