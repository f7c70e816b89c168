/* Removing whole columns of weights, as when the channel or attention head that they read goes.
 * This is the Optimal Brain Surgeon on groups of columns (as in ZipLM). With the other columns
 * refitted, a unit c of them costs trace(W_c ((H^-1)_cc)^-1 W_c') in each layer that reads it. */
#ifndef SOLVE_COLUMNS_H
#define SOLVE_COLUMNS_H

#include "solve/layer_solver.h"

enum {
    NO_UNIT = -1
};

/* Units that may go, and the layers that read them. */
typedef struct unit_problem {
    const blas *kernels;
    size_t count;
    double *own_costs; /* For each unit: what it costs, whichever others go. */
    struct column_block *blocks;
    size_t block_count;
    double work; /* The multiply-adds so far. */
    region memory;
} unit_problem;

/* Release it whatever the outcome. */
tn_status unit_problem_init(unit_problem *p, const blas *kernels, size_t count);
void unit_problem_release(unit_problem *p);

/* `units` has one for each of the layer's columns, or NO_UNIT, and each unit equally often. Rows
 * count by their `sensitivity`. The second call is for a layer that will not be refitted, and needs
 * no covariance. */
tn_status unit_problem_add(unit_problem *p, const weight_layer *l, const moments *input,
                           const float *sensitivity, const int32_t *units);
tn_status unit_problem_add_rigid(unit_problem *p, const weight_layer *l, const moments *input,
                                 const float *sensitivity, const int32_t *units);

/* Removes the cheapest unit `steps` times, fewer than there are, which uses the problem up. `order`
 * gets all units, with those first, and `costs` what each step adds to the distortion. */
tn_status unit_problem_order(unit_problem *p, size_t steps, uint32_t *order, double *costs);

/* Zeroes the columns that do not stay, and refits the others by least squares, under their mask. */
tn_status refit_columns(layer_problem *p, const bool *stays);

#endif
