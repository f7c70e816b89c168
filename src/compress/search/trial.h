/* Scores a model of the search against the original, and decides if it is within the budget. */
#ifndef SEARCH_TRIAL_H
#define SEARCH_TRIAL_H

#include "compress/search/search.h"

typedef struct verdict {
    double bound, cost;
} verdict;

/* On more held-out samples, where only their margin stands in the way. */
tn_status trial_score(tn_trial *out, search *s, tn_model *model);
/* The same for the original, on as many samples as the budget needs. If there are too few, it sets
 * the result's `samples_needed`. */
tn_status trial_score_original(tn_trial *out, search *s);
/* Sizes the scored model, lists it, and keeps a copy if it is the best so far. */
tn_status trial_submit(verdict *out, search *s, tn_trial *t, const tn_model *model);
/* Both. */
tn_status trial_make(verdict *out, search *s, tn_model *model);

/* Tells the caller of the trials that are new. */
tn_status trials_announce(search *s);

#endif
