#include "cpu/sparse/sweep.h"

#include <string.h>

#include "base/checked.h"
#include "base/memory.h"

enum {
    /* A smaller tensor is likely to be in the L2 cache already. */
    PREFETCHED_BYTES = 128 << 10,
    /* Prefetched at a time: more would outnumber the misses that a core can have under way. */
    BURST_FLOATS = 512,
    PACE_ONE = 1 << 16
};

/* Prefetches a patch bit by bit, so that the memory works while the multipliers do. */
typedef struct lookahead {
    const float *channels;
    const int32_t *pixels;
    int32_t floats;       /* Of each pixel. */
    int64_t pace, credit; /* Pixels for each row, and pixels owed; in units of PACE_ONE. */
} lookahead;

enum {
    AHEAD_SOURCE,
    AHEAD_FACTOR,
    AHEAD_RESULT,
    AHEAD_RESIDUAL,
    AHEAD_NORMED,
    LOOKAHEADS
};

typedef struct worker {
    const sweep *job;
    const sparse_layout *layout;
    int32_t first_panel, end_panel;
    float *gradients, *packed_source, *sums;
    float *packed_operand; /* The factor, or the residual on its way to `convert`. */
    /* The located pixels of this group of tiles and of the next. */
    int32_t *source_pixels[2], *fresh_pixels[2], *target_pixels[2];
    lookahead ahead[LOOKAHEADS];
    tally tally;
} worker;

enum {
    PACKED_SOURCE,
    SUMS,
    PACKED_OPERAND,
    PIVOTS,
    PLAIN_SUMS,
    PRODUCT_SUMS,
    SOURCE_PIXELS,
    FRESH_PIXELS = SOURCE_PIXELS + 2,
    TARGET_PIXELS = FRESH_PIXELS + 2,
    SCRATCH_PARTS = TARGET_PIXELS + 2
};

/* Fills in where each part starts, and returns where the last ends. */
static size_t divide_scratch(const sparse_layout *l, size_t starts[SCRATCH_PARTS]) {
    size_t vectors[SCRATCH_PARTS], panel = (size_t)panel_rows(l) * l->pixels;
    vectors[PACKED_SOURCE] = (size_t)l->block_channels * l->pitch;
    vectors[SUMS] = multiplies(l->pass) ? panel : 0;
    vectors[PACKED_OPERAND] =
        correlates(l->pass) || sums_in_target(l) > 1 ? panel / sums_in_target(l) : 0;
    vectors[PIVOTS] = vectors[PLAIN_SUMS] = vectors[PRODUCT_SUMS] =
        (size_t)(l->panel_channels / l->lanes);
    for (int i = 0; i < 2; i++) {
        vectors[SOURCE_PIXELS + i] = vectors[FRESH_PIXELS + i] = (size_t)l->pieces * l->slots;
        vectors[TARGET_PIXELS + i] = (size_t)l->phases * l->pixels;
    }
    size_t end = 0;
    for (int i = 0; i < SCRATCH_PARTS; i++) {
        starts[i] = end;
        end += round_up(vectors[i] * l->lanes * sizeof(float), CACHE_LINE);
    }
    return end;
}

size_t sparse_sweep_scratch_bytes(const sparse_layout *layout) {
    size_t starts[SCRATCH_PARTS];
    return divide_scratch(layout, starts);
}

/* Swaps the two, and returns the one that is now second. */
static int32_t *rotate(int32_t *pair[2]) {
    int32_t *first = pair[0];
    pair[0] = pair[1];
    pair[1] = first;
    return first;
}

static tile_group tiles_in_raster_order(const sparse_layout *l, int32_t group) {
    int32_t down = l->axes[DOWN].tiles, across = l->axes[ACROSS].tiles;
    int64_t first = (int64_t)group * l->lanes;
    int32_t x = (int32_t)(first % across), y = (int32_t)(first / across % down);
    int32_t image = (int32_t)(first / across / down);
    tile_group tiles;
    for (int lane = 0; lane < l->lanes; lane++) {
        tiles.image[lane] = image < l->images ? image : OUTSIDE;
        tiles.tile[DOWN][lane] = y;
        tiles.tile[ACROSS][lane] = x;
        if (++x < across)
            continue;
        x = 0;
        if (++y < down)
            continue;
        y = 0;
        image++;
    }
    return tiles;
}

static tile_group interleaved_tiles(const sparse_layout *l, int32_t group) {
    tile_group tiles = {0};
    for (int lane = 0; lane < l->lanes; lane++) {
        int64_t pixel = (int64_t)group * l->lanes * l->pixels + lane;
        tiles.tile[ACROSS][lane] = (int32_t)MIN(pixel, l->axes[ACROSS].target_size);
    }
    return tiles;
}

/* Makes the next group of tiles the current one, and `group` the next. */
static void advance(worker *w, int32_t group) {
    const sparse_layout *l = w->layout;
    tile_group tiles =
        l->axes[ACROSS].spacing > 1 ? interleaved_tiles(l, group) : tiles_in_raster_order(l, group);
    w->job->packing->locate(rotate(w->source_pixels), &w->job->views->source, &tiles);
    w->job->packing->locate(rotate(w->fresh_pixels), &w->job->views->fresh, &tiles);
    w->job->packing->locate(rotate(w->target_pixels), &w->job->views->target, &tiles);
}

static patch source_patch(const worker *w, int32_t panel, int32_t block) {
    const sparse_layout *l = w->layout;
    int32_t first = block % l->blocks * l->block_channels;
    return (patch){w->source_pixels[0] + block / l->blocks * l->slots * l->lanes, l->slots,
                   panel / l->panels * l->source_channels + first,
                   MIN(l->block_channels, l->source_channels - first), l->pitch};
}

/* What the worker will pack after this block and has not read lately. */
static patch next_fresh_patch(const worker *w, int32_t panel, int32_t block) {
    const sparse_layout *l = w->layout;
    const view_axis *axes = w->job->views->fresh.axes;
    block = (block + 1) % panel_blocks(l);
    panel += block == 0;
    bool wraps = panel == w->end_panel;
    panel = wraps ? w->first_panel : panel;
    patch next = source_patch(w, panel, block);
    next.pixels = w->fresh_pixels[wraps];
    next.slots = axes[DOWN].slots * axes[ACROSS].slots;
    bool again = panel != w->first_panel && panel % l->panels != 0;
    int64_t bytes = (int64_t)next.slots * l->lanes * l->source_channels * (int64_t)sizeof(float);
    if (block >= l->blocks || (again && bytes <= PREFETCHED_BYTES))
        next.slots = 0;
    return next;
}

/* With the slots of all phases. The panel may be one past the last, for the next tiles' first. */
static patch target_patch(const worker *w, int32_t panel) {
    const sparse_layout *l = w->layout;
    bool wraps = panel == w->end_panel;
    panel = wraps ? w->first_panel : panel;
    int32_t first = panel % l->panels * l->panel_channels;
    return (patch){w->target_pixels[wraps], l->phases * l->pixels,
                   (panel / l->panels * l->target_channels + first) / sums_in_target(l),
                   MIN(l->panel_channels, l->target_channels - first) / sums_in_target(l)};
}

/* To cover the patch in the course of `rows` rows. */
static lookahead look_ahead(const worker *w, const float *tensor, const tensor_view *view,
                            patch where, uint32_t rows) {
    int64_t floats = (int64_t)w->layout->images * view->axes[DOWN].size * view->axes[ACROSS].size *
                     view->channels;
    if (!tensor || !rows || floats * (int64_t)sizeof(float) < PREFETCHED_BYTES)
        return (lookahead){0};
    return (lookahead){tensor + where.first_channel, where.pixels, where.channels,
                       (int64_t)where.slots * w->layout->lanes * PACE_ONE / rows, PACE_ONE - 1};
}

static int64_t floats_per_row(const lookahead *ahead) {
    return ahead->pace * ahead->floats / PACE_ONE;
}

static inline void prefetch(lookahead *ahead, int rows) {
    ahead->credit += ahead->pace * rows;
    for (; ahead->credit >= PACE_ONE; ahead->credit -= PACE_ONE) {
        int32_t pixel = *ahead->pixels++;
        const float *first = ahead->channels + MAX(pixel, 0);
        for (int32_t i = 0; i < ahead->floats; i += CACHE_LINE / sizeof(float))
            __builtin_prefetch(first + i, 0, 2);
    }
}

static const sparse_block *first_block(const sweep *job, int32_t panel) {
    return job->index->blocks + first_strip(job->layout, panel) * panel_blocks(job->layout);
}

/* `at` is the strip's part of the block. Runs of `rows_in_run` rows alternate with bursts of
 * prefetches, which spreads those over the time that the products take. */
static void multiply_strip(worker *w, const sparse_block *at, float *sums, bool accumulate,
                           uint32_t rows_in_run) {
    const sweep *job = w->job;
    const sparse_layout *l = w->layout;
    tile_work work = {.rows = job->index->rows + at->first_row,
                      .offsets = job->index->offsets + at->first_entry,
                      .weights = job->weights ? job->weights + at->first_entry : NULL,
                      .gradients = w->gradients ? w->gradients + at->first_entry : NULL,
                      .coupled = job->index->coupled ? job->index->coupled + at->first_row : NULL,
                      .source = (const char *)w->packed_source,
                      .line_bytes = (size_t)l->axes[ACROSS].slots * l->lanes * sizeof(float),
                      .sums = sums,
                      .factor = w->packed_operand,
                      .accumulate = accumulate};
    uint32_t rows = at[1].first_row - at->first_row;
    for (uint32_t done = 0; done < rows; done += rows_in_run) {
        int count = (int)MIN(rows_in_run, rows - done);
        l->kernel(&work, count);
#pragma GCC unroll 8
        for (int i = 0; i < LOOKAHEADS; i++)
            prefetch(&w->ahead[i], count);
    }
}

/* `first` and `end` are the first blocks of this panel and the next. */
static void sweep_block(worker *w, int32_t panel, int32_t block, const sparse_block *first,
                        const sparse_block *end) {
    const sweep *job = w->job;
    const sparse_layout *l = w->layout;
    uint32_t rows = 0, entries = 0;
    for (const sparse_block *strip = first; strip < end; strip += panel_blocks(l)) {
        rows += strip[block + 1].first_row - strip[block].first_row;
        entries += strip[block + 1].first_entry - strip[block].first_entry;
    }
    if (entries) {
        patch source = source_patch(w, panel, block);
        job->packing->pack(w->packed_source, job->source, &source, job->padding);
    }
    w->ahead[AHEAD_SOURCE] =
        look_ahead(w, job->source, &job->views->source, next_fresh_patch(w, panel, block), rows);
    int64_t floats = 0;
    for (int i = 0; i < LOOKAHEADS; i++)
        floats += floats_per_row(&w->ahead[i]);
    uint32_t rows_in_run = 1 + (uint32_t)(BURST_FLOATS / (floats + 1));
    float *sums = w->sums;
    for (const sparse_block *strip = first; strip < end; strip += panel_blocks(l)) {
        multiply_strip(w, strip + block, sums, block > 0, rows_in_run);
        sums += (size_t)strip_rows(l) * l->pixels * l->lanes;
    }
}

static patch phase_patch(const sparse_layout *l, patch target, int32_t phase) {
    target.slots = l->pixels;
    target.pixels += phase * l->pixels * l->lanes;
    return target;
}

static float *packed_phase(const sparse_layout *l, float *packed, int32_t phase) {
    return packed + phase * l->panel_channels * l->pixels * l->lanes;
}

static void convert_and_unpack(worker *w, const patch *target) {
    const sweep *job = w->job;
    const float *residual = job->finish.residual;
    if (residual)
        job->packing->pack(w->packed_operand, residual, target, NULL);
    job->convert(w->sums, residual ? w->packed_operand : NULL, target, job->payload);
    job->packing->unpack(job->result, w->sums, target, &(epilogue){.clamp = NO_CLAMP});
}

static void unpack_phases(worker *w, patch target) {
    const sweep *job = w->job;
    const sparse_layout *l = w->layout;
    for (int32_t phase = 0; phase < l->phases; phase++) {
        patch part = phase_patch(l, target, phase);
        if (phase < l->busy_phases)
            job->packing->unpack(job->result, packed_phase(l, w->sums, phase), &part, &job->finish);
        else if (job->finish.residual != job->result)
            job->packing->pass_through(job->result, job->finish.residual, &part);
    }
}

static int32_t pixels_inside(const sparse_layout *l, const patch *where) {
    int32_t count = 0;
    for (int i = 0; i < where->slots * l->lanes; i++)
        count += where->pixels[i] != OUTSIDE;
    return count;
}

/* The phases without taps count too, and borrow the first one's place for their sums of zero. */
static void unpack_and_tally(worker *w, patch target) {
    const sweep *job = w->job;
    const sparse_layout *l = w->layout;
    epilogue finish = job->finish;
    finish.tally = &w->tally;
    for (int32_t phase = 0; phase < l->phases; phase++) {
        if (phase == l->busy_phases)
            memset(w->sums, 0, (size_t)(packed_phase(l, w->sums, 1) - w->sums) * sizeof *w->sums);
        patch part = phase_patch(l, target, phase);
        job->packing->unpack(job->result,
                             packed_phase(l, w->sums, phase < l->busy_phases ? phase : 0), &part,
                             &finish);
    }
    totals_take(job->totals, &w->tally, &target, pixels_inside(l, &target));
}

/* A panel needs its factor at the start, so that is fetched during the panel before. */
static void look_at_targets(worker *w, int32_t panel, uint32_t rows) {
    const sweep *job = w->job;
    const sparse_layout *l = w->layout;
    const tensor_view *view = &job->views->target;
    patch target = target_patch(w, panel), next = target_patch(w, panel + 1);
    bool in_place = job->finish.residual == job->result;
    if (job->result != job->factor && !job->finish.gate)
        next.slots = l->busy_phases * l->pixels;
    if (in_place && !job->normed)
        target.slots = l->busy_phases * l->pixels;
    w->ahead[AHEAD_FACTOR] = look_ahead(w, job->factor, view, next, rows);
    if (job->result != job->factor)
        w->ahead[AHEAD_RESULT] = look_ahead(w, job->result, view, target, rows);
    if (!in_place)
        w->ahead[AHEAD_RESIDUAL] = look_ahead(w, job->finish.residual, view, target, rows);
    w->ahead[AHEAD_NORMED] = look_ahead(w, job->normed, view, target, rows);
}

static void sweep_panel(worker *w, int32_t panel) {
    const sweep *job = w->job;
    const sparse_layout *l = w->layout;
    patch target = target_patch(w, panel);
    for (int32_t phase = 0; job->factor && phase < l->busy_phases; phase++) {
        patch part = phase_patch(l, target, phase);
        job->packing->pack(packed_phase(l, w->packed_operand, phase), job->factor, &part, NULL);
    }
    const sparse_block *first = first_block(job, panel), *end = first_block(job, panel + 1);
    look_at_targets(w, panel, end->first_row - first->first_row);
    for (int32_t block = 0; block < panel_blocks(l); block++)
        sweep_block(w, panel, block, first, end);
    if (job->convert)
        convert_and_unpack(w, &target);
    else if (job->totals.sums)
        unpack_and_tally(w, target);
    else if (job->result)
        unpack_phases(w, target);
}

static void sweep_queue(worker *w, tile_queue *queue, bool from_back) {
    for (int32_t group, foreseen = -1; queue_take(queue, from_back, &group);) {
        if (group != foreseen)
            advance(w, group);
        foreseen = from_back ? MAX(group - 1, 0) : group + 1;
        advance(w, foreseen);
        for (int32_t panel = w->first_panel; panel < w->end_panel; panel++)
            sweep_panel(w, panel);
    }
}

void sparse_sweep(const sweep *job, int tile_share, int panel_share, float *gradients,
                  void *scratch) {
    const sparse_layout *l = job->layout;
    size_t starts[SCRATCH_PARTS];
    divide_scratch(l, starts);
    void *parts[SCRATCH_PARTS];
    for (int i = 0; i < SCRATCH_PARTS; i++)
        parts[i] = (char *)scratch + starts[i];
    worker w = {
        .job = job,
        .layout = l,
        .first_panel = share_start(l->groups * l->panels, panel_share, l->panel_shares),
        .end_panel = share_start(l->groups * l->panels, panel_share + 1, l->panel_shares),
        .gradients = gradients,
        .packed_source = parts[PACKED_SOURCE],
        .sums = parts[SUMS],
        .packed_operand = parts[PACKED_OPERAND],
        .fresh_pixels = {parts[FRESH_PIXELS], parts[FRESH_PIXELS + 1]},
        .source_pixels = {parts[SOURCE_PIXELS], parts[SOURCE_PIXELS + 1]},
        .target_pixels = {parts[TARGET_PIXELS], parts[TARGET_PIXELS + 1]},
        .tally = {job->normed, job->mean, parts[PIVOTS], parts[PLAIN_SUMS], parts[PRODUCT_SUMS]}};
    if (job->totals.sums)
        memset(parts[PIVOTS], 0, starts[PRODUCT_SUMS + 1] - starts[PIVOTS]);
    if (gradients) {
        uint32_t first = first_block(job, w.first_panel)->first_entry;
        uint32_t end = first_block(job, w.end_panel)->first_entry;
        memset(gradients + first, 0, (end - first) * sizeof *gradients);
    }
    if (!job->queues) {
        tile_queue own;
        queue_fill(&own, l, tile_share);
        sweep_queue(&w, &own, false);
        return;
    }
    for (int i = 0; i < l->tile_shares; i++) {
        int share = (tile_share + i) % l->tile_shares;
        sweep_queue(&w, &job->queues[share * l->panel_shares + panel_share], i > 0);
    }
}
