/* Carries a menu's choice out on a copy of its model, and makes a trial of it. */
#ifndef SEARCH_CANDIDATE_H
#define SEARCH_CANDIDATE_H

#include "compress/search/menu.h"

typedef struct candidate {
    tn_model *model; /* In floats, with its channels removed and its zeros made. */
    bool has_changed;
    double estimated_cost;
    name_map levels; /* For size: from a weight's name to its weight_level. */
    region memory;
} candidate;

/* Release it whatever the outcome. */
tn_status candidate_init(candidate *c, search *s, menu *m);
void candidate_release(candidate *c);

/* Gives a copy of its model the precision that suits the goal, and checks that. For size it then
 * trains for `steps` under its quantizers. `bound` is what the search should steer by. */
tn_status candidate_check(double *bound, search *s, const candidate *c, const menu *m,
                          int64_t steps, double rate);

#endif
