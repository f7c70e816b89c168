/* How much each quantizer distorts a model's outputs, from backward passes that serve them all. */
#ifndef COMPRESS_QUANTIZE_DISTORTION_H
#define COMPRESS_QUANTIZE_DISTORTION_H

#include "compress/refine/refinement.h"
#include "metrics/output.h"
#include "model/graph_map.h"

/* Fills those of `distortions`, by edge index, that are NaN and have a quantizer. Distortions add
 * up. A dynamic quantizer, and one that no gradient reaches, get the mean of the others. */
tn_status distortions_measure(double *distortions, const graph_map *map, const outputs *judged,
                              const refinement *r);

#endif
