/* How much each quantizer distorts a model's outputs, from backward passes that serve them all. */
#ifndef COMPRESS_QUANTIZE_DISTORTION_H
#define COMPRESS_QUANTIZE_DISTORTION_H

#include "compress/refine/bias_correction.h"
#include "metrics/output.h"
#include "model/graph_map.h"

/* Fills `distortions`, by edge index, for the quantizers of the map's model. Distortions add up.
 * One that no gradient reaches gets the mean of the others.
 *
 * `corrected` gets the distortion that the `corrector` would take away, which is 0 if that is NULL
 * or does no good. `distortions` are what then remains. */
tn_status distortions_measure(double *distortions, double *corrected, const graph_map *map,
                              const outputs *judged, const bias_corrector *corrector,
                              const refinement *r);

#endif
