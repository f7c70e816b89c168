/* Rows of a pruned table, such as an embedding, straight from its survivors. A batch reads few of
 * them, and spreading the whole table would cost far more. */
#include <string.h>

#include "base/error.h"
#include "ops/layers/survivors.h"
#include "ops/tensor/gather.h"

static int64_t row_length(const survivors_params *p) {
    return shape_product(&p->shape, 1, p->shape.rank);
}

static tn_status move_rows(const kernel_call *call, bool backward) {
    const survivors_params *p = call->params;
    const uint32_t *positions = p->pattern.positions;
    const float *from = call->in[0].data;
    float *to = memset(call->out->data, 0, tn_shape_count(&call->out->shape) * sizeof *to);
    int64_t length = row_length(p), count = (int64_t)tn_shape_count(&call->in[1].shape), row;
    for (int64_t i = 0; i < count; i++) {
        TRY(index_at(&row, &call->in[1], i, p->shape.dims[0]));
        int64_t start = row * length;
        for (size_t k =
                 (size_t)survivors_until(positions, 0, (int64_t)p->pattern.count, (size_t)start);
             k < p->pattern.count && positions[k] < start + length; k++) {
            int64_t at = i * length + (positions[k] - start);
            if (backward)
                to[k] += from[at];
            else
                to[at] = from[k];
        }
    }
    return TN_OK;
}

static tn_status rows_reference(const kernel_call *call) {
    return move_rows(call, false);
}

static tn_status rows_grad_reference(const kernel_call *call) {
    return move_rows(call, true);
}

static void infer_rows(builder *b, instruction *self) {
    const tn_shape *table = &((const survivors_params *)self->params)->shape;
    tn_shape shape = self->inputs[1]->shape;
    for (int axis = 1; axis < table->rank; axis++)
        shape.dims[shape.rank++] = table->dims[axis];
    build_output(b, self, TN_FLOAT32, &shape);
}

/* (dy, indices) -> the gradient of the survivors */
static const primitive prim_survivor_rows_grad = {
    .name = "survivor_rows_grad",
    .params_size = sizeof(survivors_params),
    .infer = infer_survivors,
    .reference = rows_grad_reference,
};

static void rows_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    call->dx[0] =
        EMIT(b, &prim_survivor_rows_grad, forward->params, call->dy[0], forward->inputs[1]);
}

const primitive prim_survivor_rows = {
    .name = "survivor_rows",
    .params_size = sizeof(survivors_params),
    .infer = infer_rows,
    .reference = rows_reference,
    .gradient = rows_gradient,
};
