/* Sums, means, extremes and products along axes. */
#include "ops/reduce.h"

#include <limits.h>

#include "ops/math/scalar.h"
#include "ops/movement.h"
#include "ops/tensor/walk.h"

/* Outputs that are neighbours in the input are made together, so that it is read in order. */
enum {
    BLOCK = 64
};

static const binary_kind combiners[] = {[REDUCE_SUM] = BINARY_ADD,
                                        [REDUCE_MEAN] = BINARY_ADD,
                                        [REDUCE_MAX] = BINARY_MAX,
                                        [REDUCE_MIN] = BINARY_MIN,
                                        [REDUCE_PRODUCT] = BINARY_MUL};

/* What a reduction starts from: the number that leaves every term as it is. */
static scalar identity_of(reduce_kind kind, tn_dtype dtype) {
    bool highest = kind == REDUCE_MIN;
    if (kind != REDUCE_MIN && kind != REDUCE_MAX)
        return scalar_of(dtype, kind == REDUCE_PRODUCT);
    if (dtype_is_float(dtype))
        return (scalar){.real = highest ? INFINITY : -INFINITY};
    if (dtype == TN_BOOL)
        return (scalar){.integer = highest};
    bool is_signed =
        dtype == TN_INT8 || dtype == TN_INT16 || dtype == TN_INT32 || dtype == TN_INT64;
    size_t unused_bits = (sizeof(uint64_t) - tn_dtype_size(dtype)) * CHAR_BIT + is_signed;
    int64_t most = (int64_t)(UINT64_MAX >> unused_bits);
    return (scalar){.integer = highest ? most : is_signed ? -most - 1 : 0};
}

static tn_shape collapsed(tn_shape shape, unsigned axes) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1)
            shape.dims[axis] = 1;
    return shape;
}

static void reduce_infer(builder *b, instruction *self) {
    const value *x = self->inputs[0];
    tn_shape shape = collapsed(x->shape, ((const reduce_params *)self->params)->axes);
    build_output(b, self, x->dtype, &shape);
}

/* Makes `count` outputs from `first` on. `terms` walks over those of the first. */
static void reduce_block(const kernel_call *call, walk terms, int64_t first, int64_t count) {
    reduce_kind kind = ((const reduce_params *)call->params)->kind;
    binary_kind combiner = combiners[kind];
    tn_dtype dtype = call->in->dtype;
    scalar totals[BLOCK], term_count = scalar_of(dtype, (int64_t)tn_shape_count(&terms.outer));
    for (int64_t j = 0; j < count; j++)
        totals[j] = identity_of(kind, dtype);
    while (walk_next(&terms))
        for (int64_t i = 0; i < terms.length; i++)
            for (int64_t j = 0; j < count; j++)
                totals[j] = scalar_combine(combiner, dtype, totals[j],
                                           scalar_get(call->in, walk_at(&terms, 0, i) + j));
    for (int64_t j = 0; j < count; j++)
        scalar_set(call->out, first + j,
                   kind == REDUCE_MEAN ? scalar_combine(BINARY_DIV, dtype, totals[j], term_count)
                                       : totals[j]);
}

static tn_status reduce_reference(const kernel_call *call) {
    const tn_shape *x = &call->in->shape, *y = &call->out->shape;
    tn_shape reduced = collapsed(*x, ~((const reduce_params *)call->params)->axes);
    walk outputs = walk_over(y), terms = walk_over(&reduced);
    walk_add_broadcast(&outputs, x);
    walk_add_broadcast(&outputs, y);
    walk_add_broadcast(&terms, x);
    while (walk_next(&outputs)) {
        int64_t block = outputs.step[0] == 1 ? BLOCK : 1;
        for (int64_t i = 0; i < outputs.length; i += block) {
            terms.start[0] = walk_at(&outputs, 0, i);
            reduce_block(call, terms, walk_at(&outputs, 1, i), MIN(block, outputs.length - i));
        }
    }
    return TN_OK;
}

/* Elements that tie for the extreme share dy. */
static value *extreme_gradient(builder *b, value *dy, value *x, value *y, unsigned axes) {
    value *hits = build_cast(b, build_compare(b, COMPARE_EQUAL, x, y), x->dtype);
    value *share = build_binary(b, BINARY_DIV_NONZERO, dy, build_reduce(b, REDUCE_SUM, hits, axes));
    return build_binary(b, BINARY_MUL, hits, share);
}

/* The product of the other elements, found without dividing by zero. */
static value *product_gradient(builder *b, value *dy, value *x, unsigned axes) {
    value *is_zero = build_is(b, x, 0), *zeros = build_cast(b, is_zero, x->dtype);
    value *nonzero = build_fill_where(b, is_zero, 1, x);
    value *scaled = build_binary(b, BINARY_MUL, dy, build_reduce(b, REDUCE_PRODUCT, nonzero, axes));
    value *another_is_zero =
        build_compare(b, COMPARE_LESS, zeros, build_reduce(b, REDUCE_SUM, zeros, axes));
    return build_fill_where(b, another_is_zero, 0, build_binary(b, BINARY_DIV, scaled, nonzero));
}

static void reduce_gradient(builder *b, const gradient_call *call) {
    const reduce_params *p = call->forward->params;
    value *x = call->forward->inputs[0], *y = call->forward->outputs[0], *dy = call->dy[0];
    if (p->kind == REDUCE_MEAN && value_count(x))
        dy = build_with_number(b, BINARY_MUL, dy, (double)value_count(y) / (double)value_count(x));
    if (p->kind == REDUCE_SUM || p->kind == REDUCE_MEAN)
        call->dx[0] = build_expand(b, dy, &x->shape);
    else if (p->kind == REDUCE_PRODUCT)
        call->dx[0] = product_gradient(b, dy, x, p->axes);
    else
        call->dx[0] = extreme_gradient(b, dy, x, y, p->axes);
}

static void reduce_permute(void *params, const int *order, int rank) {
    reduce_params *p = params;
    unsigned axes = 0;
    for (int axis = 0; axis < rank; axis++)
        axes |= (p->axes >> order[axis] & 1) << axis;
    p->axes = axes;
}

const primitive prim_reduce = {.name = "reduce",
                               .params_size = sizeof(reduce_params),
                               .infer = reduce_infer,
                               .reference = reduce_reference,
                               .gradient = reduce_gradient,
                               .permute = reduce_permute};

value *build_reduce(builder *b, reduce_kind kind, value *x, unsigned axes) {
    tn_shape shape = collapsed(x->shape, axes);
    reduce_params params = {kind, axes & ((1u << shape.rank) - 1)};
    return shape_equal(&shape, &x->shape) ? x : EMIT(b, &prim_reduce, &params, x);
}

value *build_sum_to(builder *b, value *x, const tn_shape *shape) {
    int added = x->shape.rank - shape->rank;
    unsigned axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axis < added || shape->dims[axis - added] != x->shape.dims[axis])
            axes |= 1u << axis;
    return build_reshape(b, build_reduce(b, REDUCE_SUM, x, axes), shape);
}
