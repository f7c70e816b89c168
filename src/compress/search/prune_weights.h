/* Prunes single weights gradually while the model trains. They go in the order of their saliency,
 * as in Optimal Brain Damage (LeCun et al., 1990), under one threshold for all layers. */
#ifndef SEARCH_PRUNE_WEIGHTS_H
#define SEARCH_PRUNE_WEIGHTS_H

#include "compress/search/search.h"

/* Whether any tensor is large enough to be worth pruning. */
bool has_weights_to_prune(const tn_model *model);

/* Trains for `steps`, and over the first part of them prunes until `survivors` weights are left in
 * the whole model, or as near to that as its tensors allow. */
tn_status prune_weights(search *s, tn_model *model, double survivors, int64_t steps, double rate);

#endif
