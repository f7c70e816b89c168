/* The inner loops of rounding. Integers count from the zero point, so a weight is one times its
 * scale. */
#ifndef SOLVE_ROUND_KERNELS_H
#define SOLVE_ROUND_KERNELS_H

#include <stdint.h>

#include "cpu/isa.h"

enum {
    ROUNDING_PANEL = 128 /* The most columns whose errors are passed on one by one. */
};

/* The sum of importance * error^2 after rounding to the nearest of `low` to `high`. */
typedef float rounding_error_function(const float *weights, const float *importance, int64_t count,
                                      float scale, float low, float high);
ISA_DECLARE(rounding_error_function, rounding_error);

/* Some neighbouring columns of a weight matrix. All but the last three are [columns, outputs]. */
typedef struct rounding_panel {
    int64_t columns, outputs;
    const float *weights;
    const float *feedback; /* From the columns behind the panel. */
    const float *scale, *low;
    float steps;    /* From the lowest integer to the highest. */
    bool nearest;   /* Measures the loss, but rounds the weights as they are. */
    float *errors;  /* Each weight with its feedback, less what it became. */
    uint8_t *codes; /* Counted from the lowest integer. */

    const float *factor; /* The panel's square of the factor, with rows `pitch` apart. */
    int64_t pitch;
    const float *pivots; /* For each column. */
    float *losses;       /* For each output. They are added to. */
} rounding_panel;

/* Rounds the outputs [first, end), from the last column to the first. */
typedef void round_panel_function(const rounding_panel *panel, int64_t first, int64_t end);
ISA_DECLARE(round_panel_function, round_panel);

#endif
