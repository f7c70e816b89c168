/* The forward pass and the gradient of the input: a tile of pixels times a panel of weights. A task
 * packs as many panels as stay in L2 and takes its tiles through them. */
#include <stdatomic.h>

#include "cpu/direct/accumulators.h"

typedef struct layer {
    const float *source, *bias, *residual;
    float *result;
    clamp clamp;
} layer;

/* Constant weights come from memory, so a task's first tiles fetch those of the next task. */
typedef struct lookahead {
    const char *at, *end;
} lookahead;

enum {
    FETCHING_TILES = 8
};

/* One tile with some panels of one group, all of one width. */
typedef struct block {
    const tile *tile;
    const tile_walk *walk;
    const float *panels;
    int64_t count, panel_floats;
    panel_place place;
    lookahead *ahead;
} block;

VEC_INLINE void multiply_run(accumulators sums, const float *const pixels[TILE_ROWS],
                             const tap_run *run, const float *panel, int rows, int vectors,
                             const char **ahead) {
    const float *weights = panel + run->weight * PANEL_LANES;
    int64_t k = run->source, end = k + run->length;
    do {
        vec w[PANEL_VECTORS];
        UNROLLED (v, vectors)
            w[v] = vec_load(weights + v * LANES);
        UNROLLED (row, rows) {
            vec x = vec_splat(pixels[row][k]);
            UNROLLED (v, vectors)
                sums[row][v] += x * w[v];
        }
        if (ahead) {
            __builtin_prefetch(*ahead, 0, 2);
            *ahead += PANEL_LANES * sizeof(float) / FETCHING_TILES;
        }
        weights += PANEL_LANES;
        k = opaque_index(k + 1);
    } while (k < end);
}

VEC_INLINE void multiply_lanes(accumulators sums, const float *const pixels[TILE_ROWS],
                               int64_t source, const float *weights, int rows, int vectors,
                               int lanes) {
    UNROLLED (v, vectors) {
        vec w = vec_load(weights + v * LANES);
        int64_t at = opaque_index(source + v * LANES);
        UNROLLED (row, rows)
            sums[row][v] += vec_load_first(pixels[row] + at, lanes_in_vector(lanes, v)) * w;
    }
}

/* The bias comes after the products, each of which a large one would round away. */
VEC_INLINE void finish(const layer *l, const tile *t, int64_t channel, vec (*sums)[PANEL_VECTORS],
                       int rows, int vectors, int lanes) {
    if (l->bias)
        UNROLLED (v, vectors) {
            vec bias = load_lanes(l->bias + channel, v, lanes);
            UNROLLED (row, rows)
                sums[row][v] += bias;
        }
    if (l->residual) {
        const float *residual = l->residual + channel;
        UNROLLED (row, rows)
            UNROLLED (v, vectors)
                sums[row][v] += load_lanes(residual + t->result[row], v, lanes);
    }
    if (clamp_is_set(l->clamp)) {
        vec low = vec_splat(l->clamp.low), high = vec_splat(l->clamp.high);
        UNROLLED (row, rows)
            UNROLLED (v, vectors)
                sums[row][v] = vec_clamp(sums[row][v], low, high);
    }
    /* A row that repeats the last one stores the same numbers again. */
    float *result = l->result + channel;
    UNROLLED (row, rows) {
        float *to = result + t->result[row];
        UNROLLED (v, vectors)
            vec_store_first(to + v * LANES, sums[row][v], lanes_in_vector(lanes, v));
    }
}

/* Each panel fetches its own part of the next tile's results, and a share of the pixels that its
 * last tap reads. The other taps have been read before. */
VEC_INLINE void prefetch_next_tile(const layer *l, const block *b,
                                   const float *const pixels[TILE_ROWS], int64_t panel, int rows) {
    const tile_walk *walk = b->walk;
    int64_t lane = panel * PANEL_LANES, depth = walk->tiling->depth;
    int64_t ahead = walk->result - b->tile->result[0] + b->place.result + lane;
    UNROLLED (row, rows)
        PREFETCH_LANES(l->result + ahead + b->tile->result[row], 1);
    if (l->residual)
        UNROLLED (row, rows)
            PREFETCH_LANES(l->residual + ahead + b->tile->result[row], 0);
    if (depth < LINE_FLOATS || walk->run_count == 0)
        return;
    const tap_run *last = &walk->runs[walk->run_count - 1];
    ahead = walk->source - b->tile->source[0] + last->source + last->length - depth;
    for (; lane < depth; lane += b->count * PANEL_LANES)
        UNROLLED (row, rows)
            PREFETCH_LANES(pixels[row] + ahead + lane, 0, 2);
}

VEC_INLINE void compute(const layer *l, const block *b, int rows, int vectors, int lanes,
                        bool depthwise, bool fetches) {
    const char *ahead = b->ahead->at;
    const tap_run *runs = b->walk->runs, *end = runs + b->walk->run_count;
    for (int64_t i = 0; i < b->count; i++) {
        const float *panel = b->panels + i * b->panel_floats;
        int64_t channel = b->place.result + i * PANEL_LANES;
        const float *source = l->source + b->place.source + (depthwise ? i * PANEL_LANES : 0);
        const float *pixels[TILE_ROWS];
        UNROLLED (row, rows)
            pixels[row] = opaque_pointer(source + b->tile->source[row]);
        accumulators sums;
        UNROLLED (v, vectors)
            UNROLLED (row, rows)
                sums[row][v] = (vec){0};
        if (!depthwise)
            prefetch_next_tile(l, b, pixels, i, rows);
        for (const tap_run *run = runs; run < end; run++)
            if (depthwise)
                multiply_lanes(sums, pixels, run->source, panel + run->weight * PANEL_LANES, rows,
                               vectors, lanes);
            else
                multiply_run(sums, pixels, run, panel, rows, vectors, fetches ? &ahead : NULL);
        finish(l, b->tile, channel, sums, rows, vectors, lanes);
    }
    if (fetches)
        b->ahead->at = ahead;
}

/* Each is a function of its own, so that it has all the registers. */
#define DEFINE_COMPUTE(name, rows, vectors, lanes)                                                 \
    __attribute__((noinline)) static void name(const layer *l, const block *b, bool depthwise) {   \
        if (depthwise)                                                                             \
            compute(l, b, rows, vectors, lanes, true, false);                                      \
        else                                                                                       \
            compute(l, b, rows, vectors, lanes, false, false);                                     \
    }

DEFINE_COMPUTE(compute_whole, TILE_ROWS, PANEL_VECTORS, PANEL_LANES)
DEFINE_COMPUTE(compute_short, SHORT_TILE_ROWS, PANEL_VECTORS, PANEL_LANES)
DEFINE_COMPUTE(compute_ragged, TILE_ROWS, PANEL_VECTORS, b->place.lanes)
DEFINE_COMPUTE(compute_narrow, TILE_ROWS, 1, b->place.lanes)

__attribute__((noinline)) static void compute_and_fetch(const layer *l, const block *b) {
    compute(l, b, TILE_ROWS, PANEL_VECTORS, PANEL_LANES, false, true);
}

/* A lone pixel has no neighbours to fill the registers with, so it takes several panels at once. */
VEC_INLINE void compute_pixel(const layer *l, const block *b, int64_t first, int panels) {
    const float *pixel = l->source + b->place.source + b->tile->source[0];
    accumulators sums;
    UNROLLED (i, panels)
        UNROLLED (v, PANEL_VECTORS)
            sums[i][v] = (vec){0};
    for (const tap_run *run = b->walk->runs; run < b->walk->runs + b->walk->run_count; run++) {
        const float *weights = b->panels + first * b->panel_floats + run->weight * PANEL_LANES;
        for (int64_t k = run->source; k < run->source + run->length; k++, weights += PANEL_LANES) {
            vec x = vec_splat(pixel[k]);
            UNROLLED (i, panels)
                UNROLLED (v, PANEL_VECTORS)
                    sums[i][v] += x * vec_load(weights + i * b->panel_floats + v * LANES);
        }
    }
    UNROLLED (i, panels)
        finish(l, b->tile, b->place.result + (first + i) * PANEL_LANES, sums + i, 1, PANEL_VECTORS,
               PANEL_LANES);
}

__attribute__((noinline)) static void compute_lone_pixel(const layer *l, const block *b) {
    int64_t i = 0;
    for (; i + SHORT_TILE_ROWS <= b->count; i += SHORT_TILE_ROWS)
        compute_pixel(l, b, i, SHORT_TILE_ROWS);
    for (; i < b->count; i++)
        compute_pixel(l, b, i, 1);
}

static void run_tiles(const layer *l, const weight_view *v, tile_walk walk, const float *panels,
                      int64_t first, int64_t count, lookahead ahead) {
    panel_place start = panel_locate(v, first);
    int64_t start_lane = first % panels_in_group(v) * PANEL_LANES;
    for (tile t; tile_walk_next(&walk, &t);) {
        block b = {&t, &walk, panels, 0, panel_floats(v), start, &ahead};
        for (int64_t left = count, lane = start_lane; left > 0; left -= b.count) {
            b.place.lanes = (int)MIN(v->lanes - lane, PANEL_LANES);
            b.count = MIN(MAX((v->lanes - lane) / PANEL_LANES, 1), left);
            if (b.place.lanes == PANEL_LANES && t.rows > SHORT_TILE_ROWS && ahead.at < ahead.end)
                compute_and_fetch(l, &b);
            else if (b.place.lanes == PANEL_LANES && t.rows == 1 && !v->depthwise)
                compute_lone_pixel(l, &b);
            else if (b.place.lanes == PANEL_LANES)
                (t.rows > SHORT_TILE_ROWS ? compute_whole : compute_short)(l, &b, v->depthwise);
            else
                (b.place.lanes > LANES ? compute_ragged : compute_narrow)(l, &b, v->depthwise);
            /* On to the next panels, as panel_locate() would have it but without dividing. */
            int64_t done = b.count * b.place.lanes;
            lane = lane + done < v->lanes ? lane + done : 0;
            b.panels += b.count * b.panel_floats;
            b.place.result += done;
            b.place.source += v->depthwise ? done : lane ? 0 : v->depth;
        }
    }
}

static int64_t first_panel(const direct_state *self, int64_t part) {
    return panel_count(&self->weights) * part / self->weight_parts;
}

typedef struct layer_call {
    layer layer;
    const kernel_call *call;
    int shares;
    _Atomic int64_t next_task;
} layer_call;

static void run_bands(void *payload, int share) {
    const layer_call *c = payload;
    const direct_state *self = c->call->state;
    const weight_view *v = &self->weights;
    const layer *l = &c->layer;
    tap_run *runs = own_scratch(c->call, share);
    int64_t tasks = self->weight_parts * self->pixel_parts;
    for (int64_t task = tasks * share / c->shares; task < tasks * (share + 1) / c->shares; task++) {
        int64_t band = task / self->weight_parts, part = task % self->weight_parts;
        int64_t first = first_panel(self, part), end = first_panel(self, part + 1);
        int64_t next_end = v->depthwise ? end : MIN(first_panel(self, part + 2), panel_count(v));
        run_tiles(l, v, tile_walk_begin_band(&self->tiles, band, self->pixel_parts, runs),
                  self->packed + first * panel_floats(v), first, end - first,
                  (lookahead){(char *)(self->packed + end * panel_floats(v)),
                              (char *)(self->packed + next_end * panel_floats(v))});
    }
}

static void run_tasks(void *payload, int share) {
    layer_call *c = payload;
    const kernel_call *call = c->call;
    const direct_state *self = call->state;
    const weight_view *v = &self->weights;
    const layer own = c->layer, *l = &own; /* Away from the counter, which all threads write. */
    char *scratch = own_scratch(call, share);
    float *own_panels = (float *)(scratch + run_list_bytes(v));
    int64_t packed_part = -1;
    for (int64_t task; (task = c->next_task++) < self->weight_parts * self->pixel_parts;) {
        int64_t part = task / self->pixel_parts;
        int64_t first = first_panel(self, part), count = first_panel(self, part + 1) - first;
        if (!self->packed && part != packed_part)
            self->pack(own_panels, v, first, count, call->in[CONV_W].data,
                       call->in[CONV_SCALE].data);
        packed_part = part;
        run_tiles(l, v,
                  tile_walk_begin(&self->tiles, task % self->pixel_parts, self->pixel_parts,
                                  (tap_run *)scratch),
                  self->packed ? self->packed + first * panel_floats(v) : own_panels, first, count,
                  (lookahead){scratch, scratch});
    }
}

tn_status ISA_SYMBOL(direct_layer)(const kernel_call *call) {
    const direct_state *self = call->state;
    layer_call c = {{call->in[CONV_X].data, call->in[CONV_BIAS].data, call->in[CONV_RESIDUAL].data,
                     call->out[0].data, self->clamp},
                    call,
                    (int)MIN(self->threads, self->weight_parts * self->pixel_parts)};
    parallel_for(c.shares, self->in_bands ? run_bands : run_tasks, &c);
    return TN_OK;
}
