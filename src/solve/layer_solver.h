/* Layer-wise compression (as in Optimal Brain Compression): each layer's weight W is replaced by
 * the V that a solver finds under its constraint, with the least trace((V - W) H (V - W)'). That is
 * the mean squared error of the layer's output. Where the layer has a bias, H is the covariance of
 * its input, and the bias takes up the mean of the error; else H is the uncentred second moment. */
#ifndef SOLVE_LAYER_SOLVER_H
#define SOLVE_LAYER_SOLVER_H

#include "solve/statistics.h"
#include "solve/weight_matrix.h"

typedef struct layer_problem {
    const weight_layer *layer;
    weight_matrix w; /* W, for the solver to make V of. It may shrink `kept`. */
    float *hessians; /* H for each group, damped. The solver may overwrite them. */
    const blas *kernels;
    double work; /* For the solver to add its multiply-adds to. */
} layer_problem;

static inline matrix hessian_of(const layer_problem *p, size_t group) {
    size_t columns = p->w.weights.columns;
    return matrix_of(p->hessians + group * columns * columns, columns, columns);
}

/* Whether its weights may take any values. */
static inline bool layer_can_refit(const weight_layer *l) {
    return layer_is_solvable(l) && !l->weights->info.frozen && !l->weights->info.clusters;
}

/* A copy without the bias or running mean, if that is frozen or clustered. */
weight_layer layer_with_free_offset(const weight_layer *l);

/* Under MPI only one rank solves a layer, so `solve` must change nothing but the problem. */
typedef struct layer_solver {
    layer_filter *wants; /* May be NULL. Layers that are not solvable are passed over anyway. */
    tn_status (*solve)(layer_problem *p, void *payload);
    void *payload;
} layer_solver;

/* Solves the layers of the map's model, which is the one that was measured or a clone of it. */
tn_status solve_layers(const graph_map *map, statistics *measured, const layer_solver *solver);

/* The same in sequence: each layer is measured on what the solved layers before it give, and is
 * first refitted by least squares to give what `original` does, after the residual sum if one
 * follows. So it makes up for their errors. That costs about four passes in all. `original` has the
 * same names, but may have more channels; `solve` may be NULL, for the refit alone.
 *
 * Least squares shrinks what it cannot explain. With `keeps_variance`, each output is then scaled
 * back to the variance that it should have, which stands in for new batch-norm statistics. */
tn_status solve_layers_in_sequence(const graph_map *map, const tn_model *original,
                                   const sampling *from, const layer_solver *solver,
                                   bool keeps_variance);

/* The two ends of solving one layer. Release the problem whatever the outcome. */
tn_status layer_problem_init(layer_problem *p, const weight_layer *l, const moments *input,
                             const blas *kernels);
void layer_problem_release(layer_problem *p);
/* Rounds solved weights to their quantizer's grid, if they have one that stays as it is, with error
 * feedback. A bias must make up for what the layer will compute, which the grid may also clip. */
tn_status layer_problem_keep_grid(layer_problem *p, const moments *input);
/* Adds `sign` times the mean of each output's product to `shifts`. */
void layer_problem_add_means(const layer_problem *p, const moments *input, double sign,
                             double *shifts);
/* Writes the weights, and shifts the bias if there is one. Fails unless all is finite. */
tn_status layer_problem_write(const layer_problem *p, tn_model *model, const double *shifts);

#endif
