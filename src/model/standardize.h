/* Standardizing inside the graph: an input's columns, ahead of the dense layers that read it, and a
 * regression's targets, behind its last layer. */
#ifndef MODEL_STANDARDIZE_H
#define MODEL_STANDARDIZE_H

#include "model/model.h"

typedef enum standardizing {
    /* No dense layer reads the input as it is, as where the graph scales it already; or one has
     * weights that must stay. */
    STANDARDIZE_NOT,
    STANDARDIZE_SCALE, /* A layer has no bias to make up for a shift. */
    STANDARDIZE_BOTH
} standardizing;

tn_status model_can_standardize(standardizing *out, const tn_model *model, size_t input);

/* Has those layers read (x - means) * gains. `means` may be NULL. With `keeps_outputs` their
 * weights and biases make up for it. The graph's inputs, outputs and parameters stay the same
 * objects. */
tn_status model_standardize(tn_model *model, size_t input, const float *means, const float *gains,
                            bool keeps_outputs);
/* Has `result` be what its producer gave, times `sizes`, plus `means`. `keeps_outputs` tells that
 * the caller has made up for it. */
tn_status model_scale_output(tn_model *model, edge *result, const float *means, const float *sizes,
                             size_t count, bool keeps_outputs);

#endif
