/* A model that jobs have to cut. */
#ifndef TESTS_CUT_MODEL_H
#define TESTS_CUT_MODEL_H

#include <thinnet/model.h>

/* It takes [N, 3, 4, 4]. Its first layer decides how many rows the second gets, and the third comes
 * after a node that cannot run. */
tn_status new_model_to_cut(tn_model **out, tn_context *context);

#endif
