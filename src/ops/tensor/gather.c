/* Gather, GatherElements and GatherND. */
#include "ops/tensor/gather.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "graph/dtype.h"
#include "ops/operator.h"
#include "ops/tensor/walk.h"

void require_indices(builder *b, const value *indices) {
    REQUIRE(b, indices->dtype == TN_INT64 || indices->dtype == TN_INT32,
            "has %s indices; they must be int32 or int64", tn_dtype_name(indices->dtype));
}

tn_status index_at(int64_t *out, const tn_tensor *indices, int64_t i, int64_t size) {
    int64_t index = element_get_integer(indices->dtype, indices->data, (size_t)i);
    if (index < -size || index >= size)
        return FAIL(TN_ERROR_MISMATCH,
                    "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);
    *out = index < 0 ? index + size : index;
    return TN_OK;
}

static void gather_infer(builder *b, instruction *self) {
    const value *x = self->inputs[0], *indices = self->inputs[1];
    int axis = ((const gather_params *)self->params)->axis;
    require_indices(b, indices);
    int rank = x->shape.rank - 1 + indices->shape.rank;
    SUPPORT(b, rank <= TN_MAX_RANK, "gives a tensor of %d axes; the limit is %d", rank,
            TN_MAX_RANK);
    tn_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (i != axis)
            shape.dims[shape.rank++] = x->shape.dims[i];
        else
            for (int j = 0; j < indices->shape.rank; j++)
                shape.dims[shape.rank++] = indices->shape.dims[j];
    build_output(b, self, x->dtype, &shape);
}

static tn_status gather_reference(const kernel_call *call) {
    const gather_params *p = call->params;
    axis_view v = view_around(&p->table, p->axis);
    int64_t count = (int64_t)tn_shape_count(&call->in[1].shape), index;
    size_t size = tn_dtype_size(call->out->dtype);
    for (int64_t row = 0; row < v.outer; row++)
        for (int64_t i = 0; i < count; i++) {
            TRY(index_at(&index, &call->in[1], i, v.size));
            copy_elements(call->out->data, (row * count + i) * v.inner, call->in[0].data,
                          (row * v.size + index) * v.inner, v.inner, size);
        }
    return TN_OK;
}

static void gather_grad_infer(builder *b, instruction *self) {
    build_output(b, self, TN_FLOAT32, &((const gather_params *)self->params)->table);
}

static tn_status gather_grad_reference(const kernel_call *call) {
    const gather_params *p = call->params;
    axis_view v = view_around(&p->table, p->axis);
    int64_t count = (int64_t)tn_shape_count(&call->in[1].shape), index;
    const float *dy = call->in[0].data;
    memset(call->out->data, 0, tensor_bytes(call->out));
    for (int64_t row = 0; row < v.outer; row++)
        for (int64_t i = 0; i < count; i++) {
            TRY(index_at(&index, &call->in[1], i, v.size));
            float *dx = (float *)call->out->data + (row * v.size + index) * v.inner;
            for (int64_t j = 0; j < v.inner; j++)
                dx[j] += *dy++;
        }
    return TN_OK;
}

/* (dy, indices) -> dx */
static const primitive prim_gather_grad = {.name = "gather_grad",
                                           .params_size = sizeof(gather_params),
                                           .infer = gather_grad_infer,
                                           .reference = gather_grad_reference};

static void gather_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    call->dx[0] = EMIT(b, &prim_gather_grad, forward->params, call->dy[0], forward->inputs[1]);
}

static void gather_key(weight_key *key, const void *params) {
    KEY_ADD(key, ((const gather_params *)params)->axis);
}

const primitive prim_gather = {.name = "gather",
                               .params_size = sizeof(gather_params),
                               .infer = gather_infer,
                               .reference = gather_reference,
                               .add_to_key = gather_key,
                               .reference_work = work_of_picking,
                               .gradient = gather_gradient};

value *build_gather(builder *b, value *x, value *indices, int axis) {
    return EMIT(b, &prim_gather, (&(gather_params){axis, x->shape}), x, indices);
}

static void lower_gather(builder *b, lowering *op) {
    int axis = lower_axis(b, node_int(op->node, "axis", 0), op->in[0]->shape.rank);
    op->out[0] = build_gather(b, op->in[0], op->in[1], axis);
}

static void lower_gather_elements(builder *b, lowering *op) {
    located at = locate_elements(b, op->in[0], op->in[1], node_int(op->node, "axis", 0));
    op->out[0] = build_gather(b, at.table, at.positions, 0);
}

static void lower_gather_nd(builder *b, lowering *op) {
    located at = locate_tuples(b, op->in[0], op->in[1], node_int(op->node, "batch_dims", 0));
    op->out[0] = build_gather(b, at.table, at.positions, 0);
}

const op_def op_gather = {
    .name = "Gather",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_gather,
    .roles = {ROLE_EMBEDDING},
    .flags = OPERATOR_KEEPS_GRID | OPERATOR_SELECTS,
};
const op_def op_gather_elements = {"GatherElements", 2, 2, lower_gather_elements};
const op_def op_gather_nd = {"GatherND", 2, 2, lower_gather_nd};
