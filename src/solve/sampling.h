/* The samples that solvers measure on, who hears of their progress, and how ranks share the work.
 */
#ifndef SOLVE_SAMPLING_H
#define SOLVE_SAMPLING_H

#include "collect/collector.h"
#include "model/graph_map.h"

/* `done` is the share of the current call, and `work` the multiply-adds since the last report. Any
 * status but TN_OK ends the call. All ranks report equally often. */
typedef tn_status progress_function(double done, double work, void *payload);

typedef struct sampling {
    tn_loader *loader;
    size_t samples; /* From the start of its epoch. 0 takes usual_samples(). */
    uint64_t seed;
    progress_function *report; /* May be NULL. */
    void *payload;
} sampling;

/* Of the layers in the map, for one sample. */
double multiply_adds_of(const graph_map *map);

/* As many as a few seconds afford, or more where the layers would else see too few rows. */
size_t usual_samples(const graph_map *map, const tn_loader *loader);

/* In batches small enough to keep every layer's input. Each such pass has the same batches. */
sample_pass sampling_pass(const sampling *s, const graph_map *map);

/* Ranks take turns at batches and at layers. */
static inline bool is_own_turn(const tn_context *context, size_t index) {
    return index % (size_t)context->ranks.count == (size_t)context->ranks.rank;
}

/* After the turn `index`, whoever had it. It reports once all ranks have had one. */
tn_status sampling_report(const sampling *s, const tn_context *context, size_t index, double done,
                          double work);

#endif
