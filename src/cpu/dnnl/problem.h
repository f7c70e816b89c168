/* An instruction in oneDNN's terms, and its division into independent parts. */
#ifndef CPU_DNNL_PROBLEM_H
#define CPU_DNNL_PROBLEM_H

#include "cpu/dnnl/version.h"
#include "ir/program.h"

/* For prim_matmul, or a pass of a dense convolution. Those of a dense or 1x1 layer are matrix
 * products. `swapped` tells whether the product takes the instruction's second input first. */
problem problem_of(const instruction *what, bool *swapped);

/* Where a part begins in each array, in floats. */
typedef struct problem_offsets {
    int64_t source, weights, result;
} problem_offsets;

/* A convolution is cut between samples, and a product along the longest axis of its result or
 * between its matrices. The first tells how many parts there can be. */
int64_t problem_most_parts(const problem *whole, int threads);
problem problem_part(const problem *whole, int part, int parts, problem_offsets *at);

#endif
