/* Uniform affine quantization: how real numbers map to a grid of integers. */
#ifndef OPS_LAYERS_ENCODING_H
#define OPS_LAYERS_ENCODING_H

#include <math.h>

#include "graph/shape.h"

typedef struct grid {
    int32_t lowest, highest;
    bool symmetric; /* The zero point is 0. */
} grid;

typedef struct encoding {
    float scale;
    int32_t zero_point;
} encoding;

/* AIMET's min_max rule: the finest encoding that holds the range and has an exact zero, down to a
 * scale of FLT_EPSILON. A range of nothing but zero counts as 0.01 long. */
encoding encoding_of_range(const grid *g, float least, float most);

/* As QuantizeLinear: a division in float, with halves to even. NaN gives `lowest`. */
static inline int32_t encode(const grid *g, encoding e, float x) {
    float code = rintf(x / e.scale) + (float)e.zero_point;
    return code > (float)g->highest   ? g->highest
           : code >= (float)g->lowest ? (int32_t)code
                                      : g->lowest;
}

static inline float decode(encoding e, int32_t code) {
    return (float)(code - e.zero_point) * e.scale;
}

/* Which encoding, or channel, each element of a flat array has. */
typedef struct channel_indexer {
    size_t channels, run;      /* In the whole tensor, `run` elements in a row share a channel. */
    const uint32_t *positions; /* Where they lie in it, if they are its survivors; else NULL. */
    /* Unless `block` is 0, each block of an axis is a channel. The axis has `length` indices, which
     * lie `run` elements apart. */
    size_t block, length;
} channel_indexer;

static inline channel_indexer map_channels(const tn_shape *shape, int axis, size_t channels) {
    int64_t run = shape_product(shape, channels > 1 ? axis + 1 : 0, shape->rank);
    return (channel_indexer){channels, run > 0 ? (size_t)run : 1, NULL};
}

/* That of the encodings of a tensor's blocks. */
static inline tn_shape shape_of_blocks(const tn_shape *shape, int axis, size_t block) {
    tn_shape blocks = *shape;
    size_t length = (size_t)shape->dims[axis];
    blocks.dims[axis] = (int64_t)(length / block + (length % block != 0));
    return blocks;
}

static inline channel_indexer map_blocks(const tn_shape *shape, int axis, size_t block) {
    tn_shape blocks = shape_of_blocks(shape, axis, block);
    size_t length = (size_t)shape->dims[axis];
    return (channel_indexer){.channels = tn_shape_count(&blocks),
                             .run = (size_t)shape_product(shape, axis + 1, shape->rank),
                             .block = block < length ? block : length,
                             .length = length};
}

static inline size_t channel_of(const channel_indexer *map, size_t index) {
    size_t position = map->positions ? map->positions[index] : index, row = position / map->run;
    if (!map->block)
        return row % map->channels;
    size_t blocks = (map->length + map->block - 1) / map->block;
    return (row / map->length * blocks + row % map->length / map->block) * map->run +
           position % map->run;
}

/* Whether neighbours in the whole tensor have consecutive channels, rather than the same one. */
static inline bool channels_are_consecutive(const channel_indexer *map) {
    return map->block ? map->run > 1 : map->run == 1 && map->channels > 1;
}

/* The position, in the whole tensor, up to which that goes on from `position`. */
static inline size_t channel_stretch_end(const channel_indexer *map, size_t position) {
    if (map->block && map->run == 1) {
        size_t index = position % map->length, end = (index / map->block + 1) * map->block;
        return position - index + (end < map->length ? end : map->length);
    }
    size_t length = !map->block && map->run == 1 ? map->channels : map->run;
    return (position / length + 1) * length;
}

/* channel_of() for each element in turn, without the divisions. It starts as {0, map->run}. */
typedef struct channel_walk {
    size_t channel, left; /* In its run. */
    size_t end;           /* Of its stretch, for blocks. */
} channel_walk;

static inline size_t channel_walk_next(channel_walk *walk, const channel_indexer *map,
                                       size_t index) {
    if (map->positions)
        return channel_of(map, index);
    if (map->block && index < walk->end)
        return walk->channel += map->run > 1;
    if (map->block) {
        walk->end = channel_stretch_end(map, index);
        return walk->channel = channel_of(map, index);
    }
    if (!walk->left) {
        walk->channel = walk->channel + 1 < map->channels ? walk->channel + 1 : 0;
        walk->left = map->run;
    }
    walk->left--;
    return walk->channel;
}

/* For each channel, the encoding that spans its elements. */
void span_channels(const grid *g, const channel_indexer *map, const float *x, size_t count,
                   float *scale, float *zero_point);
/* The same from the extremes, which the two arrays hold on entry. */
void encode_extremes(const grid *g, size_t channels, float *least_to_scale, float *most_to_zero);

/* A learned range is kept as scale / step and zero point * step, where step is 2^-bits. Whatever an
 * optimizer makes of the two, this gives a valid encoding. */
float learned_scale(float width, float step);
float learned_zero_point(const grid *g, float zero, float step);

#endif
