/* A layer as a matrix product: where its weights lie, what they multiply, and its bias. */
#ifndef COMPRESS_REFINE_MATRIX_H
#define COMPRESS_REFINE_MATRIX_H

#include "compress/refine/outline.h"
#include "constrain/quantizer.h"

typedef struct matrix_place {
    int64_t output, input; /* Channels, counted across all groups. */
    int64_t tap, column;
} matrix_place;

/* Of l->weights->values[survivor]. */
matrix_place matrix_place_of(const weight_layer *l, size_t survivor);

/* The input pixel that tap `offset` of an output pixel reads, or -1 if it reads none. */
int64_t matrix_source(const weight_layer *l, int64_t pixel, int64_t offset);

static inline bool matrix_is_clustered(const weight_layer *l) {
    return l->weights->info.clusters != 0;
}

/* Whether the layer has a bias of its own, or its node could be given one. */
bool matrix_can_shift(const weight_layer *l);
/* The bias that `model` has in the layer's place, or NULL. */
parameter *matrix_bias(const tn_model *model, const weight_layer *l);
/* Adds to each output channel. `model` may be the one that the layer's is the float twin of. */
tn_status matrix_shift(tn_model *model, const weight_layer *l, const double *amounts);

/* The enabled quantizer on the weights that `model` has in the layer's place, or NULL. */
const tn_quantizer *matrix_quantizer(const tn_model *model, const weight_layer *l);
/* The encoding of l->weights->values[survivor]. */
encoding matrix_encoding(const weight_layer *l, const tn_quantizer *q, size_t survivor);

#endif
