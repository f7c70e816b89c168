/* Packs weights into panels and gradients out of them, by transposing squares of lanes. */
#include "cpu/direct/panels.h"

#include "base/parallel.h"
#include "cpu/vec.h"

enum {
    ROWS_AHEAD = 16,
    STEPS_AHEAD = 4
};

/* An axis of the file's array, and how far one step along it goes in a panel. */
typedef struct axis {
    int64_t size, stride, panel_stride;
} axis;

/* Moves one row of a panel whose lanes are neighbours in the file too. */
VEC_INLINE void move_row(float *row, float *file, int lanes, bool packing) {
    for (int lane = 0; lane < lanes; lane += LANES) {
        int count = MIN(lanes - lane, LANES);
        if (packing)
            vec_store(row + lane, vec_load_first(file + lane, count));
        else
            vec_store_first(file + lane, vec_load(row + lane), count);
    }
}

/* Moves one vector of each of `count` rows of a panel. The rows are neighbours in the file. */
VEC_INLINE void move_square(float *rows, int64_t row_stride, int count, float *file,
                            int64_t lane_stride, int lanes, bool packing) {
    vec square[LANES];
#pragma GCC unroll 8
    for (int i = 0; i < LANES; i++)
        if (packing)
            square[i] = i < lanes ? vec_load_first(file + i * lane_stride, count) : (vec){0};
        else
            square[i] = i < count ? vec_load(rows + i * row_stride) : (vec){0};
    vec_transpose(square);
#pragma GCC unroll 8
    for (int i = 0; i < LANES; i++)
        if (packing && i < count)
            vec_store(rows + i * row_stride, square[i]);
        else if (!packing && i < lanes)
            vec_store_first(file + i * lane_stride, square[i], count);
}

VEC_INLINE void move_squares(float *rows, axis inner, float *file, int64_t lane_stride, int lanes,
                             bool packing) {
    int64_t i = 0;
    if (lanes == LANES)
        for (; i + LANES <= inner.size; i += LANES)
            move_square(rows + i * inner.panel_stride, inner.panel_stride, LANES, file + i,
                        lane_stride, LANES, packing);
    /* The ninth tap of a 3x3 kernel is not worth a transposition. */
    if (lanes == LANES && i + 1 == inner.size) {
        float *row = rows + i * inner.panel_stride;
#pragma GCC unroll 8
        for (int lane = 0; lane < LANES; lane++)
            if (packing)
                row[lane] = file[i + lane * lane_stride];
            else
                file[i + lane * lane_stride] = row[lane];
        return;
    }
    for (; i < inner.size; i += LANES)
        move_square(rows + i * inner.panel_stride, inner.panel_stride,
                    (int)MIN(inner.size - i, LANES), file + i, lane_stride, lanes, packing);
}

/* Between one panel and the file's array, where one of the three axes has stride 1. */
VEC_INLINE void move_panel(float *panel, float *file, const weight_view *v, int lanes,
                           bool packing) {
    axis depth = {v->depth, v->depth_stride, v->panel_lanes};
    axis taps = {v->taps, v->tap_stride, v->depth * v->panel_lanes};
    if (v->flipped) {
        panel += (taps.size - 1) * taps.panel_stride;
        taps.panel_stride = -taps.panel_stride;
    }
    bool taps_inside = taps.size > 1 && taps.stride == 1;
    axis outer = taps_inside ? depth : taps, inner = taps_inside ? taps : depth;
    int64_t lane_stride = v->lane_stride;
    for (int64_t o = 0; o < outer.size; o++) {
        float *rows = panel + o * outer.panel_stride, *line = file + o * outer.stride;
        if (lane_stride == 1 || lanes == 1) {
            for (int64_t i = 0; i < inner.size; i++) {
                for (int lane = 0; lane < lanes; lane += LINE_FLOATS)
                    __builtin_prefetch(line + (i + ROWS_AHEAD) * inner.stride + lane);
                move_row(rows + i * inner.panel_stride, line + i * inner.stride, lanes, packing);
            }
            continue;
        }
        /* The backward pass takes a short stretch from each filter. */
        if (lane_stride == inner.size && outer.size > STEPS_AHEAD)
            for (int64_t i = 0; i <= lanes * lane_stride; i += LINE_FLOATS)
                __builtin_prefetch(line + STEPS_AHEAD * outer.stride + i);
        for (int lane = 0; lane < lanes; lane += LANES)
            move_squares(rows + lane, inner, line + lane * lane_stride, lane_stride,
                         MIN(lanes - lane, LANES), packing);
    }
}

static void scale_panel(float *panel, const weight_view *v, panel_place place, const float *scale) {
    bool by_depth = v->flipped && !v->depthwise;
    for (int64_t row = 0; row < v->taps * v->depth; row++)
        for (int lane = 0; lane < place.lanes; lane += LANES) {
            float *at = panel + row * v->panel_lanes + lane;
            vec factor = by_depth ? vec_splat(scale[place.source + row % v->depth])
                                  : vec_load_first(scale + place.result + lane,
                                                   MIN(place.lanes - lane, LANES));
            vec_store(at, vec_load(at) * factor);
        }
}

void ISA_SYMBOL(panels_pack)(float *panels, const weight_view *v, int64_t first, int64_t count,
                             const float *weights, const float *scale) {
    for (int64_t i = 0; i < count; i++) {
        panel_place place = panel_locate(v, first + i);
        float *panel = panels + i * panel_floats(v);
        move_panel(panel, (float *)weights + place.weight, v, place.lanes, true);
        if (scale)
            scale_panel(panel, v, place, scale);
    }
}

typedef struct unpacking {
    float *weights, *panels;
    const weight_view *view;
    int64_t parts;
    int shares;
} unpacking;

static void unpack_share(void *payload, int share) {
    const unpacking *u = payload;
    const weight_view *v = u->view;
    float *weights = u->weights, *panels = u->panels;
    int64_t count = panel_count(v), floats = panel_floats(v), parts = u->parts;
    for (int64_t i = count * share / u->shares; i < count * (share + 1) / u->shares; i++) {
        panel_place place = panel_locate(v, i);
        float *panel = panels + i * floats;
        int64_t step = place.lanes > LANES ? LANES : v->panel_lanes;
        for (int64_t part = 1; part < parts; part++)
            for (int64_t at = 0; at < floats; at += step)
                vec_store(panel + at,
                          vec_load(panel + at) + vec_load(panel + part * count * floats + at));
        move_panel(panel, weights + place.weight, v, place.lanes, false);
    }
}

void ISA_SYMBOL(panels_unpack)(float *weights, const weight_view *v, float *panels, int64_t parts,
                               int threads) {
    int shares = (int)MIN(threads, panel_count(v));
    parallel_for(shares, unpack_share, &(unpacking){weights, panels, v, parts, shares});
}
