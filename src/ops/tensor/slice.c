/* Slice: a strided box of a tensor. Unslice puts one back among zeros. */
#include <string.h>

#include "graph/dtype.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/walk.h"

static bool box_fits(const slice_params *p, const tn_shape *box, const tn_shape *whole) {
    if (box->rank != whole->rank || !shape_is_valid(box))
        return false;
    for (int axis = 0; axis < box->rank; axis++) {
        int64_t count = box->dims[axis], size = whole->dims[axis], first = p->start[axis], span;
        if (count > 0 && (first < 0 || first >= size ||
                          __builtin_mul_overflow(count - 1, p->step[axis], &span) ||
                          span < -first || span >= size - first))
            return false;
    }
    return true;
}

static void infer_box(builder *b, instruction *self, const tn_shape *box, const tn_shape *whole) {
    const slice_params *p = self->params;
    REQUIRE(b, box_fits(p, box, whole), "places a part of shape %s outside a tensor of shape %s",
            shape_text(box).text, shape_text(whole).text);
    build_output(b, self, self->inputs[0]->dtype, &p->shape);
}

static void slice_infer(builder *b, instruction *self) {
    infer_box(b, self, &((const slice_params *)self->params)->shape, &self->inputs[0]->shape);
}

static void unslice_infer(builder *b, instruction *self) {
    infer_box(b, self, &self->inputs[0]->shape, &((const slice_params *)self->params)->shape);
}

walk slice_walk(const slice_params *p, const tn_shape *x, const tn_shape *y, bool unslices) {
    const tn_shape *box = unslices ? x : y;
    int64_t strides[TN_MAX_RANK], start = 0;
    shape_strides(unslices ? y : x, strides);
    for (int axis = 0; axis < box->rank; axis++) {
        start += p->start[axis] * strides[axis];
        if (box->dims[axis] > 1) /* A step that is never taken may be of any size. */
            strides[axis] *= p->step[axis];
    }
    walk w = walk_over(box);
    if (unslices)
        walk_add(&w, start, strides);
    walk_add_broadcast(&w, box);
    if (!unslices)
        walk_add(&w, start, strides);
    return w;
}

static tn_status slice_reference(const kernel_call *call) {
    const tn_tensor *x = call->in, *y = call->out;
    walk_copy(slice_walk(call->params, &x->shape, &y->shape, false), y, x);
    return TN_OK;
}

static tn_status unslice_reference(const kernel_call *call) {
    const tn_tensor *x = call->in, *y = call->out;
    memset(y->data, 0, tensor_bytes(y));
    walk_copy(slice_walk(call->params, &x->shape, &y->shape, true), y, x);
    return TN_OK;
}

/* Each is the other's gradient. */
static void box_gradient(builder *b, const gradient_call *call) {
    slice_params params = *(const slice_params *)call->forward->params;
    params.shape = call->forward->inputs[0]->shape;
    const primitive *other = call->forward->primitive == &prim_slice ? &prim_unslice : &prim_slice;
    call->dx[0] = EMIT(b, other, &params, call->dy[0]);
}

static void box_permute(void *params, const int *order, int rank) {
    slice_params *p = params;
    permute_sizes(p->shape.dims, order, rank);
    permute_sizes(p->start, order, rank);
    permute_sizes(p->step, order, rank);
}

static void slice_key(weight_key *key, const void *params) {
    const slice_params *p = params;
    for (int axis = 0; axis < p->shape.rank; axis++)
        KEY_ADD(key, p->start[axis], p->step[axis]);
}

const primitive prim_slice = {.name = "slice",
                              .params_size = sizeof(slice_params),
                              .infer = slice_infer,
                              .reference = slice_reference,
                              .add_to_key = slice_key,
                              .reference_work = work_of_picking,
                              .gradient = box_gradient,
                              .permute = box_permute};

const primitive prim_unslice = {.name = "unslice",
                                .params_size = sizeof(slice_params),
                                .infer = unslice_infer,
                                .reference = unslice_reference,
                                .gradient = box_gradient,
                                .permute = box_permute};

slice_params slice_of_all(const tn_shape *shape) {
    slice_params params = {.shape = *shape};
    for (int axis = 0; axis < shape->rank; axis++)
        params.step[axis] = 1;
    return params;
}

value *build_slice(builder *b, value *x, const slice_params *params) {
    bool whole = shape_equal(&x->shape, &params->shape);
    for (int axis = 0; axis < x->shape.rank; axis++)
        whole &= params->start[axis] == 0 && params->step[axis] == 1;
    return whole ? x : EMIT(b, &prim_slice, params, x);
}

value *build_narrow(builder *b, value *x, int axis, int64_t start, int64_t count) {
    slice_params params = slice_of_all(&x->shape);
    params.start[axis] = start;
    params.shape.dims[axis] = count;
    return build_slice(b, x, &params);
}

static int64_t clamp_position(int64_t position, int64_t size, int64_t low, int64_t high) {
    if (position < 0)
        position += size;
    return MAX(low, MIN(position, high));
}

static void slice_axis(slice_params *p, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = p->shape.dims[axis];
    if (size == 0)
        return;
    bool back = step < 0;
    step = MAX(-size, MIN(step, size));
    start = clamp_position(start, size, 0, size - back);
    end = clamp_position(end, size, back ? -1 : 0, size - back);
    int64_t count = divide_up(MAX(back ? start - end : end - start, 0), back ? -step : step);
    p->shape.dims[axis] = count;
    p->start[axis] = count > 0 ? start : 0;
    p->step[axis] = count > 1 ? step : 1;
}

static void lower_slice(builder *b, lowering *op) {
    value *x = op->in[0];
    int64_t starts[TN_MAX_RANK] = {0}, ends[TN_MAX_RANK] = {0}, steps[TN_MAX_RANK] = {0};
    int count = (int)lower_integers(b, op->in[1], "starts", starts, (size_t)x->shape.rank);
    axis_list axes = op->in[3] ? lower_axes(b, op->in[3], x->shape.rank) : first_axes(count);
    REQUIRE(b, axes.count == count, "has %d starts for %d axes", count, axes.count);
    lower_exactly(b, op->in[2], "ends", ends, count);
    if (op->in[4])
        lower_exactly(b, op->in[4], "steps", steps, count);
    slice_params params = slice_of_all(&x->shape);
    for (int i = 0; i < count; i++) {
        int64_t step = op->in[4] ? steps[i] : 1;
        REQUIRE(b, step != 0, "has a step of 0");
        slice_axis(&params, axes.axes[i], starts[i], ends[i], step);
    }
    op->out[0] = build_slice(b, x, &params);
}

const op_def op_slice = {
    .name = "Slice",
    .fewest_inputs = 3,
    .most_inputs = 5,
    .lower = lower_slice,
    .flags = OPERATOR_KEEPS_GRID | OPERATOR_SELECTS,
};
