/* Prunes a pruner's layers at once from samples, refitting each in sequence. */
#ifndef TRAIN_ONE_SHOT_H
#define TRAIN_ONE_SHOT_H

#include "train/pruner.h"

/* For a pruner of weights. `due` is the highest target, and the others keep in proportion to it.
 * Tensors that are frozen, clustered, shared or no layer's matrix go by magnitude. */
tn_status prune_one_shot(pruner *p, double due);

#endif
