/* The random operators. */
#ifndef OPS_MATH_RANDOM_H
#define OPS_MATH_RANDOM_H

#include "ops/operator.h"

/* Its output is then no constant, whatever its inputs are. */
bool node_is_random(const node *n);

#endif
