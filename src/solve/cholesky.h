/* Inverts covariance matrices, by a recursive Cholesky factorization that is nearly all products.
 * The matrices here are square, with contiguous rows, and no two of them overlap. */
#ifndef SOLVE_CHOLESKY_H
#define SOLVE_CHOLESKY_H

#include "solve/matrix.h"

/* H_jj += 0.01 (H_jj + 0.1 mean(diag H)), which makes every entry of the diagonal positive. The
 * second term stands for an input that never fired, and may just be rare. */
void damp(matrix h);

/* Writes M = L^-1 to `factor`, where L L' = H is symmetric with a positive diagonal. So M is lower
 * triangular and M' M = H^-1. Where rounding leaves H short of positive definite, its diagonal
 * counts for more until it is not, so this cannot fail. Returns `factor` as a LOWER matrix. */
matrix inverse_factor(const blas *kernels, matrix factor, matrix h);

/* Replaces H by its inverse. `room` is as large. */
void invert(const blas *kernels, matrix h, matrix room);

/* Replaces B by B H^-1, given the inverse factor of H. `room` is as large as B. */
void divide_by(const blas *kernels, matrix b, matrix factor, matrix room);

#endif
