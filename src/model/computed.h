/* Weights that the graph computes from parameters, as under weight_norm or torch.nn.utils.prune. */
#ifndef MODEL_COMPUTED_H
#define MODEL_COMPUTED_H

#include "model/model.h"

typedef struct computed_weight {
    edge *edge;
    edge *source; /* The largest parameter that it is computed from. */
    bool is_embedding;
    tn_tensor values;
    size_t count, zeros;
    /* Whether it can take its source's place: nothing else needs that, and it is no larger. */
    bool folds;
    /* An earlier one with the same values that folds too, or NULL. The two then become one weight.
     */
    const struct computed_weight *twin;
} computed_weight;

typedef struct computed_weights {
    computed_weight *items;
    size_t count;
    region memory;
} computed_weights;

/* Sets `has_computed_weights`. */
tn_status model_note_computed_weights(tn_model *model);

/* With their values as they are now. Whatever this returns, release `memory`. */
tn_status computed_weights_find(computed_weights *out, const tn_model *model);

/* Whether the parameters' own counts of weights leave it out. */
static inline bool computed_weight_is_hidden(const computed_weight *w) {
    return !parameter_is_prunable(w->source->parameter);
}

#endif
