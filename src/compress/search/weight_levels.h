/* The ways to store each weight: how many of its elements survive, and in how many bits. */
#ifndef SEARCH_WEIGHT_LEVELS_H
#define SEARCH_WEIGHT_LEVELS_H

#include "solve/sensitivity.h"

typedef struct weight_level {
    size_t survivors;
    int bits; /* TN_STAY_FLOAT for none. */
    bool in_blocks;
    double bytes, distortion;
} weight_level;

typedef struct weight_levels {
    const parameter *parameter;
    const weight_layer *layer; /* NULL for a table, or for what several layers share. */
    const edge *operand;       /* As its reader sees it. */
    weight_level *levels;
    size_t count;
} weight_levels;

typedef struct weight_request {
    statistics *measured;
    const sensitivity *sensitivities;
    bool packs;       /* Else zeros save nothing, nor do widths that ONNX has no type for. */
    bool only_rounds; /* To the nearest, with no zeros. */
} weight_request;

/* For every weight of the measured model that can be quantized. All lies in `memory`. */
tn_status weight_levels_list(weight_levels **out, size_t *count, const weight_request *request,
                             region *memory);

#endif
