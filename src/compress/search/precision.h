/* Choosing how many bits each weight tensor gets. Activations are left as they are. */
#ifndef SEARCH_PRECISION_H
#define SEARCH_PRECISION_H

#include "compress/search/search.h"

typedef struct rounding {
    const char *name;
    double survivors;
    int most_bits;
    double loss_rise; /* The rise in the loss at those bits. */
    int bits;
} rounding;

/* A copy of a model, with batch norm folded and its weights at their most bits. */
typedef struct precision {
    tn_model *model;
    rounding *tensors;
    size_t count;
} precision;

/* Release it whatever the outcome. */
tn_status precision_init(precision *p, search *s, const tn_model *model, int64_t probes);
void precision_release(precision *p);

/* Picks the fewest bits whose rise in the loss is within `allowance`, stopping once their mean is
 * down to `enough`. False if they stay as they were. */
bool precision_choose(precision *p, double allowance, double enough);
/* A copy of the model at the bits that were picked. */
tn_status precision_apply(tn_model **out, const precision *p);

#endif
