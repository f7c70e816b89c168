/* Concat: tensors end to end along an axis. */
#include <limits.h>

#include "ops/movement.h"
#include "ops/operator.h"
#include "ops/rebatch.h"
#include "ops/tensor/walk.h"

static void concat_infer(builder *b, instruction *self) {
    int axis = ((const axis_params *)self->params)->axis;
    const value *first = self->inputs[0];
    int64_t total = 0;
    for (int i = 0; i < self->input_count; i++) {
        const value *part = self->inputs[i];
        REQUIRE(b, part->dtype == first->dtype, "joins %s and %s tensors",
                tn_dtype_name(first->dtype), tn_dtype_name(part->dtype));
        tn_shape expected = first->shape;
        expected.dims[axis] = part->shape.dims[axis];
        REQUIRE(b, shape_equal(&expected, &part->shape),
                "cannot join the shapes %s and %s along axis %d", shape_text(&first->shape).text,
                shape_text(&part->shape).text, axis);
        total = MIN(total + part->shape.dims[axis], MOST_ELEMENTS + 1);
    }
    tn_shape shape = first->shape;
    shape.dims[axis] = total;
    build_output(b, self, first->dtype, &shape);
}

static tn_status concat_reference(const kernel_call *call) {
    int axis = ((const axis_params *)call->params)->axis;
    axis_view y = view_around(&call->out->shape, axis);
    size_t size = tn_dtype_size(call->out->dtype);
    int64_t offset = 0;
    for (int i = 0; i < call->input_count; i++) {
        int64_t run = call->in[i].shape.dims[axis] * y.inner;
        for (int64_t row = 0; run > 0 && row < y.outer; row++)
            copy_elements(call->out->data, row * y.size * y.inner + offset, call->in[i].data,
                          row * run, run, size);
        offset += run;
    }
    return TN_OK;
}

static void concat_gradient(builder *b, const gradient_call *call) {
    int axis = ((const axis_params *)call->forward->params)->axis;
    int64_t start = 0;
    for (int i = 0; i < call->forward->input_count; i++) {
        int64_t count = call->forward->inputs[i]->shape.dims[axis];
        if (call->wanted[i])
            call->dx[i] = build_narrow(b, call->dy[0], axis, start, count);
        start += count;
    }
}

const primitive prim_concat = {.name = "concat",
                               .params_size = sizeof(axis_params),
                               .infer = concat_infer,
                               .reference = concat_reference,
                               .gradient = concat_gradient,
                               .permute = permute_leading_axis};

value *build_concat(builder *b, int axis, value *const *parts, int count) {
    if (count == 1)
        return parts[0];
    return build_instruction(b, &prim_concat, &(axis_params){axis}, parts, count)->outputs[0];
}

static void lower_concat(builder *b, lowering *op) {
    REQUIRE(b, node_attribute(op->node, "axis", ATTRIBUTE_INT), "has no attribute \"axis\"");
    int axis = lower_axis(b, node_int(op->node, "axis", 0), op->in[0]->shape.rank);
    op->out[0] = build_concat(b, axis, op->in, op->input_count);
}

const op_def op_concat = {
    .name = "Concat",
    .fewest_inputs = 1,
    .most_inputs = INT_MAX,
    .lower = lower_concat,
    .rebatch = rebatch_concat,
    .flags = OPERATOR_INTEGER_KERNEL,
};
