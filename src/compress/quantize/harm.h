/* How much each quantizer harms a model's outputs, from backward passes that serve them all. */
#ifndef COMPRESS_QUANTIZE_HARM_H
#define COMPRESS_QUANTIZE_HARM_H

#include "compress/quantize/map.h"
#include "compress/refine/bias_correction.h"
#include "metrics/output.h"

/* Fills `harms`, by edge index, for the quantizers of the map's model. Harms add up. One that no
 * gradient reaches gets the mean of the others. With a `corrector`, a weight's harm is what remains
 * after bias correction. */
tn_status harms_measure(double *harms, const graph_map *map, const outputs *judged,
                        const bias_corrector *corrector, const refinement *r);

#endif
