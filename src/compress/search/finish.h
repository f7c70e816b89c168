/* From a model in training to trials: the forms in which it could be written. */
#ifndef SEARCH_FINISH_H
#define SEARCH_FINISH_H

#include "compress/search/trial.h"

/* Tries what precision alone can do for the original. */
tn_status finish_untrained(search *s);

/* Tries the model in the form that suits the goal, with up to `steps` of training in that form.
 * The score is the one by which the search should steer. */
tn_status finish_trained(trial_score *out, search *s, tn_model *model, int64_t steps, double rate);
/* For size: spends what is left of the budget on fewer bits, with `steps` of training in all. */
tn_status finish_tighter(search *s, tn_model *model, int64_t steps, double rate);

#endif
