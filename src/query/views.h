/* Follows a tensor through the Transposes, Reshapes and copies on its way to a node. Exporters
 * store a weight in one layout and hand it to its layer in another. */
#ifndef QUERY_VIEWS_H
#define QUERY_VIEWS_H

#include "ops/operator.h"
#include "query/facts.h"

/* An edge as a rearrangement of an initializer. */
typedef struct weight_view {
    const edge *stored; /* NULL if the edge is none such, or the way cannot be told. */
    tn_shape shape;     /* Of the edge. Its rank is -1 if that is not known. */
    /* The step along each axis among the stored elements. There are none after a Reshape that
     * splits or merges the axes of a transposed tensor. */
    int64_t strides[TN_MAX_RANK];
    bool has_strides;
} weight_view;

weight_view view_of(const edge *e);

/* The parameter whose elements the edge has, or NULL. */
static inline struct parameter *operand_parameter(const edge *e) {
    const edge *stored = view_of(e).stored;
    return stored ? stored->parameter : NULL;
}

/* The axis of a Transpose's input that becomes `axis` of its output; -1 if the node does not fit a
 * tensor of that rank. */
int transposed_from(const node *transpose, int rank, int axis);

/* Where `axis` of the node's input 0 lies in its output; -1 if that cannot be told, or it is no
 * longer an axis of its own. A shape that is not known has rank -1. */
int axis_through(const node *n, int axis, const tn_shape *from, const tn_shape *to);

#endif
