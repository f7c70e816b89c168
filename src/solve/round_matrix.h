/* The sweep of GPTQ over one layer's columns. */
#ifndef SOLVE_ROUND_MATRIX_H
#define SOLVE_ROUND_MATRIX_H

#include "solve/layer_solver.h"
#include "solve/round.h"

/* Fills the arrays of each in the chain, which have their scales. One factorization serves all. */
tn_status round_matrix(rounded_weight *chain, layer_problem *p, const moments *input);

#endif
