/* Finds the budget on a model's path, without training. */
#ifndef SEARCH_BISECTION_H
#define SEARCH_BISECTION_H

#include "compress/search/menu.h"

/* Checks the next candidate. Gives TN_END where none is worth it. */
tn_status bisection_step(search *s, menu *m);

/* Fills the course's `path`, with drops in proportion to those that were measured. */
void bisection_trace_path(search *s, menu *m);

#endif
