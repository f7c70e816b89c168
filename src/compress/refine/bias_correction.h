/* Empirical bias correction (Nagel et al., 2019). It has two parts, so that one pass over the
 * samples serves many sets of quantizers. */
#ifndef COMPRESS_REFINE_BIAS_CORRECTION_H
#define COMPRESS_REFINE_BIAS_CORRECTION_H

#include "compress/refine/refinement.h"

/* The mean input of each layer that has quantized weights and can have a bias. */
typedef struct bias_corrector bias_corrector;

tn_status bias_corrector_new(bias_corrector **out, const refinement *r);
void bias_corrector_free(bias_corrector *c);

/* `model` is the refinement's or a clone, whose quantizers may have changed since. */
tn_status bias_corrector_apply(const bias_corrector *c, tn_model *model, size_t *changed);
/* The bias in such a model that makes up for the rounding of a weight, or NULL. */
parameter *bias_corrector_target(const bias_corrector *c, const tn_model *model,
                                 const char *weight);

#endif
