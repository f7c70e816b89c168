/* ArgMax, ArgMin and Hardmax. A NaN counts as the extreme, as in NumPy. */
#include "ops/math/scalar.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/walk.h"

typedef struct extreme_params {
    int axis;
    bool largest, last; /* `last` picks the last of equals. */
} extreme_params;

static void extreme_infer(builder *b, instruction *self) {
    int axis = ((const extreme_params *)self->params)->axis;
    tn_shape shape = self->inputs[0]->shape;
    REQUIRE(b, shape.dims[axis] > 0, "searches axis %d, which is empty", axis);
    shape.dims[axis] = 1;
    build_output(b, self, TN_INT64, &shape);
}

static bool beats(const extreme_params *p, tn_dtype dtype, scalar x, scalar best) {
    if (scalar_compare(COMPARE_NOT_EQUAL, dtype, x, x))
        return p->last || scalar_compare(COMPARE_EQUAL, dtype, best, best);
    return scalar_compare(p->last ? COMPARE_LESS_OR_EQUAL : COMPARE_LESS, dtype,
                          p->largest ? best : x, p->largest ? x : best);
}

static tn_status extreme_reference(const kernel_call *call) {
    const extreme_params *p = call->params;
    const tn_tensor *x = call->in;
    axis_view v = view_around(&x->shape, p->axis);
    for (int64_t line = 0; line < v.outer * v.inner; line++) {
        int64_t best = 0;
        for (int64_t i = 1; i < v.size; i++)
            if (beats(p, x->dtype, scalar_get(x, along_line(v, line, i)),
                      scalar_get(x, along_line(v, line, best))))
                best = i;
        ((int64_t *)call->out->data)[line] = best;
    }
    return TN_OK;
}

/* (x) -> int64 y, with size 1 along the axis. */
static const primitive prim_find_extreme = {.name = "find_extreme",
                                            .params_size = sizeof(extreme_params),
                                            .infer = extreme_infer,
                                            .reference = extreme_reference,
                                            .permute = permute_leading_axis};

/* The variant says whether it seeks the largest. */
static void lower_search(builder *b, lowering *op) {
    extreme_params params = {
        .axis = lower_axis(b, node_int(op->node, "axis", 0), op->in[0]->shape.rank),
        .largest = lower_variant(op),
        .last = node_int(op->node, "select_last_index", 0)};
    value *y = EMIT(b, &prim_find_extreme, &params, op->in[0]);
    op->out[0] = node_int(op->node, "keepdims", 1) ? y : build_squeeze(b, y, 1u << params.axis);
}

static void lower_hardmax(builder *b, lowering *op) {
    const tn_shape *shape = &op->in[0]->shape;
    int axis = lower_axis(b, node_int(op->node, "axis", -1), shape->rank);
    value *best = EMIT(b, &prim_find_extreme, (&(extreme_params){axis, true}), op->in[0]);
    value *positions = build_positions(b, shape->dims[axis], axis, shape->rank);
    op->out[0] = build_cast(b, build_compare(b, COMPARE_EQUAL, best, positions), op->in[0]->dtype);
}

const op_def op_hardmax = {"Hardmax", 1, 1, lower_hardmax};
const op_def op_arg_max = {"ArgMax", 1, 1, lower_search, .variant = true};
const op_def op_arg_min = {"ArgMin", 1, 1, lower_search, .variant = false};
