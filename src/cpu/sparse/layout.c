#include "cpu/sparse/layout.h"

#include "base/checked.h"

enum {
    /* What the index and the sums leave of a 32 KiB L1 cache, at the most. */
    RESIDENT_BYTES = 28 << 10,
    /* These keep rows within 16 bits, and coordinates within 32. */
    MOST_PHASES = 1 << 10,
    MOST_TAPS = 1 << 14,
    MOST_REACH = 1 << 30,
    /* Fewer rows would be too few to sort by length. */
    NARROWEST_STRIP = 32
};

typedef struct cache_budget {
    int32_t block_bytes;
    int32_t largest_block_bytes; /* For the narrowest block. Offsets have 16 bits. */
    int32_t panel_bytes;         /* Kept in the L2 cache. */
} cache_budget;

/* A narrow vector's blocks fit the L1 cache. A vector of a whole cache line can come from L2 half
 * of the time at little cost, which longer rows repay; and such processors have 1 MiB of it. */
static cache_budget budget_of(const sparse_layout *l) {
    /* Gradients and the next factor pass through the L2 cache too. */
    int32_t wide_panel = correlates(l->pass) ? 192 << 10 : 384 << 10;
    return l->lanes == MOST_LANES ? (cache_budget){56 << 10, 64 << 10, wide_panel}
                                  : (cache_budget){24 << 10, 32 << 10, 128 << 10};
}

static bool is_handled(const conv_params *conv) {
    const window *w = &conv->window;
    if (!conv->pattern.positions || conv->pattern.count > INT32_MAX / GRADIENT_RUN || w->rank > 2)
        return false;
    double in = (double)w->batch * (double)conv->in_channels;
    double out = (double)w->batch * (double)conv->out_channels;
    double phases = 1, taps = 1;
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        in *= (double)w->in[axis];
        out *= (double)w->out[axis];
        phases *= (double)w->stride[axis];
        taps *= (double)w->kernel[axis];
        if ((double)w->kernel[axis] * (double)w->dilation[axis] + (double)w->pad_begin[axis] +
                (double)w->out[axis] * (double)w->stride[axis] >
            MOST_REACH)
            return false;
    }
    return MIN(in, out) >= 1 && MAX(in, out) <= INT32_MAX && phases <= MOST_PHASES &&
           taps <= MOST_TAPS && MAX(conv->in_channels, conv->out_channels) <= MOST_REACH;
}

static bool is_pointwise(const window *w) {
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        if (w->kernel[axis] != 1 || w->stride[axis] != 1 || w->pad_begin[axis] != 0 ||
            w->in[axis] != w->out[axis])
            return false;
    return true;
}

static layout_axis describe_axis(const window *w, int axis, bool transposed) {
    return (layout_axis){
        .source_size = (int32_t)(transposed ? w->out[axis] : w->in[axis]),
        .target_size = (int32_t)(transposed ? w->in[axis] : w->out[axis]),
        .taps = (int32_t)w->kernel[axis],
        .dilation = (int32_t)w->dilation[axis],
        .pad = (int32_t)w->pad_begin[axis],
        .transposed = transposed,
        .spacing = 1,
        .source_step = transposed ? 1 : (int32_t)w->stride[axis],
        .phases = transposed ? (int32_t)w->stride[axis] : 1,
    };
}

static int32_t phase_of(const layout_axis *axis, int32_t tap) {
    return ((tap * axis->dilation - axis->pad) % axis->phases + axis->phases) % axis->phases;
}

static int32_t last_busy_phase(const layout_axis *axis) {
    int32_t last = 0;
    for (int32_t tap = 0; tap < axis->taps; tap++)
        last = MAX(last, phase_of(axis, tap));
    return last;
}

static sparse_layout describe(const conv_params *conv, sparse_pass pass, int lanes) {
    window w = conv->window;
    if (is_pointwise(&w)) { /* As one long line, its tiles fit any size of image. */
        w.in[WIDTH] = w.out[WIDTH] = w.batch * volume(w.in);
        w.batch = w.in[HEIGHT] = w.out[HEIGHT] = 1;
    }
    bool transposed = is_transposed(pass);
    int32_t in = (int32_t)(conv->in_channels / conv->groups);
    int32_t out = (int32_t)(conv->out_channels / conv->groups);
    sparse_layout l = {
        .pass = pass,
        .lanes = lanes,
        .axes = {describe_axis(&w, HEIGHT, transposed), describe_axis(&w, WIDTH, transposed)},
        .images = (int32_t)w.batch,
        .groups = (int32_t)conv->groups,
        .source_channels = transposed ? out : in,
        .target_channels = transposed ? in : out,
    };
    if (is_pointwise(&w)) /* So that the slots go through memory in order. */
        l.axes[ACROSS].spacing = lanes;
    l.phases = l.axes[DOWN].phases * l.axes[ACROSS].phases;
    l.busy_phases = last_busy_phase(&l.axes[DOWN]) * l.axes[ACROSS].phases +
                    last_busy_phase(&l.axes[ACROSS]) + 1;
    return l;
}

int32_t sparse_layout_piece(const layout_axis *axis, int32_t piece, int32_t *offsets,
                            tap_place *places) {
    int32_t first = piece * axis->piece_taps, taps = MIN(axis->piece_taps, axis->taps - first);
    int32_t step = axis->source_step, slot = -axis->tile, previous = 0;
    /* Taps that are `step` apart read pixels of one residue, so they can overlap in the slots. */
    for (int32_t residue = 0; residue < MIN(step, taps); residue++)
        for (int32_t i = residue; i < taps; i += step) {
            int32_t tap = first + (axis->transposed ? taps - 1 - i : i);
            int32_t reach = tap * axis->dilation - axis->pad;
            int32_t phase = phase_of(axis, tap);
            int32_t offset = axis->transposed ? (phase - reach) / axis->phases : reach;
            slot += i == residue ? axis->tile : MIN(axis->tile, (offset - previous) / step);
            previous = offset;
            for (int32_t pixel = 0; offsets && pixel < axis->tile; pixel++)
                offsets[slot + pixel] = offset + pixel * step;
            if (places)
                places[tap] = (tap_place){phase, slot};
        }
    return slot + axis->tile;
}

static void cut_axis(layout_axis *axis, int32_t piece_taps) {
    axis->piece_taps = piece_taps;
    axis->pieces = (int32_t)divide_up(axis->taps, piece_taps);
    axis->slots = axis->tile;
    for (int32_t piece = 0; piece < axis->pieces; piece++) {
        int32_t slots = sparse_layout_piece(axis, piece, NULL, NULL);
        axis->slots = MAX(axis->slots, slots);
    }
}

static int32_t vector_bytes(const sparse_layout *l) {
    return l->lanes * (int32_t)sizeof(float);
}

static void cut_into_tiles(sparse_layout *l, const tile_shape *shape) {
    layout_axis *down = &l->axes[DOWN], *across = &l->axes[ACROSS];
    for (int i = 0; i < PLANE_AXES; i++) {
        layout_axis *axis = &l->axes[i];
        axis->tile = shape->size[i];
        axis->tiles = (int32_t)divide_up(axis->target_size, axis->tile * axis->phases);
        cut_axis(axis, axis->taps);
    }
    while (down->slots * across->slots >
           budget_of(l).largest_block_bytes / (l->lanes * vector_bytes(l))) {
        layout_axis *longer = down->piece_taps >= across->piece_taps ? down : across;
        cut_axis(longer, (longer->piece_taps + 1) / 2);
    }
    l->shape = shape;
    l->tile_groups = (int32_t)divide_up(l->images * down->tiles * across->tiles, l->lanes);
    l->pixels = down->tile * across->tile;
    l->pieces = down->pieces * across->pieces;
    l->slots = l->pitch = down->slots * across->slots;
}

/* How many parts the channels make if each, at `channel_bytes` a channel, has to fit `bytes`. */
static int64_t count_parts(int32_t unit, int32_t channels, int32_t channel_bytes, int32_t bytes) {
    return divide_up(channels, MAX(bytes / channel_bytes / unit, 1) * unit);
}

static int32_t part_width(int32_t unit, int32_t channels, int64_t parts) {
    return (int32_t)round_up((size_t)divide_up(channels, parts), (size_t)unit);
}

static void cut_into_blocks(sparse_layout *l) {
    int64_t blocks = count_parts(l->lanes, l->source_channels, l->pitch * vector_bytes(l),
                                 budget_of(l).block_bytes);
    l->block_channels = part_width(l->lanes, l->source_channels, blocks);
    l->blocks = (int32_t)divide_up(l->source_channels, l->block_channels);
}

/* With a `strip` of 0, each panel is one. */
static void cut_into_shares(sparse_layout *l, int32_t strip, int panel_shares, int threads) {
    int32_t unit = strip ? strip : l->lanes * sums_in_target(l);
    int32_t channel_bytes =
        (l->pass == PASS_GRADS ? 2 : 1) * l->busy_phases * l->pixels * vector_bytes(l);
    int64_t panels = count_parts(unit, l->target_channels, channel_bytes, budget_of(l).panel_bytes);
    panels = (int64_t)round_up((size_t)panels, (size_t)divide_up(panel_shares, l->groups));
    l->panel_channels = part_width(unit, l->target_channels, panels);
    l->panels = (int32_t)divide_up(l->target_channels, l->panel_channels);
    l->strip_channels = strip ? strip : l->panel_channels;
    l->strips = (int32_t)divide_up(l->target_channels, l->strip_channels);
    l->panel_shares = MIN(panel_shares, l->groups * l->panels);
    l->tile_shares = MIN(threads / l->panel_shares, l->tile_groups);
}

/* The constants here are cycles, fitted to measurements on Zen 3 and Zen 4. */
static double panel_cycles(const sparse_layout *l, double survivors,
                           const tile_routines *routines) {
    double cells = (double)panel_rows(l) * panel_blocks(l);
    double rows = cells * -expm1(-survivors / cells); /* Those that are not empty. */
    double packed = (double)l->pieces * l->slots * l->blocks * l->block_channels;
    double targets = multiplies(l->pass) + correlates(l->pass);
    double product = routines->product_cycles, survivor = 0.9;
    if (l->pass == PASS_GRAD_WEIGHTS) {
        product = 0.6;
    } else if (l->pass == PASS_GRADS) {
        product = 0.85;
        survivor = 2.3;
    }
    double block_bytes = (double)l->block_channels * l->slots * vector_bytes(l);
    product *= 1 + 0.35 * MAX(1 - RESIDENT_BYTES / block_bytes, 0);
    double on_vectors =
        l->pixels * (survivors * product + targets * (1.6 * rows + 3.0 * panel_rows(l))) +
        3 * packed;
    return on_vectors * routines->vector_cycles + survivors * survivor + 4 * rows +
           100.0 * panel_blocks(l);
}

/* Workers that split the panels all read the source, and write parts of the same pixels. Much of
 * both then has to come from another core's cache, in this layer or the next. */
static double sharing_cycles(const sparse_layout *l) {
    const layout_axis *down = &l->axes[DOWN], *across = &l->axes[ACROSS];
    double source = (double)down->source_size * across->source_size * l->source_channels;
    double target =
        (double)down->target_size * across->target_size * l->target_channels / sums_in_target(l);
    return l->panel_shares > l->groups ? (source + target) * l->images / l->tile_shares : 0;
}

static double estimate_cycles(const sparse_layout *l, double survivors,
                              const tile_routines *routines) {
    int32_t panels = l->groups * l->panels;
    double steps = (double)divide_up(l->tile_groups, l->tile_shares) *
                   (double)divide_up(panels, l->panel_shares);
    double cycles = steps * panel_cycles(l, survivors / panels, routines) + sharing_cycles(l);
    if (correlates(l->pass)) /* Clearing and adding up each share's gradients. */
        cycles += 3 * survivors / l->panel_shares;
    return cycles + (l->tile_shares * l->panel_shares > 1 ? 4000 : 0);
}

/* NULL if the tile does not fit the registers. */
static tile_kernel *kernel_for(const tile_shape *shape, sparse_pass pass, int registers) {
    if (correlates(pass))
        return multiplies(pass) ? shape->both : shape->correlate;
    return shape->size[DOWN] * shape->size[ACROSS] < registers ? shape->multiply : NULL;
}

static bool takes_tile(const sparse_layout *l, const tile_shape *shape, int registers) {
    return kernel_for(shape, l->pass, registers) &&
           (l->axes[ACROSS].spacing == 1 || shape->size[DOWN] == 1);
}

/* The blocks and strips that suit the widest tile, with a strip for each thread. Narrower tiles can
 * use them too, by leaving slots empty and taking more strips to a panel. */
static sparse_layout cut_for_widest(sparse_layout l, const tile_routines *routines, int threads) {
    const tile_shape *widest = NULL;
    for (const tile_shape *s = routines->shapes; s < routines->shapes + routines->shape_count; s++)
        if (takes_tile(&l, s, routines->registers) &&
            (!widest || s->size[ACROSS] > widest->size[ACROSS]))
            widest = s;
    if (!widest)
        return l;
    cut_into_tiles(&l, widest);
    cut_into_blocks(&l);
    int shares = MAX(MIN(threads, l.groups * (l.target_channels / NARROWEST_STRIP)), 1);
    cut_into_shares(&l, 0, shares, threads);
    return l;
}

bool sparse_layout_choose(sparse_layout *out, const conv_params *conv, sparse_pass pass,
                          const tile_routines *routines, int threads, bool any_size) {
    if (!is_handled(conv))
        return false;
    sparse_layout l = describe(conv, pass, routines->lanes), common = {0};
    if (any_size && is_pointwise(&conv->window))
        common = cut_for_widest(l, routines, threads);
    *out = (sparse_layout){.cycles = INFINITY};
    for (const tile_shape *s = routines->shapes; s < routines->shapes + routines->shape_count;
         s++) {
        if (!takes_tile(&l, s, routines->registers))
            continue;
        l.kernel = kernel_for(s, pass, routines->registers);
        cut_into_tiles(&l, s);
        if (common.pitch)
            l.pitch = common.pitch;
        cut_into_blocks(&l);
        for (int panel_shares = 1; panel_shares <= threads; panel_shares++) {
            cut_into_shares(&l, common.strip_channels, panel_shares, threads);
            /* The index counts the rows of all blocks in 32 bits. */
            if ((double)l.groups * l.panels * panel_rows(&l) * l.pieces * l.blocks > INT32_MAX)
                continue;
            l.cycles = estimate_cycles(&l, (double)conv->pattern.count, routines);
            if (l.cycles < out->cycles)
                *out = l;
        }
    }
    return out->shape != NULL;
}

void sparse_layout_add_to_key(weight_key *key, const sparse_layout *l) {
    KEY_ADD(key, l->pass, l->lanes, l->pitch, l->block_channels, l->strip_channels);
    if (l->axes[ACROSS].spacing > 1) /* With one tap, no offset depends on the tile. */
        return;
    for (const layout_axis *axis = l->axes; axis < l->axes + PLANE_AXES; axis++)
        KEY_ADD(key, axis->tile, axis->piece_taps, axis->dilation, axis->pad, axis->source_step,
                axis->phases);
}
