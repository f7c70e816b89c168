/* Random directions in a model's outputs, to send backward through it. The product of one with a
 * change of the output has a mean square that grows with what the output's metric would lose. It is
 * about the power of the change over that of the signal, so several outputs can be added. */
#ifndef SOLVE_COTANGENT_H
#define SOLVE_COTANGENT_H

#include "metrics/sample.h"
#include "model/graph_map.h"

/* The variance that is assumed of logits. */
static const double LOGIT_VARIANCE = 10;

/* The outputs of a model that directions are drawn in. */
typedef struct directions {
    tap *taps; /* To be a plan's first. */
    output *outputs;
    size_t count;
    tn_batch *results;
} directions;

/* `model` is the map's, or a clone of it. An output of integers, such as an ArgMax's, is stood in
 * for by the floats that it comes from. Release them whatever the outcome. */
tn_status directions_init(directions *d, const graph_map *map, const tn_model *model,
                          const outputs *judged);
void directions_release(directions *d);
/* Fills the taps' gradients after a forward pass, with a direction of its own for each sample. */
tn_status directions_draw(directions *d, const plan *pass, const tn_batch *batch, size_t samples,
                          uint64_t key);

#endif
