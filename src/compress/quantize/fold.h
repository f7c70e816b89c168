/* Batch-norm folding: moves the scales and shifts behind a layer into its weight and bias. */
#ifndef COMPRESS_QUANTIZE_FOLD_H
#define COMPRESS_QUANTIZE_FOLD_H

#include "model/graph_map.h"

/* tn_model_fold_batch_norm() on a map, which it renews. With `keep_batch_norm`, only the tails that
 * do not scale. */
tn_status fold_layers(graph_map *map, bool keep_batch_norm);

/* Whether some layer has a batch norm that could be folded. */
bool has_batch_norm_to_fold(const graph_map *map);

#endif
