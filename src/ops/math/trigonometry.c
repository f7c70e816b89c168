/* Sin and Cos. */
#include <math.h>

#include "ops/math/broadcast.h"
#include "ops/operator.h"

static double apply(const void *params, double x) {
    return *(const bool *)params ? cos(x) : sin(x);
}

static tn_status sinusoid_reference(const kernel_call *call) {
    return map_reals(call, apply);
}

static void sinusoid_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    bool cosine = *(const bool *)forward->params;
    value *other = EMIT(b, forward->primitive, &(bool){!cosine}, forward->inputs[0]);
    value *dx = build_binary(b, BINARY_MUL_NONZERO, call->dy[0], other);
    call->dx[0] = cosine ? build_negation(b, dx) : dx;
}

/* (x) -> y. The parameter says whether it is the cosine. */
static const primitive prim_sinusoid = {.name = "sinusoid",
                                        .params_size = sizeof(bool),
                                        .infer = infer_float_map,
                                        .reference = sinusoid_reference,
                                        .gradient = sinusoid_gradient,
                                        .flags = PRIMITIVE_ELEMENTWISE,
                                        .overwrites = 1};

/* The variant says whether it is the cosine. */
static void lower_sinusoid(builder *b, lowering *op) {
    op->out[0] = EMIT(b, &prim_sinusoid, &(bool){lower_variant(op)}, op->in[0]);
}

const op_def op_sin = {"Sin", 1, 1, lower_sinusoid, .variant = false};
const op_def op_cos = {"Cos", 1, 1, lower_sinusoid, .variant = true};
