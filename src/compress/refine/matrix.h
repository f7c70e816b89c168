/* The bias and the quantizer of a layer. Refining reads its layers from a float twin of the model,
 * and these find their like in the model itself. */
#ifndef COMPRESS_REFINE_MATRIX_H
#define COMPRESS_REFINE_MATRIX_H

#include "compress/refine/refinement.h"
#include "constrain/quantizer.h"
#include "model/graph_map.h"

static inline bool matrix_is_clustered(const weight_layer *l) {
    return l->weights->info.clusters != 0;
}

/* Whether its result has more in it than the product and `bias`: a factor, or an addend that is
 * shared, computed or pruned. */
static inline bool matrix_has_foreign_terms(const weight_layer *l) {
    return l->alpha != 1 || (l->addend && !l->bias);
}

/* Whether the layer has a bias of its own, or its node could be given one. */
bool matrix_can_shift(const weight_layer *l);
/* The bias that `model` has in the layer's place, or NULL. */
parameter *matrix_bias(const tn_model *model, const weight_layer *l);
/* Gives the node one of zeros, which is a parameter after the next model_graph_changed(). */
tn_status matrix_add_bias(tn_model *model, const weight_layer *l);
/* Adds to each output channel. `model` may be the one that the layer's is the float twin of. */
tn_status matrix_shift(tn_model *model, const weight_layer *l, const double *amounts);

/* The enabled quantizer on the weights that `model` has in the layer's place, or NULL. */
const tn_quantizer *matrix_quantizer(const tn_model *model, const weight_layer *l);
/* The encoding of l->weights->values[survivor]. */
encoding matrix_encoding(const weight_layer *l, const tn_quantizer *q, size_t survivor);

#endif
