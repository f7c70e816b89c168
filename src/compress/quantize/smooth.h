/* Smooths outlier channels away before they meet a quantizer (SmoothQuant; Xiao et al.,
 * 2022). Each channel is divided by a factor, and the weights that read it are multiplied by it, so
 * the float outputs stay the same. */
#ifndef COMPRESS_QUANTIZE_SMOOTH_H
#define COMPRESS_QUANTIZE_SMOOTH_H

#include "solve/statistics.h"

/* The first two arrays go by the place of a layer in the map. */
typedef struct smoothing {
    statistics *measured;
    float **sensitivities; /* G for each output, which follows where outputs are scaled. */
    double price;          /* The time that a distortion of 1 is worth. */

    /* Gets the distortion that each dynamic quantizer is left with, at its first layer. */
    double *input_distortions;
    /* By edge index: marks the images whose static ranges are now out of date. If it is NULL,
     * convolutions are left alone. */
    bool *rescaled;
    size_t smoothed_layers;
} smoothing;

bool layer_can_be_smoothed(const graph_map *map, const weight_layer *l, bool if_static);

/* The model computes in floats meanwhile, so its quantizers are disabled. Those of the weights need
 * new scales afterwards. This renews the map. */
tn_status smooth_activations(smoothing *task, graph_map *map);

#endif
