#include "cpu/integer/direct.h"

#include <string.h>

#include "base/memory.h"
#include "base/parallel.h"

enum {
    /* A chunk of pixels reads about this much, which stays in the L2 cache while the panels pass.
     */
    CHUNK_BYTES = 256 << 10,
    MOST_CHUNK_PIXELS = 512 * BYTE_TILE_ROWS,
    /* Small panels go together, as many as stay in the L1 cache. */
    BLOCK_BYTES = 16 << 10,
    /* How many times as large as a layer's tensors its padded input may be. */
    MOST_GROWTH = 4,
    /* Estimates for sharing the work, in dot products of vectors. */
    LINE_COST = 4,
    WAKING_COST = 4000
};

/* With fewer of its words not zero, a layer is quicker on the sweep. */
static const double least_density = 0.5;

typedef struct direct_conv {
    const direct_routines *routines;
    int lanes;
    /* The input as the tiles see it. It is a copy, chunk by chunk, if it needs padding, or if a
     * run's last word reaches beyond it. */
    bool copies;
    int64_t lines, line_bytes;
    int64_t *runs, run_count, run_bytes, run_words;
    const uint32_t *panels;
    int64_t panel_count, block_panels, pixels, chunk_pixels;
    int pixel_shares, panel_shares, threads;
    size_t worker_bytes;
} direct_conv;

static int64_t panel_lanes(const direct_conv *s) {
    return BYTE_PANEL_VECTORS * s->lanes;
}

static int64_t panel_rows(const direct_conv *s) {
    return PANEL_WEIGHTS + s->run_count * s->run_words;
}

static int64_t panel_bytes(const direct_conv *s) {
    return panel_rows(s) * panel_lanes(s) * WORD_BYTES;
}

/* Where a pixel's first tap reads. */
static int64_t source_of(const direct_conv *s, const conv_params *p, int64_t pixel) {
    const window *w = &p->window;
    int64_t row = pixel / w->out[WIDTH];
    return (row / w->out[HEIGHT] * s->lines + row % w->out[HEIGHT] * w->stride[HEIGHT]) *
               s->line_bytes +
           pixel % w->out[WIDTH] * w->stride[WIDTH] * p->in_channels;
}

static int64_t source_end(const direct_conv *s, const conv_params *p, int64_t last_pixel) {
    return source_of(s, p, last_pixel) + s->runs[s->run_count - 1] + s->run_words * WORD_BYTES;
}

/* `source` is that of the first. */
static void list_pixels(const uint8_t **pixels, const direct_conv *s, const conv_params *p,
                        const uint8_t *source, int64_t first, int64_t count) {
    const window *w = &p->window;
    const int64_t step = w->stride[WIDTH] * p->in_channels, width = w->out[WIDTH];
    int64_t column = first % width, row = first / width % w->out[HEIGHT], at = 0;
    for (int64_t i = 0; i < count; i++) {
        pixels[i] = source + at;
        at += step;
        if (++column < width)
            continue;
        column = 0;
        at -= width * step;
        row = row + 1 < w->out[HEIGHT] ? row + 1 : 0;
        at += (row ? w->stride[HEIGHT] : s->lines - (w->out[HEIGHT] - 1) * w->stride[HEIGHT]) *
              s->line_bytes;
    }
}

/* Writes the bytes [begin, end) of the padded input. */
static void copy_padded(uint8_t *to, const direct_conv *s, const integer_conv_params *p,
                        const uint8_t *x, int64_t begin, int64_t end) {
    const window *w = &p->conv.window;
    const int64_t bytes = w->in[WIDTH] * p->conv.in_channels;
    int64_t done = begin;
    for (int64_t line = begin / s->line_bytes; line * s->line_bytes < end; line++) {
        int64_t image = line / s->lines, row = line % s->lines - w->pad_begin[HEIGHT];
        int64_t start = line * s->line_bytes + w->pad_begin[WIDTH] * p->conv.in_channels;
        int64_t first = MAX(start, begin), last = MIN(start + bytes, end);
        if (image >= w->batch || row < 0 || row >= w->in[HEIGHT] || first >= last)
            continue;
        memset(to + done - begin, p->x_zero, (size_t)(first - done));
        memcpy(to + first - begin, x + (image * w->in[HEIGHT] + row) * bytes + first - start,
               (size_t)(last - first));
        done = last;
    }
    memset(to + done - begin, p->x_zero, (size_t)(end - done));
}

static int64_t share_start(const direct_conv *s, int share) {
    int64_t tiles = divide_up(s->pixels, BYTE_TILE_ROWS);
    return MIN(tiles * share / s->pixel_shares * BYTE_TILE_ROWS, s->pixels);
}

static size_t pixel_list_bytes(const direct_conv *s) {
    return round_up((size_t)s->chunk_pixels * sizeof(uint8_t *), CACHE_LINE);
}

static void run_chunk(const kernel_call *call, int worker, int64_t first, int64_t count) {
    const direct_conv *s = call->state;
    const integer_conv_params *p = call->params;
    uint8_t *scratch = worker_scratch(call, 0, worker, s->pixel_shares * s->panel_shares);
    uint8_t *copy = scratch + pixel_list_bytes(s);
    const uint8_t *x = call->in[CONV_X].data, *residual = call->in[CONV_RESIDUAL].data;
    int64_t begin = source_of(s, &p->conv, first);
    if (s->copies)
        copy_padded(copy, s, p, x, begin, source_end(s, &p->conv, first + count - 1));
    list_pixels((void *)scratch, s, &p->conv, s->copies ? copy : x + begin, first, count);

    byte_block block = {p, (void *)scratch, s->runs, count, s->run_count, s->run_words};
    int64_t share = worker % s->panel_shares, end = s->panel_count * (share + 1) / s->panel_shares;
    for (int64_t i = s->panel_count * share / s->panel_shares; i < end; i += s->block_panels) {
        int64_t channel = i * panel_lanes(s), at = first * p->conv.out_channels + channel;
        block.panels = s->panels + channel * panel_rows(s);
        block.channels =
            MIN(MIN(i + s->block_panels, end) * panel_lanes(s), p->conv.out_channels) - channel;
        block.residual = residual ? residual + at : NULL;
        block.result =
            (char *)call->out[0].data + (size_t)at * (p->requantizes ? 1 : sizeof(float));
        s->routines->multiply(&block);
    }
}

static void run_worker(void *payload, int worker) {
    const kernel_call *call = payload;
    const direct_conv *s = call->state;
    int64_t end = share_start(s, worker / s->panel_shares + 1);
    for (int64_t at = share_start(s, worker / s->panel_shares); at < end; at += s->chunk_pixels)
        run_chunk(call, worker, at, MIN(s->chunk_pixels, end - at));
}

static tn_status run(const kernel_call *call) {
    const direct_conv *s = call->state;
    parallel_for(s->pixel_shares * s->panel_shares, run_worker, (void *)call);
    return TN_OK;
}

static void destroy(void *state) {
    direct_conv *s = state;
    mem_free(s->runs);
    mem_free(s);
}

static int64_t padded_size(const window *w, int axis) {
    return MAX(w->pad_begin[axis] + w->in[axis],
               (w->out[axis] - 1) * w->stride[axis] + window_span(w, axis));
}

static bool suits(const conv_params *p, const word_filters *f, const word_census *census) {
    const window *w = &p->window;
    double padded = (double)padded_size(w, HEIGHT) * (double)padded_size(w, WIDTH);
    if (p->groups > 1 ||
        padded > MOST_GROWTH * (double)(volume(w->in) + volume(w->out) + volume(w->kernel)))
        return false;
    return census->fit_bytes &&
           (double)census->used > least_density * (double)conv_weight_count(&f->shape);
}

/* Taps that lie side by side make one run, so three colours waste no quarter of each word. */
static tn_status list_runs(direct_conv *s, const conv_params *p) {
    const window *w = &p->window;
    int64_t across = w->dilation[WIDTH] == 1 ? 1 : w->kernel[WIDTH];
    s->lines = padded_size(w, HEIGHT);
    s->line_bytes = padded_size(w, WIDTH) * p->in_channels;
    s->run_count = w->kernel[HEIGHT] * across;
    s->run_bytes = w->kernel[WIDTH] / across * p->in_channels;
    s->run_words = divide_up(s->run_bytes, WORD_BYTES);
    s->copies = s->lines > w->in[HEIGHT] || padded_size(w, WIDTH) > w->in[WIDTH] ||
                s->run_bytes % WORD_BYTES;
    s->runs = mem_alloc((size_t)s->run_count, sizeof *s->runs);
    if (!s->runs)
        return TN_ERROR_MEMORY;
    for (int64_t i = 0; i < s->run_count; i++)
        s->runs[i] = i / across * w->dilation[HEIGHT] * s->line_bytes +
                     i % across * w->dilation[WIDTH] * p->in_channels;
    return TN_OK;
}

static size_t all_panel_bytes(const direct_conv *s, const conv_params *p) {
    return round_up((size_t)p->out_channels, (size_t)s->lanes) * (size_t)panel_rows(s) * WORD_BYTES;
}

static void pack_channel(uint32_t *lane, int64_t width, const direct_conv *s, const conv_params *p,
                         const word_filters *f, int64_t channel) {
    const channel_terms *terms = &f->terms[channel];
    memcpy(lane + PANEL_CORRECTION * width, &terms->correction, WORD_BYTES);
    memcpy(lane + PANEL_SCALE * width, &terms->scale, WORD_BYTES);
    memcpy(lane + PANEL_BIAS * width, &terms->bias, WORD_BYTES);
    const int16_t *tap = f->weights + channel * f->shape.strides.out * WORD_BYTES;
    for (int64_t run = 0; run < s->run_count; run++) {
        uint32_t *words = lane + (PANEL_WEIGHTS + run * s->run_words) * width;
        for (int64_t at = 0; at < s->run_bytes; tap += f->shape.in_channels * WORD_BYTES)
            for (int64_t in = 0; in < p->in_channels; in++, at++)
                words[at / WORD_BYTES * width] |= (uint32_t)(uint8_t)tap[in] << at % WORD_BYTES * 8;
    }
}

typedef struct packing {
    const direct_conv *layer;
    word_filters *filters;
} packing;

static tn_status pack_panels(prepared *out, void *payload) {
    const direct_conv *s = ((packing *)payload)->layer;
    word_filters *f = ((packing *)payload)->filters;
    const conv_params *p = f->layer->params;
    TRY(word_filters_read(f));
    TRY(prepared_allocate(out, all_panel_bytes(s, p)));
    uint32_t *panels = memset(out->data, 0, out->bytes);
    for (int64_t channel = 0; channel < p->out_channels; channel++) {
        int64_t lane = channel % panel_lanes(s), first = channel - lane;
        int64_t width =
            MIN(divide_up(p->out_channels - first, s->lanes) * s->lanes, panel_lanes(s));
        pack_channel(panels + first * panel_rows(s) + lane, width, s, p, f, channel);
    }
    return TN_OK;
}

static tn_status get_panels(direct_conv *s, const conv_params *p, word_filters *f) {
    s->panel_count = divide_up(p->out_channels, panel_lanes(s));
    weight_key key = word_filters_key(f);
    KEY_ADD(&key, s->run_count);
    return weights_get((const void **)&s->panels, f->layer->program->weights, &key, pack_panels,
                       &(packing){s, f});
}

/* Threads that share out the pixels each read all the weights, and the other way round. */
static void choose_shares(direct_conv *s, const conv_params *p) {
    int64_t tiles = divide_up(s->pixels, BYTE_TILE_ROWS);
    double least = INFINITY;
    for (int team = 1; team <= s->threads; team++)
        for (int across = 1; across <= MIN(team, s->panel_count); across++) {
            int down = (int)MIN(team / across, tiles);
            double pixels = (double)divide_up(tiles, down) * BYTE_TILE_ROWS;
            double weights = (double)(divide_up(s->panel_count, across) * panel_bytes(s));
            double cost = pixels * weights / (s->lanes * WORD_BYTES) +
                          (weights + pixels * (double)p->in_channels) / CACHE_LINE * LINE_COST +
                          (team > 1 ? WAKING_COST : 0);
            if (cost < least) {
                least = cost;
                s->pixel_shares = down;
                s->panel_shares = across;
            }
        }
}

static void cut_into_chunks(direct_conv *s, const conv_params *p) {
    int64_t tile_bytes = BYTE_TILE_ROWS * p->in_channels * volume(p->window.stride);
    int64_t most = MIN(divide_up(CHUNK_BYTES, tile_bytes) * BYTE_TILE_ROWS, MOST_CHUNK_PIXELS);
    int64_t tiles = divide_up(divide_up(s->pixels, BYTE_TILE_ROWS), s->pixel_shares);
    s->chunk_pixels = divide_up(tiles, divide_up(tiles * BYTE_TILE_ROWS, most)) * BYTE_TILE_ROWS;
    s->block_panels = MAX(BLOCK_BYTES / panel_bytes(s), 1);
    int64_t copied = 0;
    for (int share = 0; s->copies && share < s->pixel_shares; share++)
        for (int64_t at = share_start(s, share), end = share_start(s, share + 1); at < end;
             at += s->chunk_pixels) {
            int64_t last = MIN(at + s->chunk_pixels, end) - 1;
            copied = MAX(copied, source_end(s, p, last) - source_of(s, p, at));
        }
    s->worker_bytes = pixel_list_bytes(s) + round_up((size_t)copied, CACHE_LINE);
}

tn_status direct_integer_prepare(kernel *out, word_filters *filters, const word_census *census,
                                 cpu_isa isa, int threads) {
    const conv_params *p = filters->layer->params;
    const direct_routines *routines = ISA_SELECT_DOT(isa, byte_tiles);
    if (!routines->multiply || !suits(p, filters, census))
        return TN_OK;
    const tile_routines *set = &filters->routines->tiles;
    direct_conv *s = mem_alloc(1, sizeof *s);
    if (!s)
        return TN_ERROR_MEMORY;
    *s = (direct_conv){.routines = routines,
                       .lanes = set->lanes,
                       .pixels = p->window.batch * volume(p->window.out),
                       .pixel_shares = 1,
                       .panel_shares = 1,
                       .threads = threads};
    if (list_runs(s, p) != TN_OK || get_panels(s, p, filters) != TN_OK) {
        destroy(s);
        return TN_ERROR_MEMORY;
    }
    choose_shares(s, p);
    cut_into_chunks(s, p);
    *out = (kernel){.name = set->names[0],
                    .run = run,
                    .state = s,
                    .destroy = destroy,
                    .state_bytes = sizeof *s,
                    .scratch_bytes = (size_t)(s->pixel_shares * s->panel_shares) * s->worker_bytes};
    return TN_OK;
}
