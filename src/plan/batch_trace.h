/* Follows the parts of a batch through a program, to prove that no instruction mixes them. */
#ifndef PLAN_BATCH_TRACE_H
#define PLAN_BATCH_TRACE_H

#include "ir/builder.h"

/* How a value holds the parts: along `axis`, they take turns with `length` indices each. */
typedef struct batch_layout {
    enum {
        BATCH_ABSENT, /* The value is the same for all. */
        BATCH_APART,
        BATCH_MIXED /* Or beyond proof. */
    } state;
    int axis;
    int64_t length;
    value **pieces; /* What it was joined from, if that was one value for each part. */
} batch_layout;

typedef struct batch_trace {
    int64_t parts;
    batch_layout *layouts; /* By value id. */
    size_t capacity;
} batch_trace;

batch_layout batch_layout_of(const batch_trace *trace, const value *v);
void batch_layout_set(builder *b, batch_trace *trace, const value *v, batch_layout layout);

/* Gives a layout to the outputs of each instruction after `last`, or of all if that is NULL. */
void batch_trace_since(builder *b, batch_trace *trace, const instruction *last);

/* For a value that holds the parts apart: its shape as [turns, parts, elements in a turn]. */
tn_shape batch_turns(const batch_trace *trace, const value *v);

#endif
