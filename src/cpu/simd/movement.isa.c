/* Transposes, slices and concatenations, each as a list of strided copies. */
#include "ops/movement.h"

#include "cpu/simd/families.h"
#include "cpu/simd/tiling.h"
#include "cpu/vec.h"

enum {
    TO, /* The operands of a copy's walk. */
    FROM,
    TILE = 4096,
    TRANSPOSED_TILE_COLUMNS = 64,
    COLOURS = 3
};

/* The strides within a tile. */
typedef struct plane {
    int64_t to_row, to_column, from_row, from_column;
} plane;

typedef void tile_copier(float *to, const float *from, int64_t rows, int64_t columns, plane p);

typedef struct copy {
    job job;
    tiling tiles;
    tile_copier *copy_tile;
    int input;
} copy;

typedef struct movement {
    job clear; /* Of the output, if the copies leave gaps. */
    int count;
    copy copies[];
} movement;

static void copy_singly(float *to, const float *from, int64_t rows, int64_t columns, plane p) {
    if (rows > columns) { /* The longer loop goes inside. */
        copy_singly(to, from, columns, rows,
                    (plane){p.to_column, p.to_row, p.from_column, p.from_row});
        return;
    }
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            to[row * p.to_row + column * p.to_column] =
                from[row * p.from_row + column * p.from_column];
}

static void copy_runs(float *to, const float *from, int64_t rows, int64_t columns, plane p) {
    for (int64_t row = 0; row < rows; row++) {
        const float *source = from + row * p.from_row;
        float *target = to + row * p.to_row;
        FOR_EACH_VECTOR(0, columns,
                        vec_store_first(target + at, vec_load_first(source + at, lanes), lanes));
    }
}

/* Copies what lies outside the first `done_rows` by `done_columns`. */
static void copy_edges(float *to, const float *from, int64_t rows, int64_t columns, plane p,
                       int64_t done_rows, int64_t done_columns) {
    if (done_columns < columns)
        copy_singly(to + done_columns * p.to_column, from + done_columns * p.from_column, done_rows,
                    columns - done_columns, p);
    if (done_rows < rows)
        copy_singly(to + done_rows * p.to_row, from + done_rows * p.from_row, rows - done_rows,
                    columns, p);
}

/* In the next three, to_column and from_row are 1. */
static void transpose_blocks(float *to, const float *from, int64_t rows, int64_t columns, plane p) {
    int64_t whole_rows = rows - rows % LANES, whole_columns = columns - columns % LANES;
    for (int64_t row = 0; row < whole_rows; row += LANES)
        for (int64_t column = 0; column < whole_columns; column += LANES) {
            vec block[LANES];
#pragma GCC unroll 8
            for (int i = 0; i < LANES; i++)
                block[i] = vec_load(from + (column + i) * p.from_column + row);
            vec_transpose(block);
#pragma GCC unroll 8
            for (int i = 0; i < LANES; i++)
                vec_store(to + (row + i) * p.to_row + column, block[i]);
        }
    copy_edges(to, from, rows, columns, p, whole_rows, whole_columns);
}

/* Lane i of the result is lane source(which * LANES + i) of a, b and c together. */
#define PICK(a, b, c, source, which)                                                               \
    __builtin_shufflevector(__builtin_shufflevector(a, b, EACH_LANE(PICK_FIRST, source, which)),   \
                            c, EACH_LANE(PICK_LAST, source, which))
#define PICK_FIRST(i, lane) ((i) < 2 * LANES ? (i) : -1)
#define PICK_LAST(i, lane) ((i) < 2 * LANES ? (lane) : (i)-LANES)
#define FOUR_LANES(pick, source, first, at)                                                        \
    pick(source((first) + (at)), at), pick(source((first) + (at) + 1), (at) + 1),                  \
        pick(source((first) + (at) + 2), (at) + 2), pick(source((first) + (at) + 3), (at) + 3)
#if LANES == 8
#define EACH_LANE(pick, source, which)                                                             \
    FOUR_LANES(pick, source, (which)*LANES, 0), FOUR_LANES(pick, source, (which)*LANES, 4)
#else
#define EACH_LANE(pick, source, which) FOUR_LANES(pick, source, (which)*LANES, 0)
#endif
#define FROM_PLANES(i) ((i) % COLOURS * LANES + (i) / COLOURS)
#define FROM_PIXELS(i) ((i) % LANES * COLOURS + (i) / LANES)

static void interleave_colours(float *to, const float *from, int64_t rows, int64_t columns,
                               plane p) {
    int64_t row = 0;
    for (; row + LANES <= rows; row += LANES) {
        vec r = vec_load(from + row), g = vec_load(from + p.from_column + row);
        vec b = vec_load(from + 2 * p.from_column + row);
        float *pixels = to + COLOURS * row;
        vec_store(pixels, PICK(r, g, b, FROM_PLANES, 0));
        vec_store(pixels + LANES, PICK(r, g, b, FROM_PLANES, 1));
        vec_store(pixels + 2 * LANES, PICK(r, g, b, FROM_PLANES, 2));
    }
    copy_edges(to, from, rows, columns, p, row, columns);
}

static void separate_colours(float *to, const float *from, int64_t rows, int64_t columns, plane p) {
    int64_t column = 0;
    for (; column + LANES <= columns; column += LANES) {
        const float *pixels = from + COLOURS * column;
        vec a = vec_load(pixels), b = vec_load(pixels + LANES), c = vec_load(pixels + 2 * LANES);
        vec_store(to + column, PICK(a, b, c, FROM_PIXELS, 0));
        vec_store(to + p.to_row + column, PICK(a, b, c, FROM_PIXELS, 1));
        vec_store(to + 2 * p.to_row + column, PICK(a, b, c, FROM_PIXELS, 2));
    }
    copy_edges(to, from, rows, columns, p, rows, column);
}

static plane plane_of(const tiling *tiles) {
    const tiling_axis *rows = &tiles->axes[TILING_ROWS], *columns = &tiles->axes[TILING_COLUMNS];
    return (plane){rows->stride[TO], columns->stride[TO], rows->stride[FROM],
                   columns->stride[FROM]};
}

static void copy_tiles(const kernel_call *call, share mine) {
    const copy *c = call->state;
    float *to = call->out[0].data;
    const float *from = call->in[c->input].data;
    for (int64_t index = mine.begin; index < mine.end; index++) {
        tile t = tiling_tile(&c->tiles, index);
        c->copy_tile(to + t.start[TO], from + t.start[FROM], t.rows, t.columns,
                     plane_of(&c->tiles));
    }
}

static void clear(const kernel_call *call, share mine) {
    memset((float *)call->out[0].data + mine.begin, 0,
           (size_t)(mine.end - mine.begin) * sizeof(float));
}

static tn_status run(const kernel_call *call) {
    const movement *m = call->state;
    if (m->clear.body)
        job_run(&m->clear, call);
    kernel_call step = *call;
    for (int i = 0; i < m->count; i++) {
        step.state = &m->copies[i];
        job_run(&m->copies[i].job, &step);
    }
    return TN_OK;
}

/* Makes the rows the axis along which the source is contiguous, if there is one. */
static bool turn_to_source(tiling *tiles) {
    for (int axis = TILING_ROWS; axis < tiles->rank; axis++)
        if (tiles->axes[axis].stride[FROM] == 1) {
            tiling_axis contiguous = tiles->axes[axis];
            tiles->axes[axis] = tiles->axes[TILING_ROWS];
            tiles->axes[TILING_ROWS] = contiguous;
            return true;
        }
    return false;
}

/* Also arranges the axes for the copier. */
static tile_copier *choose_copier(tiling *tiles) {
    plane p = plane_of(tiles);
    if (p.to_column == 1 && p.from_column == 1)
        return copy_runs;
    if (p.to_column != 1 || !turn_to_source(tiles))
        return copy_singly;
    if (tiles->axes[TILING_COLUMNS].size == COLOURS &&
        tiles->axes[TILING_ROWS].stride[TO] == COLOURS)
        return interleave_colours;
    if (tiles->axes[TILING_ROWS].size == COLOURS && p.from_column == COLOURS)
        return separate_colours;
    return transpose_blocks;
}

static void add_copy(kernel *out, int input, const walk *w, int threads) {
    movement *m = out->state;
    copy *c = &m->copies[m->count++];
    c->input = input;
    c->tiles = tiling_of(*w);
    c->copy_tile = choose_copier(&c->tiles);
    int64_t columns = c->copy_tile == transpose_blocks   ? TRANSPOSED_TILE_COLUMNS
                      : c->copy_tile == separate_colours ? TILE / (COLOURS + 1)
                                                         : TILE;
    c->job = job_plan(copy_tiles, tiling_cut(&c->tiles, TILE, columns),
                      (int64_t)tn_shape_count(&w->outer), threads);
}

static tn_status install(kernel *out, const char *name, int copies) {
    TRY(job_install(out, name, &(movement){0}, sizeof(movement), (size_t)copies * sizeof(copy)));
    out->run = run;
    return TN_OK;
}

tn_status ISA_SYMBOL(simd_transpose)(kernel *out, const instruction *what, int threads) {
    walk w = transpose_walk(what->params, &what->inputs[0]->shape, &what->outputs[0]->shape);
    TRY(install(out, ISA_LABEL("transpose"), 1));
    add_copy(out, 0, &w, threads);
    return TN_OK;
}

tn_status ISA_SYMBOL(simd_slice)(kernel *out, const instruction *what, int threads) {
    const value *x = what->inputs[0], *y = what->outputs[0];
    bool gathers = what->primitive == &prim_slice;
    walk w = slice_walk(what->params, &x->shape, &y->shape, !gathers);
    TRY(install(out, gathers ? ISA_LABEL("slice") : ISA_LABEL("unslice"), 1));
    add_copy(out, 0, &w, threads);
    int64_t count = (int64_t)value_count(y);
    if (!gathers)
        ((movement *)out->state)->clear = job_plan(clear, count, count, threads);
    return TN_OK;
}

/* The shape of `v` in floats, or in the words of four bytes that can be copied as floats. */
static bool shape_in_words(tn_shape *out, const value *v) {
    const int64_t word = sizeof(float);
    *out = v->shape;
    if (v->dtype != TN_UINT8)
        return v->dtype == TN_FLOAT32;
    out->dims[out->rank - 1] /= word;
    return shape_last(&v->shape) % word == 0;
}

tn_status ISA_SYMBOL(simd_concat)(kernel *out, const instruction *what, int threads) {
    int axis = ((const axis_params *)what->params)->axis;
    int64_t strides[TN_MAX_RANK], start = 0;
    tn_shape words;
    for (int i = 0; i < what->input_count; i++)
        if (!shape_in_words(&words, what->inputs[i]))
            return TN_OK;
    shape_in_words(&words, what->outputs[0]);
    shape_strides(&words, strides);
    TRY(install(out, ISA_LABEL("concat"), what->input_count));
    for (int i = 0; i < what->input_count; i++) {
        shape_in_words(&words, what->inputs[i]);
        if (words.dims[axis] == 0)
            continue;
        walk w = walk_over(&words);
        walk_add(&w, start, strides);
        walk_add_broadcast(&w, &words);
        add_copy(out, i, &w, threads);
        start += words.dims[axis] * strides[axis];
    }
    return TN_OK;
}
