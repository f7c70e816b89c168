/* How much each quantizer harms a model's outputs, from backward passes that serve them all. */
#ifndef COMPRESS_QUANTIZE_HARM_H
#define COMPRESS_QUANTIZE_HARM_H

#include "compress/quantize/map.h"
#include "compress/refine/bias_correction.h"
#include "metrics/output.h"

/* Fills `harms`, by edge index, for the quantizers of the map's model. Harms add up. One that no
 * gradient reaches gets the mean of the others.
 *
 * `corrected` gets the harm that the `corrector` would take away, which is 0 if that is NULL or
 * does no good. `harms` are what then remains. */
tn_status harms_measure(double *harms, double *corrected, const graph_map *map,
                        const outputs *judged, const bias_corrector *corrector,
                        const refinement *r);

#endif
