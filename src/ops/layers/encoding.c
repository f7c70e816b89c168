#include "ops/layers/encoding.h"

#include <float.h>

static const double EMPTY_RANGE = 0.01;

encoding encoding_of_range(const grid *g, float least, float most) {
    double low = fmax(fmin(least, 0), -FLT_MAX), high = fmin(fmax(most, 0), FLT_MAX);
    double steps = g->highest - g->lowest, scale = (high - low) / steps;
    if (g->symmetric)
        scale = fmax(high / g->highest, g->lowest < 0 ? low / g->lowest : 0);
    scale = scale > 0 ? fmin(fmax(scale, FLT_EPSILON), FLT_MAX) : EMPTY_RANGE / steps;
    return (encoding){(float)scale, g->symmetric ? 0 : g->lowest - (int32_t)round(low / scale)};
}

void encode_extremes(const grid *g, size_t channels, float *least_to_scale, float *most_to_zero) {
    for (size_t c = 0; c < channels; c++) {
        encoding e = encoding_of_range(g, least_to_scale[c], most_to_zero[c]);
        least_to_scale[c] = e.scale;
        most_to_zero[c] = (float)e.zero_point;
    }
}

void span_channels(const grid *g, const channel_indexer *map, const float *x, size_t count,
                   float *scale, float *zero_point) {
    float *least = scale, *most = zero_point;
    if (!map->channels)
        return;
    for (size_t c = 0; c < map->channels; c++)
        least[c] = most[c] = 0;
    channel_walk walk = {0, map->run};
    for (size_t i = 0; i < count; i++) {
        size_t c = channel_walk_next(&walk, map, i);
        least[c] = x[i] < least[c] ? x[i] : least[c];
        most[c] = x[i] > most[c] ? x[i] : most[c];
    }
    encode_extremes(g, map->channels, least, most);
}

float learned_scale(float width, float step) {
    return fminf(fmaxf(fabsf(width) * step, FLT_MIN), FLT_MAX);
}

float learned_zero_point(const grid *g, float zero, float step) {
    return fminf(fmaxf(nearbyintf(zero / step), (float)g->lowest), (float)g->highest);
}
