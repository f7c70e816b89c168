/* Makes the variants of a model take the original's discrete decisions, such as which rows a TopK
 * keeps or how long a sound is. Their tensors then have the original's shapes and order, so they
 * can be held against each other element by element. This is teacher forcing.
 *
 * The decisions are the outputs of the role OUTPUT_DECISION. Plans on a back end that has a decider
 * start at those. One thread at a time may use it. */
#ifndef PLAN_DECIDER_H
#define PLAN_DECIDER_H

#include "plan/plan.h"

typedef struct decider decider;

/* The original's graph and back end must outlive it, and have no decider themselves. */
tn_status decider_new(decider **out, backend *device, const graph *original);
void decider_free(decider *d);

/* Gives how many decisions the graph has, and lists them unless `edges` is NULL. */
size_t graph_list_decisions(const graph *g, const edge **edges);

/* Puts a batch in the place of `inputs` that also has the decisions for them, under their names in
 * `g`. It lasts until the next call. */
tn_status decider_extend(const tn_batch **inputs, decider *d, const graph *g);

/* Adds the elements of the decisions for `inputs` to `all`, and those in which the two differ to
 * `changed`. Decisions of unlike shapes differ in all. */
tn_status deciders_compare(size_t *changed, size_t *all, decider *a, decider *b,
                           const tn_batch *inputs);

#endif
