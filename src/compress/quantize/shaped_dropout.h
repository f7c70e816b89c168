/* Removes dropout of whole channels or samples. ONNX drops only elements, so exporters write it as
 * a product with a Dropout of ones, which would keep integer kernels apart. */
#ifndef COMPRESS_QUANTIZE_SHAPED_DROPOUT_H
#define COMPRESS_QUANTIZE_SHAPED_DROPOUT_H

#include "compress/quantize/map.h"

/* Turns each such product into a copy, and renews the map. */
tn_status remove_shaped_dropout(graph_map *map);

#endif
