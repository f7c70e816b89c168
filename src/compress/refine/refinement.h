/* What the calls of refine.h share: options, progress, and passes over the samples. */
#ifndef COMPRESS_REFINE_REFINEMENT_H
#define COMPRESS_REFINE_REFINEMENT_H

#include <thinnet/refine.h>

#include "collect/collector.h"

typedef struct refinement {
    const tn_model *model;
    tn_loader *loader;
    tn_refine_options options; /* With no more samples than the loader has. */
    const char *layer;
    double done, share; /* Of the whole call: before this stage, and in it. */
} refinement;

/* `loader` may be NULL. */
tn_status refinement_begin(refinement *r, const tn_model *model, tn_loader *loader,
                           const tn_refine_options *options);

/* Ends one stage and begins the next, which is `share` of the call. `layer` may be NULL. */
void refinement_stage(refinement *r, double share, const char *layer);
/* Tells the callback that `fraction` of the stage is done. */
tn_status refinement_report(const refinement *r, double fraction);

/* A pass over the samples for `model`, in batches small enough to keep every layer's input. Each
 * pass has the same batches, in which a collector finds the padding. */
sample_pass refinement_pass(const refinement *r, const tn_model *model);
/* For the visitor to end with: the stage is as far as the pass. */
static inline tn_status refinement_report_pass(const refinement *r, const sample_pass *pass) {
    return refinement_report(r, (double)pass->seen / (double)pass->most_samples);
}

/* A clone without quantizers. Its nodes, edges and parameters have the same names. */
tn_status float_twin_new(tn_model **out, const tn_model *model);

#endif
