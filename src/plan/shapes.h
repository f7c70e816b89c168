/* What can be told of a graph from the shapes of its inputs, whose data is not read. */
#ifndef PLAN_SHAPES_H
#define PLAN_SHAPES_H

#include <thinnet/batch.h>

#include "graph/graph.h"

/* All of these guess the shapes that the data decides. A fault that shows after a guess may be the
 * guess's own, and so counts as TN_ERROR_UNSUPPORTED. */

typedef struct lowering_fault {
    const node *node; /* NULL if it is no one node's, as with the limit on work. */
    bool follows_guess;
} lowering_fault;

/* Only tells whether the graph can be lowered. */
tn_status plan_try_lowering(const graph *g, const tn_batch *inputs, lowering_fault *fault);

/* Fills the type and shape of each edge, by its index. One that nothing computes gets rank -1. */
tn_status plan_infer_shapes(const graph *g, const tn_batch *inputs, tn_tensor *edges);

/* Also gives the elements of what is known without data, such as computed shapes. They last until
 * `memory`, which must start empty, is released, whatever the outcome. */
tn_status plan_infer_constants(const graph *g, const tn_batch *inputs, tn_tensor *edges,
                               region *memory);

/* Also adds each node's multiply-adds to `macs`, at the index of its first output. */
tn_status plan_count_work(const graph *g, const tn_batch *inputs, tn_tensor *edges, uint64_t *macs);

#endif
