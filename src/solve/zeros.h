/* Prunes a layer and refits what stays, by the alternating direction method of multipliers (Boža,
 * 2024). The mask is chosen again in each iteration, and shrinks on a cubic schedule. */
#ifndef SOLVE_ZEROS_H
#define SOLVE_ZEROS_H

#include "constrain/pattern.h"
#include "solve/layer_solver.h"

/* Leaves `survivors` weights, or as near to that as the pattern allows, and none that was pruned
 * before. `sensitivities` has G for each output. */
tn_status solve_zeros(layer_problem *p, const mask_pattern *tiles, size_t survivors,
                      const float *sensitivities);

/* For sharing zeros among layers: counts the weights by their saliency G_i W_ij^2 H_jj, which is
 * the distortion of pruning one alone. */
enum {
    SALIENCY_BINS = 1 << 11 /* Eight for each power of 2. */
};

typedef struct saliency_histogram {
    size_t counts[SALIENCY_BINS]; /* Least first. */
    double sums[SALIENCY_BINS];
} saliency_histogram;

/* The diagonal of H, for each group. */
void input_powers(float *powers, const weight_layer *l, const moments *input);

/* `powers` may be NULL for ones. Weights that are pruned count too, as the least salient. */
void saliency_add_row(saliency_histogram *h, const float *weights, size_t count, float g,
                      const float *powers);
tn_status saliency_add_layer(saliency_histogram *h, const weight_layer *l, const moments *input,
                             const float *sensitivities);
/* The sum over the `count` least salient. */
double saliency_of_least(const saliency_histogram *h, size_t count);

#endif
