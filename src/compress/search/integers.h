/* Trials whose activations are integers too, made as `thinnet quantize` makes them. */
#ifndef SEARCH_INTEGERS_H
#define SEARCH_INTEGERS_H

#include "compress/search/trial.h"

/* Quantizes the original within the whole budget, so that the search is never worse than that
 * command. For speed, it also finds out whether integers are worth trying again. */
tn_status try_quantizing(search *s);

/* For a float model that has spent most of the budget. `v` stays if integers make it no faster. */
tn_status try_integers(verdict *v, search *s, const tn_model *model);

#endif
