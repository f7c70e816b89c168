/* What the references of elementwise primitives have in common. */
#ifndef OPS_MATH_BROADCAST_H
#define OPS_MATH_BROADCAST_H

#include "ops/math/scalar.h"
#include "ops/tensor/walk.h"

/* Its operands are the call's inputs, and then its output. */
static inline walk walk_broadcast(const kernel_call *call) {
    walk w = walk_over(&call->out->shape);
    for (int i = 0; i < call->input_count; i++)
        walk_add_broadcast(&w, &call->in[i].shape);
    walk_add_broadcast(&w, &call->out->shape);
    return w;
}

/* The reference of (x) -> y for floats. */
static inline tn_status map_reals(const kernel_call *call,
                                  double (*apply)(const void *params, double x)) {
    int64_t count = (int64_t)tn_shape_count(&call->out->shape);
    for (int64_t i = 0; i < count; i++)
        scalar_set(call->out, i,
                   (scalar){.real = apply(call->params, scalar_get(call->in, i).real)});
    return TN_OK;
}

typedef scalar pair_function(const void *params, tn_dtype dtype, scalar a, scalar b);

static inline void map_pairs_of(tn_dtype dtype, const kernel_call *call, pair_function *apply) {
    const tn_tensor a = {dtype, .data = call->in[0].data}, b = {dtype, .data = call->in[1].data};
    const tn_tensor y = *call->out;
    walk w = walk_broadcast(call);
    while (walk_next(&w))
        for (int64_t i = 0; i < w.length; i++)
            scalar_set(&y, walk_at(&w, 2, i),
                       apply(call->params, dtype, scalar_get(&a, walk_at(&w, 0, i)),
                             scalar_get(&b, walk_at(&w, 1, i))));
}

/* The reference of (a, b) -> y. Packed weights are unpacked in uint8 and int64, so those two get
 * loops of their own, in a caller that has the attribute `flatten`. */
static inline tn_status map_pairs(const kernel_call *call, pair_function *apply) {
    switch (call->in->dtype) {
    case TN_UINT8: map_pairs_of(TN_UINT8, call, apply); break;
    case TN_INT64: map_pairs_of(TN_INT64, call, apply); break;
    default: map_pairs_of(call->in->dtype, call, apply);
    }
    return TN_OK;
}

/* Fails unless the two have one type, and gives it. */
tn_dtype common_dtype(builder *b, const value *left, const value *right);
/* The infer() of (a, b) -> y, all of one type. */
void infer_arithmetic(builder *b, instruction *self);

#endif
