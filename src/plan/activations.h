/* Finds Swish, HardSwish, HardSigmoid and Gelu where an exporter spelled them out in arithmetic.
 * As one instruction each is a single pass over memory, and training keeps fewer tensors. */
#ifndef PLAN_ACTIVATIONS_H
#define PLAN_ACTIVATIONS_H

#include "ops/elementwise.h"

/* If the instruction is the last step of an activation, gives that and its input; else NULL. */
value *activation_input(const instruction *self, unary_params *found);

#endif
