/* Rewrites of a graph that keep its results. They undo what exporters write between and around
 * layers, which would keep integer kernels apart. Each renews the map. */
#ifndef COMPRESS_QUANTIZE_SIMPLIFY_H
#define COMPRESS_QUANTIZE_SIMPLIFY_H

#include "model/graph_map.h"

/* A weight that reaches its one layer through Reshapes and Transposes is stored as it arrives. */
tn_status settle_weights(graph_map *map);

/* Ends a pass that came to `status`: removes the nodes that it left dead, and renews the map. */
tn_status finish_edit(graph_map *map, tn_status status);

/* Removes copies, moves Pads into convolutions, and moves Transposes down past elementwise nodes
 * until they cancel. */
tn_status simplify_graph(graph_map *map);

/* In dense_form.c. A layer keeps its name, and so does its result. The Transposes and Reshapes that
 * this adds are for settle_weights() and simplify_graph() to remove. */
tn_status respell_dense_layers(graph_map *map);
/* In respell.c. Finds HardSigmoid, HardSwish, GlobalAveragePool and softmaxes. Their results keep
 * their names, and no quantizer is lost. */
tn_status respell_operators(graph_map *map);
/* In shaped_dropout.c. Turns each product with a Dropout of ones into a copy. */
tn_status remove_shaped_dropout(graph_map *map);

#endif
