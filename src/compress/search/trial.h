/* Scores a model of the search against the original, and decides if it is within the budget. */
#ifndef SEARCH_TRIAL_H
#define SEARCH_TRIAL_H

#include "compress/search/search.h"

typedef struct trial_score {
    tn_trial trial;
    double slack;    /* What is left of the budget; negative beyond it. */
    double noise;    /* The standard error of the drop. */
    double distance; /* From the teacher, as a loss. */
} trial_score;

/* Scores the model. It is no trial until it is submitted. */
tn_status trial_evaluate(trial_score *out, search *s, tn_model *model);
/* The same for the original, on as many samples as the budget needs. If there are too few, it sets
 * the result's `samples_needed`. */
tn_status trial_evaluate_original(trial_score *out, search *s);
/* Compares as a part of the search's work. `distance` is the loss that the reference, as a teacher,
 * would give the model. Release `out` whatever the outcome. */
tn_status search_compare(comparison *out, double *distance, search *s, baseline *reference,
                         tn_model *model);
/* Sizes the scored model, tells the caller of it, and keeps a copy if it is the best so far. */
tn_status trial_submit(trial_score *v, search *s, const tn_model *model);

#endif
