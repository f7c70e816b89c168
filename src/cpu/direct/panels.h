/* Weights as the kernels read and write them: panels of [tap][depth][panel_lanes], where the lanes
 * are channels of the result and the depth is channels of the source. */
#ifndef CPU_DIRECT_PANELS_H
#define CPU_DIRECT_PANELS_H

#include "base/checked.h"
#include "base/memory.h"
#include "cpu/isa.h"

enum {
    NARROW_PANEL_LANES = 16,
    WIDE_PANEL_LANES = 32, /* With AVX-512. */
    LINE_FLOATS = CACHE_LINE / sizeof(float)
};

/* The file's array. A depthwise layer is one group of depth 1, in which each lane reads its own
 * channel. */
typedef struct weight_view {
    int64_t groups, lanes, depth, taps; /* The last three are of one group. */
    int64_t group_stride, lane_stride, depth_stride, tap_stride;
    int panel_lanes;
    bool depthwise;
    bool flipped; /* For the backward pass: the panels have the taps in reverse. */
} weight_view;

static inline int64_t panels_in_group(const weight_view *v) {
    return divide_up(v->lanes, v->panel_lanes);
}

static inline int64_t panel_count(const weight_view *v) {
    return v->groups * panels_in_group(v);
}

static inline int64_t panel_floats(const weight_view *v) {
    return v->taps * v->depth * v->panel_lanes;
}

typedef struct panel_place {
    int64_t weight;         /* Of the first lane, in the file's array. */
    int64_t source, result; /* The first channels. */
    int lanes;
} panel_place;

static inline panel_place panel_locate(const weight_view *v, int64_t panel) {
    int64_t group = panel / panels_in_group(v), lane = panel % panels_in_group(v) * v->panel_lanes;
    return (panel_place){.weight = group * v->group_stride + lane * v->lane_stride,
                         .source = v->depthwise ? lane : group * v->depth,
                         .result = group * v->lanes + lane,
                         .lanes = (int)MIN(v->lanes - lane, v->panel_lanes)};
}

/* Fills `count` panels from the `first` on. `scale` is for each output channel, or NULL. */
typedef void pack_function(float *panels, const weight_view *v, int64_t first, int64_t count,
                           const float *weights, const float *scale);
ISA_DECLARE(pack_function, panels_pack);

/* Adds up `parts` whole sets of panels, in order, and writes the sum in the file's layout. */
typedef void unpack_function(float *weights, const weight_view *v, float *panels, int64_t parts,
                             int threads);
ISA_DECLARE(unpack_function, panels_unpack);

#endif
