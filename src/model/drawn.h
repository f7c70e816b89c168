/* Whether weights were trained, or are as an initializer drew them.
 *
 * Drawn weights are independent, so a matrix's rows are all but orthogonal, and training soon
 * correlates them. That is tested with the sum of the rows' squared products, each over its own
 * variance, which is chi-squared whatever the distribution, the rows' scales or the mask. */
#ifndef MODEL_DRAWN_H
#define MODEL_DRAWN_H

#include "model/model.h"

typedef struct drawn_layers {
    bool all;
    bool last; /* That before the main output, as with a new head. */
    /* Small matrices look drawn even if they were trained, and these are not as the usual
     * initializers leave them. Only labels can tell. */
    bool is_in_doubt;
    bool has_moved; /* That doubt comes from the values, and not just from a lack of biases. */
} drawn_layers;

tn_status model_find_drawn(drawn_layers *out, const tn_model *model);

#endif
