/* The gradient of the weights where a filter has too few channels to pay for packing: in a first
 * layer, a depthwise one or small groups. Each share of the pixels has its own sums. */

#include "cpu/direct/accumulators.h"

enum {
    STRETCH_TILES = 16
};

typedef struct gradient {
    const weight_view *weights;
    const float *x, *dy;
    float *sums;
} gradient;

/* A tile of dy stays in registers while its taps go by. */
VEC_INLINE void add_depthwise(const gradient *g, const tile *t, const tile_walk *walk, int64_t lane,
                              int vectors, int lanes) {
    accumulators dy;
    const float *pixels[TILE_ROWS];
    UNROLLED (row, TILE_ROWS) {
        pixels[row] = opaque_pointer(g->x + t->source[row] + lane);
        UNROLLED (v, vectors)
            dy[row][v] =
                row < t->rows ? load_lanes(g->dy + t->result[row] + lane, v, lanes) : (vec){0};
    }
    if (walk->run_count == 0)
        return;
    /* The next tile's dy, and what its last tap reads. */
    int64_t x_ahead = walk->source - t->source[0] + walk->runs[walk->run_count - 1].source;
    UNROLLED (row, TILE_ROWS) {
        PREFETCH_LANES(pixels[row] + x_ahead, 0, 2);
        PREFETCH_LANES(g->dy + lane + t->result[row] + (walk->result - t->result[0]), 0, 2);
    }
    float *panel = g->sums + lane * g->weights->taps;
    for (const tap_run *run = walk->runs, *end = run + walk->run_count; run < end; run++) {
        float *sums = panel + run->weight * PANEL_LANES;
        vec sum[PANEL_VECTORS];
        int64_t at = opaque_index(run->source);
        UNROLLED (v, vectors)
            sum[v] = vec_load(sums + v * LANES);
        UNROLLED (row, TILE_ROWS)
            UNROLLED (v, vectors)
                sum[v] += dy[row][v] * load_lanes(pixels[row] + at, v, lanes);
        UNROLLED (v, vectors)
            vec_store(sums + v * LANES, sum[v]);
    }
}

__attribute__((noinline)) static void walk_depthwise(gradient g, tile_walk walk) {
    for (tile t; tile_walk_next(&walk, &t);) {
        int64_t lane = 0, count = g.weights->lanes;
        for (; lane + PANEL_LANES <= count; lane += PANEL_LANES)
            add_depthwise(&g, &t, &walk, lane, PANEL_VECTORS, PANEL_LANES);
        if (count - lane > LANES)
            add_depthwise(&g, &t, &walk, lane, PANEL_VECTORS, (int)(count - lane));
        else if (count > lane)
            add_depthwise(&g, &t, &walk, lane, 1, (int)(count - lane));
    }
}

/* Some pixels of one zone. */
typedef struct stretch {
    int64_t source[STRETCH_TILES * TILE_ROWS], result[STRETCH_TILES * TILE_ROWS];
    int64_t ahead; /* From these pixels to the next ones, in dy. */
    int count;
} stretch;

/* As many of the zone's weights as there are rows of accumulators. */
typedef struct slice {
    int64_t source[TILE_ROWS], weight[TILE_ROWS];
    int count;
} slice;

VEC_INLINE void add_slice(float *panel, const float *x, const float *dy, const stretch *pixels,
                          const slice *s, int columns, int vectors, int lanes) {
    accumulators sums;
    const float *taps[TILE_ROWS];
    UNROLLED (column, columns) {
        taps[column] = opaque_pointer(x + s->source[column < s->count ? column : 0]);
        UNROLLED (v, vectors)
            sums[column][v] = (vec){0};
    }
    const float *next = dy + pixels->ahead;
    for (int64_t row = 0; row < pixels->count; row++) {
        PREFETCH_LANES(next + pixels->result[row], 0, 2);
        vec errors[PANEL_VECTORS];
        UNROLLED (v, vectors)
            errors[v] = load_lanes(dy + pixels->result[row], v, lanes);
        UNROLLED (column, columns) {
            vec input = vec_splat(taps[column][pixels->source[row]]);
            UNROLLED (v, vectors)
                sums[column][v] += input * errors[v];
        }
    }
    UNROLLED (column, columns)
        if (column < s->count)
            UNROLLED (v, vectors) {
                float *to = panel + s->weight[column] * PANEL_LANES + v * LANES;
                vec_store(to, vec_load(to) + sums[column][v]);
            }
}

__attribute__((noinline)) static void add_to_panels(const gradient *g, const stretch *pixels,
                                                    const slice *s) {
    const weight_view *v = g->weights;
    float *panel = g->sums;
    for (int64_t group = 0; group < v->groups; group++)
        for (int64_t lane = 0; lane < v->lanes; lane += PANEL_LANES, panel += panel_floats(v)) {
            const float *x = g->x + group * v->depth, *dy = g->dy + group * v->lanes + lane;
            int lanes = (int)MIN(v->lanes - lane, PANEL_LANES);
            if (lanes == PANEL_LANES && s->count > SHORT_TILE_ROWS)
                add_slice(panel, x, dy, pixels, s, TILE_ROWS, PANEL_VECTORS, PANEL_LANES);
            else if (lanes == PANEL_LANES)
                add_slice(panel, x, dy, pixels, s, SHORT_TILE_ROWS, PANEL_VECTORS, PANEL_LANES);
            else if (lanes > LANES)
                add_slice(panel, x, dy, pixels, s, TILE_ROWS, PANEL_VECTORS, lanes);
            else
                add_slice(panel, x, dy, pixels, s, TILE_ROWS, 1, lanes);
        }
}

static void add_stretch(const gradient *g, const stretch *pixels, const tile_walk *walk) {
    slice s = {.count = 0};
    for (const tap_run *run = walk->runs; run < walk->runs + walk->run_count; run++)
        for (int64_t i = 0; i < run->length; i++) {
            s.source[s.count] = run->source + i;
            s.weight[s.count] = run->weight + i;
            if (++s.count == TILE_ROWS) {
                add_to_panels(g, pixels, &s);
                s.count = 0;
            }
        }
    if (s.count)
        add_to_panels(g, pixels, &s);
}

static void walk_shallow(gradient g, tile_walk walk) {
    stretch pixels = {.count = 0};
    for (tile t; tile_walk_next(&walk, &t);) {
        memcpy(pixels.source + pixels.count, t.source, sizeof t.source);
        memcpy(pixels.result + pixels.count, t.result, sizeof t.result);
        pixels.count += t.rows;
        if (walk.rows_left == 0 || pixels.count == STRETCH_TILES * TILE_ROWS) {
            pixels.ahead = walk.result - pixels.result[0];
            add_stretch(&g, &pixels, &walk);
            pixels.count = 0;
        }
    }
}

static void run_part(void *payload, int part) {
    const kernel_call *call = payload;
    const direct_state *self = call->state;
    const weight_view *v = &self->weights;
    int64_t floats = panel_count(v) * panel_floats(v);
    gradient g = {v, call->in[0].data, call->in[1].data, (float *)call->scratch + part * floats};
    tile_walk walk =
        tile_walk_begin(&self->tiles, part, self->pixel_parts, own_scratch(call, part));
    memset(g.sums, 0, (size_t)floats * sizeof *g.sums);
    if (v->depthwise)
        walk_depthwise(g, walk);
    else
        walk_shallow(g, walk);
}

tn_status ISA_SYMBOL(direct_thin_gradient)(const kernel_call *call) {
    const direct_state *self = call->state;
    parallel_for((int)self->pixel_parts, run_part, (void *)call);
    self->unpack(call->out[0].data, &self->weights, call->scratch, self->pixel_parts,
                 self->threads);
    return TN_OK;
}
