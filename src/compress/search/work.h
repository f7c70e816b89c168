/* What a model costs the search itself. Work is counted from shapes and never timed, so that a
 * search repeats exactly. Its unit is about a second of one core with AVX2. */
#ifndef SEARCH_WORK_H
#define SEARCH_WORK_H

#include "model/model.h"

static const double WORK_OF_MULTIPLY_ADD = 3e-11;

typedef struct workload {
    double weights, survivors; /* Elements of the prunable tensors, and those that masks keep. */
    double bits;               /* The mean over the survivors. */
    bool is_integer;           /* Some activation is quantized. */
    double forward, backward;  /* For a sample. The second has the first in it. */
    double update, compile;    /* For each step, and for each new plan. */
    double factoring;          /* For the covariances of all layers, and a solution of each. */
} workload;

/* Only the types and shapes of `inputs` are read. */
tn_status workload_of(workload *out, const tn_model *model, const tn_batch *inputs);

#endif
