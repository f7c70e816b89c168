/* Whether weights were trained, or are as an initializer drew them.
 *
 * Drawn weights are independent, so a matrix's rows are all but orthogonal, and training soon
 * correlates them. That is tested with the sum of the rows' squared products, each over its own
 * variance, which is chi-squared whatever the distribution, the rows' scales or the mask. */
#ifndef MODEL_DRAWN_H
#define MODEL_DRAWN_H

#include "model/model.h"

/* A small matrix shows too little, and so looks drawn even if it was trained. */
typedef struct drawn_layers {
    bool all;
    bool last;     /* That before the main output, as with a new head. */
    bool is_small; /* No matrix is large enough for `all` to be sure. */
} drawn_layers;

tn_status model_find_drawn(drawn_layers *out, const tn_model *model);

#endif
