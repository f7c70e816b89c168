/* Trains a model of the search on the labels, and by distillation from the original. */
#ifndef SEARCH_DISTILLER_H
#define SEARCH_DISTILLER_H

#include <thinnet/trainer.h>

#include "compress/search/search.h"

typedef struct distiller {
    search *search;
    tn_model *student;
    tn_trainer *trainer;
    cost price;
    int64_t steps;
    double rate;
} distiller;

/* For a run of `steps`, whose learning rate falls to 0 from `rate` times the usual one. The
 * distiller must not move. Release it whatever the outcome. */
tn_status distiller_init(distiller *d, search *s, tn_model *student, int64_t steps, double rate);
void distiller_release(distiller *d);

/* Trains on until so many steps of the run are done. */
tn_status distiller_train_until(distiller *d, int64_t step);

/* Leaves in each parameter a random gradient, the mean of whose square is that element's entry on
 * the diagonal of the loss's Hessian, in its Gauss-Newton form. No weight moves. */
tn_status distiller_probe(distiller *d);

/* A whole run. */
tn_status distill(search *s, tn_model *student, int64_t steps, double rate);

#endif
