/* The moments of every layer's input. Layers that read one tensor in one way share theirs.
 * Covariances can be far larger than the model, so a pass measures as many as memory allows, and
 * asking for another takes a pass for it and those after it. */
#ifndef SOLVE_STATISTICS_H
#define SOLVE_STATISTICS_H

#include "solve/moments.h"
#include "solve/sampling.h"

typedef struct statistics statistics;

typedef enum statistics_extent {
    VARIANCES,  /* And means. */
    COVARIANCES /* Those too. */
} statistics_extent;

/* Measures the layers that `wants`, or all if that is NULL. It copies `from`. The model must
 * outlive it, and keep its graph while covariances are asked for. */
typedef bool layer_filter(const weight_layer *l, void *payload);
tn_status statistics_new(statistics **out, tn_model *model, const sampling *from,
                         statistics_extent extent, layer_filter *wants, void *payload);
void statistics_free(statistics *s);

/* Before others are measured: frees the covariances if they are large beside the model. The next
 * call for one then measures them again. */
void statistics_make_room(statistics *s);

/* Of the measured model. */
const graph_map *statistics_map(const statistics *s);
/* With `samples` settled. Its progress function may be replaced. */
sampling *statistics_sampling(statistics *s);

/* `l` may also be a clone's layer, and is found by its weights' name. The first gives NULL for a
 * layer that was not measured, and may lack the covariance. That of the second lasts until it is
 * called again; all ranks must make the same calls, best in the layers' order. */
const moments *statistics_find(const statistics *s, const weight_layer *l);
tn_status statistics_covariance(const moments **out, statistics *s, const weight_layer *l);

/* A layer that is wider than this has no covariance, and the second call fails for it. */
enum {
    MOST_COVARIANCE_BYTES = 1 << 28
};

static inline bool layer_is_solvable(const weight_layer *l) {
    return covariance_bytes(l) <= MOST_COVARIANCE_BYTES;
}

#endif
