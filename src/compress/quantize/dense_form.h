/* Rewrites dense layers as rows times a matrix. That is the only form that runtimes have integer
 * kernels for: they take input 1 for the weight, and compute an Einsum in floats. */
#ifndef COMPRESS_QUANTIZE_DENSE_FORM_H
#define COMPRESS_QUANTIZE_DENSE_FORM_H

#include "compress/quantize/map.h"

/* A layer keeps its name, and so does its result. The Transposes and Reshapes that this adds are
 * for settle_weights() and simplify_graph() to remove. Renews the map. */
tn_status respell_dense_layers(graph_map *map);

#endif
