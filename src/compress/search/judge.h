/* Whether a model is within the budget. */
#ifndef SEARCH_JUDGE_H
#define SEARCH_JUDGE_H

#include "compress/search/search.h"

typedef struct verdict {
    tn_trial trial;
    double slack;    /* What is left of the budget; negative beyond it. */
    double noise;    /* The standard error of the drop. */
    double distance; /* From the teacher, as a loss. */
} verdict;

/* Scores the model. It is no trial until it is submitted. */
tn_status judge_model(verdict *out, search *s, tn_model *model);
/* The same for the original, on as many samples as the budget needs. If there are too few, it sets
 * the result's `samples_needed`. */
tn_status judge_original(verdict *out, search *s);
/* Compares as a part of the search's work. `distance` is the loss that the reference, as a teacher,
 * would give the model. Release `out` whatever the outcome. */
tn_status hold_against(comparison *out, double *distance, search *s, baseline *reference,
                       tn_model *model);
/* Sizes the judged model, tells the caller of it, and keeps a copy if it is the best so far. */
tn_status submit_trial(verdict *v, search *s, const tn_model *model);

#endif
