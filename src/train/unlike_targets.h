/* Evens out regression targets of unlike sizes.
 *
 * With targets of sizes 100,000 and 1, the small one would have no say in the gradients, and the
 * last layer's rate would drown its weights. Under automatic rates, a model whose last layer has
 * such columns therefore trains as if its targets had been standardized. The sizes are read from
 * the weights at each step, so nothing has to be stored. */
#ifndef TRAIN_UNLIKE_TARGETS_H
#define TRAIN_UNLIKE_TARGETS_H

#include "train/trainer.h"

/* Before a backward pass: has each target push on the layers below as hard as any other, unless
 * the loss has weights for them. */
void unlike_targets_even_gradient(const tn_trainer *trainer, const plan *p);

/* As optimizer_apply(), but each column of the last layer moves in proportion to its size. */
tn_status unlike_targets_update(tn_trainer *trainer, double rate_factor);

#endif
