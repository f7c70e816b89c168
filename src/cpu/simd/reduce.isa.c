/* Sums, means, maxima and minima over any axes, by tree reduction.
 *
 * Each level shrinks the middle axis of [outer, length, inner] by combining chunks of it, until it
 * has size 1; then comes the next group of axes. The tree that results keeps rounding errors small,
 * gives threads work even for one output, and is the same for any number of them. */
#include "ops/reduce.h"

#include "base/memory.h"
#include "cpu/simd/families.h"
#include "cpu/simd/tiling.h"
#include "cpu/vec.h"

enum {
    CHUNK_LINES = 256,
    ROW_CHUNK = 4096, /* Where inner is 1. */
    STRIP = 1024,     /* The columns of one task. */
    NARROW = 64,      /* With fewer columns, a line holds LANES rows. */
    /* A level ends a group of axes or divides the elements by CHUNK_LINES. */
    MOST_LEVELS = TN_MAX_RANK + 6
};

typedef struct level {
    job job;
    int64_t length, inner;
    int64_t chunk, chunks, strips;
    int64_t line_rows;
    float factor;
} level;

typedef struct reduction {
    int count;
    level levels[MOST_LEVELS];
    size_t offset[MOST_LEVELS]; /* In the scratch, of the result of each level but the last. */
} reduction;

VEC_INLINE vec neutral(reduce_kind kind) {
    return vec_splat(kind == REDUCE_MAX ? -INFINITY : kind == REDUCE_MIN ? INFINITY : 0);
}

VEC_INLINE vec merge(reduce_kind kind, vec a, vec b) {
    return kind == REDUCE_MAX   ? vec_max_or_nan(a, b)
           : kind == REDUCE_MIN ? vec_min_or_nan(a, b)
                                : a + b;
}

VEC_INLINE vec merge_from(reduce_kind kind, vec so_far, const float *from, int lanes) {
    vec x = vec_load_first(from, lanes);
    return merge(kind, so_far,
                 lanes == LANES ? x : vec_select(vec_first_lanes(lanes), x, neutral(kind)));
}

VEC_INLINE float reduce_row(reduce_kind kind, const float *x, int64_t length) {
    vec a = neutral(kind), b = a;
    int64_t paired = length - length % (2 * LANES);
    for (int64_t i = 0; i < paired; i += 2 * LANES) {
        a = merge_from(kind, a, x + i, LANES);
        b = merge_from(kind, b, x + i + LANES, LANES);
    }
    FOR_EACH_VECTOR(paired, length, a = merge_from(kind, a, x + at, lanes));
    a = merge(kind, a, b);
#if LANES == 8
    a = merge(kind, a, __builtin_shufflevector(a, a, 4, 5, 6, 7, 0, 1, 2, 3));
#endif
    a = merge(kind, a, __builtin_shufflevector(a, a, IN_EACH_QUAD(2, 3, 0, 1)));
    return merge(kind, a, __builtin_shufflevector(a, a, IN_EACH_QUAD(1, 0, 3, 2)))[0];
}

VEC_INLINE void reduce_columns(reduce_kind kind, const level *l, float *y, const float *x,
                               int64_t rows, int64_t columns) {
    float line[STRIP];
    int64_t inner = l->inner, line_rows = MIN(l->line_rows, rows);
    int64_t ahead = divide_up(STRIP, columns) * inner;
    for (int64_t i = 0; i < line_rows * columns; i += LANES)
        vec_store(line + i, neutral(kind));
    for (int64_t row = 0; row < rows; row += line_rows)
        FOR_EACH_VECTOR(0, MIN(line_rows, rows - row) * columns, {
            const float *from = x + row * inner + at;
            __builtin_prefetch(from + ahead, 0, 2);
            vec_store(line + at, merge_from(kind, vec_load(line + at), from, lanes));
        });
    FOR_EACH_VECTOR(0, columns, {
        vec result = neutral(kind);
        for (int64_t row = 0; row < line_rows; row++)
            result = merge_from(kind, result, line + row * columns + at, lanes);
        vec_store_first(y + at, result * l->factor, lanes);
    });
}

VEC_INLINE void reduce_tasks(reduce_kind kind, const kernel_call *call, share mine) {
    const level *l = call->state;
    for (int64_t task = mine.begin; task < mine.end; task++) {
        int64_t result = task / l->strips, column = task % l->strips * STRIP;
        int64_t outer = result / l->chunks, row = result % l->chunks * l->chunk;
        int64_t rows = MIN(l->chunk, l->length - row);
        const float *x = (const float *)call->in->data + (outer * l->length + row) * l->inner;
        float *y = (float *)call->out->data + result * l->inner;
        if (l->inner == 1)
            *y = reduce_row(kind, x, rows) * l->factor;
        else
            reduce_columns(kind, l, y + column, x + column, rows, MIN(STRIP, l->inner - column));
    }
}

static void run_level(const kernel_call *call, share mine) {
    reduce_kind kind = ((const reduce_params *)call->params)->kind;
    if (kind == REDUCE_MAX)
        reduce_tasks(REDUCE_MAX, call, mine);
    else if (kind == REDUCE_MIN)
        reduce_tasks(REDUCE_MIN, call, mine);
    else
        reduce_tasks(REDUCE_SUM, call, mine);
}

static tn_status run(const kernel_call *call) {
    const reduction *r = call->state;
    tn_tensor from = call->in[0], to = call->out[0];
    for (int i = 0; i < r->count; i++) {
        to.data = i + 1 < r->count ? (char *)call->scratch + r->offset[i] : call->out[0].data;
        kernel_call step = {
            .params = call->params, .in = &from, .out = &to, .state = &r->levels[i]};
        job_run(&r->levels[i].job, &step);
        from.data = to.data;
    }
    return TN_OK;
}

static level plan_level(int64_t count, int64_t length, int64_t inner, int threads) {
    level l = {.length = length, .inner = inner, .strips = divide_up(inner, STRIP), .factor = 1};
    l.line_rows = inner < NARROW && length >= NARROW ? LANES : 1;
    l.chunk = inner == 1 ? ROW_CHUNK : CHUNK_LINES * l.line_rows;
    l.chunks = divide_up(length, l.chunk);
    l.job = job_plan(run_level, count / length / inner * l.chunks * l.strips, count, threads);
    return l;
}

tn_status ISA_SYMBOL(simd_reduce)(kernel *out, const instruction *what, int threads) {
    const reduce_params *p = what->params;
    const value *x = what->inputs[0], *y = what->outputs[0];
    if (p->kind == REDUCE_PRODUCT)
        return TN_OK;
    walk w = walk_over(&x->shape);
    walk_add_broadcast(&w, &y->shape);
    tiling groups = tiling_of(w);

    reduction r = {0};
    size_t scratch_bytes = 0;
    int64_t count = (int64_t)value_count(x), inner = 1;
    for (const tiling_axis *group = groups.axes; group < groups.axes + groups.rank; group++) {
        if (group->stride[0] != 0) {
            inner *= group->size;
            continue;
        }
        for (int64_t length = group->size; length > 1; length = r.levels[r.count++].chunks) {
            if (r.count > 0) {
                r.offset[r.count - 1] = scratch_bytes;
                scratch_bytes += round_up((size_t)count * sizeof(float), CACHE_LINE);
            }
            r.levels[r.count] = plan_level(count, length, inner, threads);
            count = count / length * r.levels[r.count].chunks;
        }
    }
    if (r.count == 0) /* Only axes of size 1: a copy. */
        r.levels[r.count++] = plan_level(count, 1, count, threads);
    if (p->kind == REDUCE_MEAN)
        r.levels[r.count - 1].factor = (float)((double)value_count(y) / (double)value_count(x));
    TRY(job_install(out, ISA_LABEL("reduce"), &r, sizeof r, 0));
    out->run = run;
    out->scratch_bytes = scratch_bytes;
    return TN_OK;
}
