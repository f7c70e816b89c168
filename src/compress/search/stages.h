/* Goes past what solving alone can do, where the work left buys enough steps to matter. Each stage
 * solves the last model that held the budget for a lower cost, and trains it on. */
#ifndef SEARCH_STAGES_H
#define SEARCH_STAGES_H

#include "compress/search/menu.h"

/* The share of the planned work that training can make use of; 0 if it would be too short. */
double stages_share(const search *s);

/* Shares the work out, and sets the first stride. Gives TN_END if it is too little. */
tn_status stages_plan(search *s, const tn_model *model);

/* One stage from the menu's model, which may make a new `base`. It closes the menu, whose memory
 * training needs. Gives TN_END where none is worth it. */
tn_status stage_take(search *s, menu *m);

#endif
