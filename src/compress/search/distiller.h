/* Trains a model of the search on the labels, and by distillation from the original. */
#ifndef SEARCH_DISTILLER_H
#define SEARCH_DISTILLER_H

#include "compress/search/search.h"

/* The learning rate falls to 0 from `rate` times the usual one. */
tn_status distill(search *s, tn_model *student, int64_t steps, double rate);

#endif
