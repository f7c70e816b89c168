/* The order in which a quantized model's tensors get more precision: at each step the one that
 * takes away the most distortion for what it costs in time and in bytes. */
#ifndef COMPRESS_QUANTIZE_PRECISION_PATH_H
#define COMPRESS_QUANTIZE_PRECISION_PATH_H

#include <thinnet/quantize.h>

#include "model/graph_map.h"

typedef struct precision_path precision_path;

/* `distortions` goes by edge index. Widths that the options' overrides give stay as they are. The
 * path borrows the options, and lasts until the map is closed. If it `seeks_speed`, a
 * step costs the time that it adds in ONNX Runtime, which may be negative. Else integers are wanted
 * for their own sake, and it costs the time of all that then computes in floats. */
tn_status path_new(precision_path **out, graph_map *map, const tn_quantize_options *options,
                   const double *distortions, bool seeks_speed);

/* After all its steps, no quantizer is left but those of the overrides. */
size_t path_length(const precision_path *path);
double path_distortion_left(const precision_path *path, size_t steps);

/* Of `fewest` steps or more, the number with the least cost plus `price` times its distortion. The
 * cost is the sum of the time and the bytes, each as a share of those at the start. It passes over
 * whatever is slower than both the float model and the one with float activations. */
size_t path_best(const precision_path *path, size_t fewest, double price);

/* Sets the quantizers of `model`, which is the map's or a clone of it, as the first `steps` leave
 * them. */
tn_status path_apply(precision_path *path, size_t steps, tn_model *model);

/* The layers that those steps change, worst first, with what each gets. All is in `memory`. */
tn_status path_describe(precision_path *path, size_t steps, region *memory,
                        const tn_finding *const **layers, size_t *count);

#endif
