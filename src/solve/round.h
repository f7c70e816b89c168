/* Rounds a layer's weights with error feedback (GPTQ; Frantar et al., 2022): the columns that are
 * not yet rounded make up for the error of each one that is, as far as the inputs' correlation lets
 * them. Scales come first, from a clip search that counts each column by the power of its input. */
#ifndef SOLVE_ROUND_H
#define SOLVE_ROUND_H

#include "solve/statistics.h"

/* One layer's weights on one grid. The model keeps its floats until this is applied. */
typedef struct rounded_weight {
    const weight_layer *layer;
    tn_quantizer quantizer;      /* Gets scales, unless it has some. */
    struct rounded_weight *next; /* The same layer on another grid, or NULL. */

    uint8_t *codes; /* In the file's layout, counted from the lowest integer. */
    /* For each output: what its bias gains, and the mean square of its error after that. */
    float *shifts, *losses;
} rounded_weight;

/* False for more than 8 bits, and for weights that are clustered, frozen or too wide to solve.
 * Those can only go to the nearest integer. */
bool layer_can_feed_back(const weight_layer *l, int bits);

/* Fills each of the chains, which are in their layers' order. Zeros stay zero, and an output that
 * would lose less by rounding to the nearest does that. The arrays lie in `memory`. */
tn_status round_weights(rounded_weight *const *chains, size_t count, statistics *measured,
                        region *memory);

/* Sets the quantizer and the weights, and shifts the bias, in the layer's model or a clone of it.
 */
tn_status rounded_weight_apply(const rounded_weight *r, tn_model *model);

/* Both, for each layer of the map that was measured and has a quantizer on its weights. The
 * quantizers get new scales. The map's model is a clone of the measured one, which computes in
 * floats. */
tn_status round_layers(const graph_map *map, statistics *measured);

#endif
