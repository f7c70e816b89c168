/* Where a search stands between two trials. With two models, that is all that a checkpoint holds.
 *
 * A cost is bytes or seconds, as the goal has it. A bound is a trial's drop plus its margin. */
#ifndef SEARCH_COURSE_H
#define SEARCH_COURSE_H

#include <thinnet/compress.h>

typedef enum phase {
    PHASE_INTEGERS,  /* For speed: what `quantize` does. */
    PHASE_SOLVING,   /* Finds the budget on the original's path. */
    PHASE_TRAINING,  /* Goes further in stages. */
    PHASE_SQUEEZING, /* Spends what is left of the budget, on the trained model's path. */
    PHASE_SAFEGUARD, /* For size: what `quantize` does, if that may be smaller. */
    PHASE_DONE
} phase;

/* A point on a path that was checked. Its cost is the estimated one, and 0 if there is none. */
typedef struct checked_point {
    double distortion, cost, bound;
} checked_point;

enum {
    PATH_POINTS = 33
};

typedef struct course {
    phase phase;
    int tries;              /* In this phase. */
    double spent, began_at; /* Work: in all, and before this phase. */
    uint64_t epoch;         /* The next that training will draw from. */
    int64_t steps;
    size_t checked_samples;
    double inflation;

    double best_cost, best_bound;
    double cost_offset;   /* By how much the last candidate cost more than its estimate. */
    bool uses_integers;   /* They make it faster. */
    double integer_bound; /* What they added to the original's bound. */

    checked_point held, missed; /* The ends of the bisection. */
    double stride;              /* The logarithm of the factor by which a stage cuts the cost. */
    double stage_work;

    tn_path_point path[PATH_POINTS];
    size_t path_count;
} course;

#endif
