#include "ops/layers/dropout.h"

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/operator.h"

static tn_status dropout_reference(const kernel_call *call) {
    const dropout_params *p = call->params;
    const float *x = call->in[0].data;
    float *y = call->out[0].data, gain = 1 / (1 - p->ratio);
    uint32_t key = dropout_key(call);
    for (size_t i = 0, count = tn_shape_count(&call->in[0].shape); i < count; i++)
        y[i] = dropout_keeps(key, (uint32_t)i, p->ratio) ? x[i] * gain : 0;
    return TN_OK;
}

static void dropout_gradient(builder *b, const gradient_call *call) {
    call->dx[0] = EMIT(b, &prim_dropout, call->forward->params, call->dy[0]);
}

const primitive prim_dropout = {
    .name = "dropout",
    .params_size = sizeof(dropout_params),
    .infer = infer_float_map,
    .reference = dropout_reference,
    .gradient = dropout_gradient,
    .flags = PRIMITIVE_ELEMENTWISE | PRIMITIVE_RANDOM,
    .overwrites = 1,
};

/* The file's training_mode tells how it was exported, not what is being done with it now. */
static void lower_dropout(builder *b, lowering *op) {
    value *x = op->in[0];
    dropout_params p = {.ratio = b->dropout ? (float)lower_number(b, op->in[1], "ratio", 0.5) : 0,
                        .node_key =
                            name_hash(op->node->outputs[0] ? op->node->outputs[0]->name : "")};
    REQUIRE(b, p.ratio >= 0 && p.ratio < 1, "has the ratio %g, outside [0, 1)", p.ratio);
    if (p.ratio > 0) {
        lower_require_float(b, x);
        SUPPORT(b, !op->needed[1],
                "gives its mask to other nodes, which is not supported in training");
    }
    op->out[0] = p.ratio > 0 ? EMIT(b, &prim_dropout, &p, x) : x;
    if (op->needed[1])
        op->out[1] = build_expand(b, build_scalar(b, TN_BOOL, 1), &x->shape);
}

const op_def op_dropout = {
    .name = "Dropout",
    .fewest_inputs = 1,
    .most_inputs = 3,
    .lower = lower_dropout,
    .roles = {ROLE_DATA, ROLE_SETTING, ROLE_SETTING},
    .flags = OPERATOR_KEEPS_GRID | OPERATOR_COPIES,
    .limits = "drops while training and never in inference, whatever training_mode says",
};
