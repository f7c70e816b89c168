/* Random directions in a model's outputs, to send backward through it. The product of one with a
 * change of the output has a mean square that grows with what the output's metric would lose. It is
 * about the power of the change over that of the signal, so several outputs can be added. */
#ifndef COMPRESS_QUANTIZE_COTANGENT_H
#define COMPRESS_QUANTIZE_COTANGENT_H

#include "metrics/sample.h"

/* The variance that is assumed of logits. */
static const double LOGIT_VARIANCE = 10;

/* Adds to `gradient`, which is shaped like the output in `a->original`. `box_gradient` is for the
 * output's `boxes`, if it has such. */
tn_status cotangent_draw(float *gradient, float *box_gradient, const output *o, const answers *a,
                         uint64_t key);

#endif
