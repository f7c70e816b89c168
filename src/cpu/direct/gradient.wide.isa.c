/* The gradient of the weights: for each tap and input channel, x times dy summed over the pixels.
 * A pixel whose taps in a strip all fall in the padding is left out of that strip. */

#include "cpu/direct/accumulators.h"

/* A stretch of a strip that comes from one line of x. */
typedef struct piece {
    int64_t offset;        /* In floats from a pixel's origin. */
    int64_t depth, height; /* In pixels from it. */
    int64_t along;         /* In floats from it, along the line. */
    int column, length;
} piece;

typedef struct strip {
    piece pieces[STRIP_WIDTH];
    int piece_count, width;
} strip;

typedef struct gradient {
    const conv_params *conv;
    const weight_view *weights;
    const float *x, *dy;
    float *sums;
    gradient_scratch *scratch;
} gradient;

static void plan_strip(strip *out, const gradient *g, int64_t index, int64_t first_channel) {
    const window *w = &g->conv->window;
    int64_t channels = g->conv->in_channels, depth = g->weights->depth;
    int64_t first = index * STRIP_WIDTH, line_floats = w->kernel[WIDTH] * depth;
    bool taps_touch = depth == channels && w->dilation[WIDTH] == 1;
    out->width = (int)MIN(g->weights->taps * depth - first, STRIP_WIDTH);
    out->piece_count = 0;
    int column = 0;
    do {
        int64_t line = (first + column) / line_floats, at = (first + column) % line_floats;
        piece *p = &out->pieces[out->piece_count++];
        p->depth = line / w->kernel[HEIGHT] * w->dilation[DEPTH];
        p->height = line % w->kernel[HEIGHT] * w->dilation[HEIGHT];
        p->along = at / depth * w->dilation[WIDTH] * channels + first_channel + at % depth;
        p->offset = (p->depth * w->in[HEIGHT] + p->height) * w->in[WIDTH] * channels + p->along;
        p->column = column;
        p->length =
            (int)MIN(taps_touch ? line_floats - at : depth - at % depth, out->width - column);
        column += p->length;
    } while (column < out->width);
}

static void locate_pixels(const gradient *g, int64_t first, int count) {
    const window *w = &g->conv->window;
    int64_t at[WINDOW_AXES], sample = first;
    for (int axis = WIDTH; axis >= DEPTH; sample /= w->out[axis--])
        at[axis] = sample % w->out[axis];
    for (int row = 0; row < count; row++) {
        pixel_origin origin = {.offset = sample, .inside = true};
        UNROLLED (axis, WINDOW_AXES) {
            int64_t begin = at[axis] * w->stride[axis] - w->pad_begin[axis];
            origin.at[axis] = begin;
            origin.offset = origin.offset * w->in[axis] + begin;
            origin.inside &=
                (begin >= 0) & (begin + (w->kernel[axis] - 1) * w->dilation[axis] < w->in[axis]);
        }
        origin.offset *= g->conv->in_channels;
        g->scratch->origins[row] = origin;
        int axis = WIDTH;
        while (axis >= DEPTH && ++at[axis] == w->out[axis])
            at[axis--] = 0;
        sample += axis < DEPTH;
    }
}

/* Writes zeros after the floats, up to the end of a vector. */
VEC_INLINE void copy_floats(float *to, const float *from, int count) {
    if (count == STRIP_WIDTH) {
        UNROLLED (v, STRIP_WIDTH / LANES)
            vec_store(to + v * LANES, vec_load(from + v * LANES));
        return;
    }
    for (; count > LANES; count -= LANES, to += LANES, from += LANES)
        vec_store(to, vec_load(from));
    vec_store(to, vec_load_first(from, count));
}

/* False if nothing of the row lies inside x. */
VEC_INLINE bool pack_border_row(float *row, const gradient *g, const strip *s,
                                const pixel_origin *origin) {
    const window *w = &g->conv->window;
    int64_t channels = g->conv->in_channels;
    bool any = false;
    for (const piece *p = s->pieces; p < s->pieces + s->piece_count; p++) {
        if ((uint64_t)(origin->at[DEPTH] + p->depth) >= (uint64_t)w->in[DEPTH] ||
            (uint64_t)(origin->at[HEIGHT] + p->height) >= (uint64_t)w->in[HEIGHT])
            continue;
        int64_t along = origin->at[WIDTH] * channels + p->along;
        int64_t low = MAX(-along, 0), high = MIN(w->in[WIDTH] * channels - along, p->length);
        if (low >= high)
            continue;
        if (!any && high - low < STRIP_WIDTH)
            UNROLLED (v, STRIP_WIDTH / LANES)
                vec_store(row + v * LANES, (vec){0});
        copy_floats(row + p->column + low, g->x + (origin->offset + p->offset + low),
                    (int)(high - low));
        any = true;
    }
    return any;
}

/* Gives the number of rows that it kept. */
static int pack_strip(const gradient *g, const strip *s, int count) {
    gradient_scratch *scratch = g->scratch;
    const piece *end = s->pieces + s->piece_count;
    int kept = 0;
    for (int i = 0; i < count; i++) {
        const pixel_origin *origin = &scratch->origins[i];
        float *row = scratch->strip + kept * STRIP_WIDTH;
        if (origin->inside) {
            const float *pixel = g->x + origin->offset;
            for (const piece *p = s->pieces; p < end; p++)
                copy_floats(row + p->column, pixel + p->offset, p->length);
        } else if (!pack_border_row(row, g, s, origin)) {
            continue;
        }
        scratch->dy_rows[kept++] = i * PANEL_LANES;
    }
    return kept;
}

VEC_INLINE float *dy_panel(const gradient *g, int panel) {
    return g->scratch->dy + panel * (CHUNK_ROWS + 1) * PANEL_LANES;
}

static void pack_dy(const gradient *g, int64_t first_row, int count, int64_t channel, int lanes) {
    int64_t channels = g->conv->out_channels;
    const float *from = g->dy + first_row * channels + channel;
    for (int row = 0; row < count; row++, from += channels) {
        int panel = 0;
        for (; panel < lanes / PANEL_LANES; panel++)
            UNROLLED (v, PANEL_VECTORS)
                vec_store(dy_panel(g, panel) + row * PANEL_LANES + v * LANES,
                          vec_load(from + panel * PANEL_LANES + v * LANES));
        if (lanes % PANEL_LANES)
            copy_floats(dy_panel(g, panel) + row * PANEL_LANES, from + panel * PANEL_LANES,
                        lanes % PANEL_LANES);
    }
}

/* Some columns of the strip with one panel of dy. */
typedef struct slice {
    float *sums;
    const float *x, *dy;
    const int32_t *dy_rows;
    int count, columns;
    bool fresh; /* Whether there are no sums yet to add to. */
} slice;

VEC_INLINE void multiply(const slice *s, int columns, int vectors) {
    accumulators sums;
    UNROLLED (column, columns) {
        PREFETCH_LANES(s->sums + column * PANEL_LANES, 1);
        UNROLLED (v, vectors)
            sums[column][v] = (vec){0};
    }
    const float *x = s->x;
#pragma GCC unroll 4
    for (int64_t row = 0; row < s->count; row++, x += STRIP_WIDTH) {
        vec dy[PANEL_VECTORS];
        UNROLLED (v, vectors)
            dy[v] = vec_load(s->dy + s->dy_rows[row] + v * LANES);
        UNROLLED (column, columns) {
            vec input = vec_splat(x[column]);
            UNROLLED (v, vectors)
                sums[column][v] += input * dy[v];
        }
    }
    const slice own = *s; /* Which the stores cannot alias. */
    UNROLLED (column, columns)
        if (column < own.columns)
            UNROLLED (v, vectors) {
                float *to = own.sums + column * PANEL_LANES + v * LANES;
                vec_store(to, own.fresh ? sums[column][v] : sums[column][v] + vec_load(to));
            }
}

__attribute__((noinline)) static void multiply_any(const slice *s, int lanes) {
    if (lanes <= LANES)
        multiply(s, TILE_ROWS, 1);
    else if (s->columns <= SHORT_TILE_ROWS)
        multiply(s, SHORT_TILE_ROWS, PANEL_VECTORS);
    else
        multiply(s, TILE_ROWS, PANEL_VECTORS);
}

/* What will be packed next. It is fetched into L2 a little at a time, between products. */
typedef struct lookahead {
    int64_t x;       /* From each pixel's origin. */
    const float *dy; /* The next chunk's first row that has not been fetched. */
    int rows, dy_rows_left, dy_rows_at_once;
} lookahead;

VEC_INLINE void prefetch_x(const gradient *g, const lookahead *next, int *row, int count) {
    for (int end = MIN(*row + count, next->rows); *row < end; ++*row)
        UNROLLED (line, STRIP_WIDTH / LINE_FLOATS)
            __builtin_prefetch(
                g->x + (g->scratch->origins[*row].offset + next->x + line * LINE_FLOATS), 0, 2);
}

static void multiply_strip(const gradient *g, slice s, int width, int lanes, lookahead *next) {
    float *sums = s.sums;
    int64_t channels = g->conv->out_channels;
    int panels = (int)divide_up(lanes, PANEL_LANES), x_row = 0;
    int x_rows_at_once = (int)divide_up(next->rows, divide_up(width, TILE_ROWS) * panels);
    for (int column = 0; column < width; column += TILE_ROWS) {
        int dy_rows = MIN(next->dy_rows_at_once, next->dy_rows_left);
        s.x = g->scratch->strip + column;
        s.columns = MIN(width - column, TILE_ROWS);
        for (int panel = 0; panel < panels; panel++) {
            prefetch_x(g, next, &x_row, x_rows_at_once);
            for (int row = 0; row < dy_rows; row++)
                PREFETCH_LANES(next->dy + row * channels + panel * PANEL_LANES, 0, 2);
            s.dy = dy_panel(g, panel);
            s.sums = sums + panel * panel_floats(g->weights) + column * PANEL_LANES;
            multiply_any(&s, lanes - panel * PANEL_LANES);
        }
        next->dy += dy_rows * channels;
        next->dy_rows_left -= dy_rows;
    }
}

typedef struct range {
    int64_t first, end;
} range;

static range share(int64_t count, int64_t part, int64_t parts) {
    return (range){count * part / parts, count * (part + 1) / parts};
}

/* Some strips of some panels of one group. */
typedef struct block {
    float *sums;
    int64_t source, result; /* The first channels. */
    int lanes;
    range strips;
} block;

static void run_chunk(const gradient *g, const block *b, int64_t first_row, int count,
                      int next_count, bool fresh) {
    const pixel_origin *origins = g->scratch->origins;
    locate_pixels(g, first_row, count);
    pack_dy(g, first_row, count, b->result, b->lanes);
    int64_t slices = (b->strips.end - b->strips.first) * (STRIP_WIDTH / TILE_ROWS);
    lookahead next = {.dy = g->dy + (first_row + count) * g->conv->out_channels + b->result,
                      .rows = count,
                      .dy_rows_left = next_count,
                      .dy_rows_at_once = (int)divide_up(next_count, slices)};
    strip s;
    plan_strip(&s, g, b->strips.first, b->source);
    int64_t next_chunk =
        s.pieces[0].offset + origins[count - 1].offset - origins[0].offset + g->conv->in_channels;
    for (int64_t i = b->strips.first; i < b->strips.end; i++) {
        slice first = {.sums = b->sums + i * STRIP_WIDTH * PANEL_LANES,
                       .dy_rows = g->scratch->dy_rows,
                       .count = pack_strip(g, &s, count),
                       .fresh = fresh};
        int width = s.width;
        if (i + 1 < b->strips.end)
            plan_strip(&s, g, i + 1, b->source);
        next.x = i + 1 < b->strips.end ? s.pieces[0].offset : next_chunk;
        multiply_strip(g, first, width, b->lanes, &next);
    }
}

static void run_block(const gradient *g, int64_t index, range strips, range rows) {
    const weight_view *v = g->weights;
    int64_t blocks = blocks_in_group(v);
    range panels = share(panels_in_group(v), index % blocks, blocks);
    int64_t first_panel = index / blocks * panels_in_group(v) + panels.first;
    panel_place place = panel_locate(v, first_panel);
    block b = {g->sums + first_panel * panel_floats(v), place.source, place.result,
               (int)(MIN(panels.end * PANEL_LANES, v->lanes) - panels.first * PANEL_LANES), strips};
    int64_t count = rows.end - rows.first, size = divide_up(count, divide_up(count, CHUNK_ROWS));
    for (int64_t row = rows.first; row < rows.end; row += size)
        run_chunk(g, &b, row, (int)MIN(rows.end - row, size),
                  (int)MIN(MAX(rows.end - row - size, 0), size), row == rows.first);
}

static void run_task(void *payload, int task) {
    const kernel_call *call = payload;
    const direct_state *self = call->state;
    const conv_params *p = call->params;
    const weight_view *v = &self->weights;
    int64_t strips = strip_count(v), pixels = p->window.batch * volume(p->window.out);
    int64_t part = task / self->weight_parts;
    gradient g = {p,
                  v,
                  call->in[0].data,
                  call->in[1].data,
                  .sums = (float *)call->scratch + part * panel_count(v) * panel_floats(v),
                  .scratch = own_scratch(call, task)};
    /* The strips of all blocks, end to end. */
    range own = share(v->groups * blocks_in_group(v) * strips, task % self->weight_parts,
                      self->weight_parts);
    for (int64_t index = own.first / strips; index * strips < own.end; index++)
        run_block(
            &g, index,
            (range){MAX(own.first - index * strips, 0), MIN(own.end - index * strips, strips)},
            share(pixels, part, self->pixel_parts));
}

tn_status ISA_SYMBOL(direct_gradient)(const kernel_call *call) {
    const direct_state *self = call->state;
    parallel_for((int)(self->pixel_parts * self->weight_parts), run_task, (void *)call);
    self->unpack(call->out[0].data, &self->weights, call->scratch, self->pixel_parts,
                 self->threads);
    return TN_OK;
}
