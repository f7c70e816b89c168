/* Elementwise primitives that broadcast.
 *
 * The output is made in contiguous tiles. An input that broadcasts within a tile is first spread
 * out in a buffer, which is kept while it stays the same, as one for each channel does. The
 * arithmetic then sees only flat arrays, whatever the shapes are. */
#include "base/memory.h"
#include "cpu/simd/families.h"
#include "cpu/simd/tiling.h"
#include "cpu/vec.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

enum {
    TILE = 2048,
    MOST_INPUTS = 3,
    BUFFER_BYTES = TILE * sizeof(float) + CACHE_LINE, /* With room for a vector's overhang. */
    MOST_MULTIPLIED_POWER = 4
};

typedef void flat_function(const kernel_call *call, void *out, const void *const *in,
                           int64_t count);

typedef struct broadcast {
    job job;
    tiling tiles;
    flat_function *compute;
    int power; /* For multiply_out(). */
} broadcast;

/* An input's buffer, and what it holds. */
typedef struct spread {
    void *buffer;
    const void *source;
    int64_t count;
} spread;

static void spread_row(void *to, const void *from, int64_t count, int64_t stride, size_t size) {
    if (stride != 0) {
        memcpy(to, from, (size_t)count * size);
    } else if (size == 1) {
        memset(to, *(const uint8_t *)from, (size_t)count);
    } else {
        vec repeated = vec_splat(*(const float *)from);
        for (int64_t i = 0; i < count; i += LANES)
            vec_store((float *)to + i, repeated);
    }
}

static size_t size_of(const tn_tensor *tensor) {
    return tensor->dtype == TN_BOOL ? 1 : sizeof(float);
}

/* The elements of one input for a tile, contiguous. */
static const void *flatten(const tiling *tiles, const tile *t, const tn_tensor *in, int input,
                           spread *s) {
    size_t size = size_of(in);
    int64_t across = tiles->axes[TILING_COLUMNS].stride[input],
            down = tiles->axes[TILING_ROWS].stride[input];
    const char *source = (const char *)in->data + (size_t)t->start[input] * size;
    if (across == 1 && (t->rows == 1 || down == t->columns))
        return source;
    if (s->source != source || s->count < t->rows * t->columns) {
        for (int64_t row = 0; row < t->rows; row++)
            spread_row((char *)s->buffer + (size_t)(row * t->columns) * size,
                       source + (size_t)(row * down) * size, t->columns, across, size);
        s->source = source;
        s->count = t->rows * t->columns;
    }
    return s->buffer;
}

static void compute_tiles(const kernel_call *call, share mine) {
    const broadcast *state = call->state;
    char *buffers = (char *)call->scratch + (size_t)mine.part * MOST_INPUTS * BUFFER_BYTES;
    spread spreads[MOST_INPUTS];
    for (int i = 0; i < MOST_INPUTS; i++)
        spreads[i] = (spread){.buffer = buffers + i * BUFFER_BYTES};
    for (int64_t index = mine.begin; index < mine.end; index++) {
        tile t = tiling_tile(&state->tiles, index);
        const void *in[MOST_INPUTS] = {0};
        for (int i = 0; i < MIN(call->input_count, MOST_INPUTS); i++)
            in[i] = flatten(&state->tiles, &t, &call->in[i], i, &spreads[i]);
        state->compute(call,
                       (char *)call->out[0].data +
                           (size_t)t.start[call->input_count] * size_of(&call->out[0]),
                       in, t.rows * t.columns);
    }
}

VEC_INLINE vec power_by_lanes(vec base, vec exponent) {
    for (int lane = 0; lane < LANES; lane++)
        base[lane] = powf(base[lane], exponent[lane]);
    return base;
}

/* Each expression gets a loop of its own. */
#define MAP(expression)                                                                            \
    FOR_EACH_VECTOR(0, count, {                                                                    \
        vec a = vec_load_first(left + at, lanes), b = vec_load_first(right + at, lanes);           \
        vec_store_first(y + at, expression, lanes);                                                \
    });                                                                                            \
    break

static void combine(const kernel_call *call, void *out, const void *const *in, int64_t count) {
    float *y = out;
    const float *left = in[0], *right = in[1];
    switch (((const binary_params *)call->params)->kind) {
    case BINARY_ADD: MAP(a + b);
    case BINARY_SUB: MAP(a - b);
    case BINARY_MUL: MAP(a * b);
    case BINARY_DIV: MAP(a / b);
    case BINARY_POW: MAP(power_by_lanes(a, b));
    case BINARY_MUL_NONZERO: MAP(vec_keep(a != 0, a * b));
    case BINARY_DIV_NONZERO: MAP(vec_keep(a != 0, a / b));
    case BINARY_MIN: MAP(vec_min_or_nan(a, b));
    case BINARY_MAX: MAP(vec_max_or_nan(a, b));
    }
}

static void multiply_out(const kernel_call *call, void *out, const void *const *in, int64_t count) {
    float *y = out;
    const float *x = in[0];
    int power = ((const broadcast *)call->state)->power;
    FOR_EACH_VECTOR(0, count, {
        vec base = vec_load_first(x + at, lanes), product = base;
        for (int i = 1; i < power; i++)
            product *= base;
        vec_store_first(y + at, product, lanes);
    });
}

static void choose(const kernel_call *call, void *out, const void *const *in, int64_t count) {
    float *y = out;
    (void)call;
    const uint8_t *condition = in[0];
    const float *yes = in[1], *no = in[2];
    FOR_EACH_VECTOR(0, count, {
        vec chosen = vec_select(ivec_load_bytes(condition + at, lanes) == 0,
                                vec_load_first(no + at, lanes), vec_load_first(yes + at, lanes));
        vec_store_first(y + at, chosen, lanes);
    });
}

VEC_INLINE vec load_numbers(const void *from, int64_t at, int lanes, bool truths) {
    return truths ? __builtin_convertvector(ivec_load_bytes((const uint8_t *)from + at, lanes), vec)
                  : vec_load_first((const float *)from + at, lanes);
}

#define TEST_EACH(condition)                                                                       \
    FOR_EACH_VECTOR(0, count, {                                                                    \
        vec a = load_numbers(left, at, lanes, truths), b = load_numbers(right, at, lanes, truths); \
        ivec_store_bytes((uint8_t *)out + at, (condition)&1, lanes);                               \
    });                                                                                            \
    break

static void compare(const kernel_call *call, void *out, const void *const *in, int64_t count) {
    const void *left = in[0], *right = in[1];
    const bool truths = call->in[0].dtype == TN_BOOL;
    switch (*(const compare_kind *)call->params) {
    case COMPARE_EQUAL: TEST_EACH(a == b);
    case COMPARE_NOT_EQUAL: TEST_EACH(a != b);
    case COMPARE_LESS: TEST_EACH(a < b);
    case COMPARE_LESS_OR_EQUAL: TEST_EACH(a <= b);
    }
}

/* And is the minimum of truths, and Or their maximum. */
static void connect(const kernel_call *call, void *out, const void *const *in, int64_t count) {
    const void *left = in[0], *right = in[1];
    const bool truths = true;
    switch (((const binary_params *)call->params)->kind) {
    case BINARY_MIN: TEST_EACH(a * b != 0);
    default: TEST_EACH(a + b != 0);
    }
}

static void copy(const kernel_call *call, void *out, const void *const *in, int64_t count) {
    memmove(out, in[0], (size_t)count * size_of(&call->out[0]));
}

/* The exponent of a power, if it is one small, constant, whole number; else 0. */
static int small_power(const instruction *what) {
    const value *exponent = what->inputs[1];
    if (((const binary_params *)what->params)->kind != BINARY_POW || !exponent->data ||
        value_count(exponent) != 1)
        return 0;
    for (int power = 1; power <= MOST_MULTIPLIED_POWER; power++)
        if (*(const float *)exponent->data == (float)power)
            return power;
    return 0;
}

static bool takes_types(const instruction *what) {
    tn_dtype operands = what->inputs[what->input_count - 1]->dtype;
    if (operands != TN_BOOL)
        return operands == TN_FLOAT32;
    if (what->primitive != &prim_binary)
        return what->primitive != &prim_where;
    binary_kind kind = ((const binary_params *)what->params)->kind;
    return kind == BINARY_MIN || kind == BINARY_MAX;
}

tn_status ISA_SYMBOL(simd_broadcast)(kernel *out, const instruction *what, int threads) {
    if (!takes_types(what))
        return TN_OK;
    const value *y = what->outputs[0];
    walk w = walk_over(&y->shape);
    for (int i = 0; i < what->input_count; i++)
        walk_add_broadcast(&w, &what->inputs[i]->shape);
    walk_add_broadcast(&w, &y->shape);

    broadcast state = {.tiles = tiling_of(w), .compute = copy};
    state.job = job_plan(compute_tiles, tiling_cut(&state.tiles, TILE, TILE),
                         (int64_t)value_count(y), threads);
    const char *name = ISA_LABEL("expand");
    if (what->primitive == &prim_where) {
        name = ISA_LABEL("where");
        state.compute = choose;
    } else if (what->primitive == &prim_compare) {
        name = ISA_LABEL("compare");
        state.compute = compare;
    } else if (what->primitive == &prim_binary && y->dtype == TN_BOOL) {
        name = ISA_LABEL("logic");
        state.compute = connect;
    } else if (what->primitive == &prim_binary) {
        name = ISA_LABEL("binary");
        state.power = small_power(what);
        state.compute = state.power ? multiply_out : combine;
    }
    TRY(job_install(out, name, &state, sizeof state, 0));
    out->scratch_bytes = (size_t)state.job.parts * MOST_INPUTS * BUFFER_BYTES;
    return TN_OK;
}
