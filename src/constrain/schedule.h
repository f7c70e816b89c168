/* Says how sparse a model must be at each step: at once, or by gradual pruning along a polynomial
 * (Zhu and Gupta, 2017). */
#ifndef CONSTRAIN_SCHEDULE_H
#define CONSTRAIN_SCHEDULE_H

#include <thinnet/prune.h>

/* Pruning options with nothing left open. */
typedef struct sparsity_schedule {
    double initial, final, power;
    int64_t begin, end, frequency;
} sparsity_schedule;

/* The caller's options over the defaults. `given` may be NULL. */
tn_status prune_options_read(tn_prune_options *full, const tn_prune_options *given);

/* The part of a tensor's own target that is due when the schedule is at `due` of `highest`. */
static inline double schedule_share(double target, double due, double highest) {
    return target >= highest ? due : due >= highest ? target : due / highest * target;
}

tn_status schedule_check(const tn_prune_options *options);

bool schedule_needs_length(const tn_prune_options *options);

/* For a model that is `reached` sparse at step `now`. `run_end` is -1 if it is unknown, which
 * the options must allow. Fails if the run ends before the schedule. */
tn_status schedule_fit(sparsity_schedule *out, const tn_prune_options *options, int64_t now,
                       int64_t run_end, double reached);

/* The last pruning step up to `step`, or -1 if there has been none. */
int64_t schedule_last_step(const sparsity_schedule *schedule, int64_t step);
double schedule_polynomial(const sparsity_schedule *schedule, int64_t step);

#endif
