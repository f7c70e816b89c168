/* The state that lowering nodes (lower.c) and lowering subgraphs (lower_flow.c) share. */
#ifndef PLAN_LOWERER_H
#define PLAN_LOWERER_H

#include "graph/subgraph.h"
#include "plan/compilation.h"
#include "plan/fixed_batch.h"

typedef struct value_list {
    value **items;
    size_t count, capacity;
} value_list;

/* What lower_flow.c keeps from one visit of a subgraph to the next. */
typedef struct flow_state {
    scope_map scopes;
    bool *is_tapped;    /* By scope index: whether a tap lies in it, or deeper. */
    value_list *tapped; /* By tap: its value in each visit. */
    size_t nodes;       /* That loops have been unrolled to. */
    /* Each visit's values as declared, in the order in which the visits began. */
    struct visit *first_declared, **next_declared;
} flow_state;

typedef struct lowerer {
    builder *b;
    compilation *c;
    const bool *starts; /* By edge index: whether it is one of the spec's. */
    const bool *needed; /* By edge index: whether it is to be computed. */
    bool as_declared;   /* With the file's batch size in place of the given one. */
    value **declared;   /* By edge index: the result of lowering so, if the two differ. */
    fixed_batch *batch;
    struct lowered_quantizer *quantizers; /* By edge index. */
    const struct runtime_graph *runtime;  /* NULL unless the plan computes as that does. */
    flow_state *flow;
    bool is_lenient; /* In a branch that is only surveyed: what fails there is left without a value.
                      */
} lowerer;

/* Of lower.c. */

/* Gives the edge its value, through its quantizer. */
void lower_define(const lowerer *l, const edge *e, value *v);
/* NULL for no edge. */
value *lower_value_of(const lowerer *l, const edge *e);
value *lower_tap(const lowerer *l, const tap *t, bool is_result);
/* Does nothing unless it is needed. */
void lower_node(const lowerer *l, const node *n);

/* Of lower_flow.c. */

flow_state *flow_survey(builder *b, const plan_spec *spec);
/* Before each lowering of the whole graph. */
void flow_begin(const lowerer *l);
/* Marks the inputs that an entry or an owner needs. Of an owner that runs, the handles are. */
void flow_mark_needed(const flow_state *flow, const node *n, const bool *starts, bool *needed);
void lower_flow(const lowerer *l, const node *n);
/* The value of a tap inside a subgraph: its visits, one after the other. NULL for any other. */
value *flow_tap(const lowerer *l, size_t index);

#endif
