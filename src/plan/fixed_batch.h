/* Lowering a graph for another batch size than the one that its file fixes.
 *
 * The result must be that of running the file again and again. Each node is first lowered for the
 * whole batch, beside its twin as declared (ops/rebatch.h). Where that fails, or cannot be shown to
 * keep the runs apart, the node is lowered once for each run and the results are joined. */
#ifndef PLAN_FIXED_BATCH_H
#define PLAN_FIXED_BATCH_H

#include "ops/operator.h"
#include "plan/batch_trace.h"

typedef struct fixed_batch {
    int64_t given, declared; /* In samples. Both are 0 if the file leaves the batch open. */
    /* Whether the parts that are traced are whole runs, the last one filled up, and not samples.
     * Only then can a node that mixes its samples be lowered. */
    bool by_runs;
    batch_trace trace;
} fixed_batch;

/* Starts a lowering with the batch that is given. */
void fixed_batch_begin(builder *b, fixed_batch *batch, bool by_runs);

/* `x` as the graph is to see it. `declared` is the shape that one run has for it. */
value *fixed_batch_input(builder *b, fixed_batch *batch, const edge *e, value *x,
                         const tn_shape *declared);

/* Lowers `op`, whose twin has been. Fails with TN_END if that needs `by_runs`. */
void fixed_batch_lower(builder *b, fixed_batch *batch, const op_def *def, lowering *op,
                       lowering *declared);

/* The runs' results, one after the other, without those that fill up the last. With a declared
 * batch of 1, the first axis has a place for each sample, and is new unless the file has it. */
value *fixed_batch_stack(builder *b, const fixed_batch *batch, const edge *e, value *v,
                         const tn_shape *declared);

#endif
