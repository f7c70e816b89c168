/* LinearAttention: each head keeps a matrix of keys by values, which every token updates and then
 * reads with its query. The tokens are unrolled, so the gradient is that of the steps. */
#include <inttypes.h>
#include <math.h>

#include "ops/elementwise.h"
#include "ops/layers/matmul.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST,
    DECAY,
    RATE
};

enum {
    MOST_TOKENS = 8192
};

typedef struct layout {
    int64_t batch, tokens, heads; /* The heads are those of the state. */
} layout;

/* [batch, tokens, own * width] as [tokens, batch, heads, rows, width]. Neighbouring heads share one
 * of fewer, and more are the rows of each. */
static value *by_head(builder *b, const layout *l, value *x, int64_t own) {
    const int64_t *dims = x->shape.dims;
    lower_require_float(b, x);
    REQUIRE(b,
            x->shape.rank == 3 && dims[0] == l->batch && dims[1] == l->tokens && own > 0 &&
                dims[2] >= own && dims[2] % own == 0 &&
                MAX(own, l->heads) % MIN(own, l->heads) == 0,
            "cannot split %s into %" PRId64 " heads for a state of %" PRId64,
            shape_text(&x->shape).text, own, l->heads);
    int64_t width = dims[2] / own, rows = MAX(own / l->heads, 1);
    tn_shape shape = SHAPE(l->tokens, l->batch, own, 1, width);
    x = build_reshape(b, build_move_axis(b, x, 1, 0), &shape);
    shape.dims[3] = MAX(l->heads / own, 1);
    return build_reshape(b, build_expand(b, x, &shape),
                         &SHAPE(l->tokens, l->batch, l->heads, rows, width));
}

static value *at_token(builder *b, value *x, int64_t token) {
    return build_squeeze(b, build_narrow(b, x, 0, token, 1), 1);
}

static value *as_columns(builder *b, value *rows) {
    return build_move_axis(b, rows, rows->shape.rank - 1, rows->shape.rank - 2);
}

/* Joins what has the shape `each` for every token, with the tokens after the batch. */
static value *join_tokens(builder *b, const layout *l, value **parts, const tn_shape *each) {
    tn_shape shape = SHAPE(l->tokens, l->batch, each->dims[1], each->dims[2], each->dims[3]);
    value *all = l->tokens ? build_reshape(b, build_concat(b, 0, parts, (int)l->tokens), &shape)
                           : build_constant(b, TN_FLOAT32, &shape, NULL);
    return build_move_axis(b, all, 0, 1);
}

typedef struct operands {
    value *queries, *keys, *contents, *decays, *rates; /* The last two may be NULL. */
} operands;

/* S = exp(decay) S + k u^T, where u is v, or by the delta rule rate (v - S^T k). */
static value *update(builder *b, const operands *o, value *state, int64_t token) {
    value *key = at_token(b, o->keys, token), *news = at_token(b, o->contents, token);
    if (o->decays)
        state = build_binary(b, BINARY_MUL, state, at_token(b, o->decays, token));
    if (o->rates)
        news = build_binary(b, BINARY_MUL, at_token(b, o->rates, token),
                            build_binary(b, BINARY_SUB, news, build_matmul(b, key, state)));
    return build_binary(b, BINARY_ADD, state,
                        build_binary(b, BINARY_MUL, as_columns(b, key), news));
}

static operands read_operands(builder *b, const lowering *op, const layout *l) {
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    const node *n = op->node;
    value *const *in = op->in;
    int rule = lower_choice(b, n, "update_rule", rules);
    REQUIRE(b, !in[DECAY] == (rule >= 2) && !in[RATE] == (rule % 2 == 1),
            "does not have the decay and beta that the rule \"%s\" takes", rules[rule]);
    operands o = {by_head(b, l, in[QUERY], node_int(n, "q_num_heads", 0)),
                  by_head(b, l, in[KEY], node_int(n, "kv_num_heads", 0)),
                  by_head(b, l, in[VALUE], l->heads)};
    REQUIRE(b, o.keys->shape.dims[3] == 1, "has more heads of keys than of values");
    double scale = node_float(n, "scale", 0), width = (double)shape_last(&o.queries->shape);
    o.queries = build_with_number(b, BINARY_MUL, o.queries, scale ? scale : 1 / sqrt(width));
    if (in[DECAY])
        o.decays = as_columns(b, build_unary(b, UNARY_EXP, by_head(b, l, in[DECAY], l->heads)));
    if (in[RATE])
        o.rates = by_head(b, l, in[RATE], shape_last(&in[RATE]->shape) == 1 ? 1 : l->heads);
    return o;
}

static void lower_linear_attention(builder *b, lowering *op) {
    const int64_t *dims = op->in[QUERY]->shape.dims;
    int64_t heads = node_int(op->node, "v_num_heads", 0);
    layout l = {dims[0], dims[1], heads ? heads : node_int(op->node, "kv_num_heads", 0)};
    REQUIRE(b, l.heads > 0, "has %" PRId64 " heads", l.heads);
    SUPPORT(b, l.tokens <= MOST_TOKENS, "has %" PRId64 " tokens; the limit is %d", l.tokens,
            MOST_TOKENS);
    operands o = read_operands(b, op, &l);
    int64_t width = shape_last(&o.contents->shape);
    tn_shape square = SHAPE(l.batch, l.heads, shape_last(&o.keys->shape), width);
    value *state =
        op->in[PAST] ? op->in[PAST] : build_expand(b, build_scalar(b, TN_FLOAT32, 0), &square);
    REQUIRE(b, shape_equal(&state->shape, &square), "has a state of shape %s where %s is needed",
            shape_text(&state->shape).text, shape_text(&square).text);
    value **states = build_alloc(b, (size_t)l.tokens, sizeof *states);
    value **answers = build_alloc(b, (size_t)l.tokens, sizeof *answers);
    for (int64_t t = 0; t < l.tokens; t++) {
        states[t] = state = update(b, &o, state, t);
        answers[t] = build_matmul(b, at_token(b, o.queries, t), state);
    }
    int64_t rows = o.queries->shape.dims[3];
    value *y = join_tokens(b, &l, answers, &SHAPE(l.batch, l.heads, rows, width));
    op->out[0] = build_reshape(b, y, &SHAPE(l.batch, l.tokens, l.heads * rows * width));
    op->out[1] = state;
    op->out[2] = op->needed[2] ? join_tokens(b, &l, states, &square) : NULL;
}

const op_def op_linear_attention = {"LinearAttention",
                                    3,
                                    6,
                                    lower_linear_attention,
                                    .roles = {[PAST] = ROLE_SETTING},
                                    .limits = "float32; up to 8,192 tokens"};
