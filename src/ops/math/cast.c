/* Cast and CastLike. Only float32 learns, so a cast that changes the type has no gradient. */
#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/tensor/operands.h"

static void cast_infer(builder *b, instruction *self) {
    build_output(b, self, *(const tn_dtype *)self->params, &self->inputs[0]->shape);
}

static tn_status cast_reference(const kernel_call *call) {
    elements_convert(call->out->dtype, call->out->data, call->in->dtype, call->in->data,
                     tn_shape_count(&call->out->shape));
    return TN_OK;
}

/* (x) -> y */
static const primitive prim_cast = {.name = "cast",
                                    .params_size = sizeof(tn_dtype),
                                    .infer = cast_infer,
                                    .reference = cast_reference,
                                    .flags = PRIMITIVE_ELEMENTWISE};

value *build_cast(builder *b, value *x, tn_dtype dtype) {
    return x->dtype == dtype ? x : EMIT(b, &prim_cast, &dtype, x);
}

value *build_real(builder *b, value *x) {
    return dtype_is_float(x->dtype) ? x : build_cast(b, x, TN_FLOAT64);
}

static void lower_cast(builder *b, lowering *op) {
    op->out[0] = build_cast(b, op->in[0], lower_dtype(b, op->node, "to", TN_UNDEFINED));
}

static void lower_cast_like(builder *b, lowering *op) {
    op->out[0] = build_cast(b, op->in[0], op->in[1]->dtype);
}

static const char limits[] = "a cast to float16 gives float32, unrounded";

static bool casts_to_floats(const node *n) {
    return node_int(n, "to", 0) == TN_FLOAT32 || node_int(n, "to", 0) == TN_FLOAT16;
}

const op_def op_cast = {
    .name = "Cast",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_cast,
    .flags = OPERATOR_REARRANGES | OPERATOR_KEEPS_ORDER | OPERATOR_KEEPS_GRID | OPERATOR_COPIES,
    .keeps_grid = casts_to_floats,
    .limits = limits,
};
const op_def op_cast_like = {
    .name = "CastLike",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_cast_like,
    .roles = {[1] = ROLE_SETTING},
    .flags = OPERATOR_REARRANGES | OPERATOR_KEEPS_ORDER | OPERATOR_COPIES,
    .limits = limits,
};
