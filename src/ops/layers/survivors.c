#include "ops/layers/survivors.h"

#include <string.h>

#include "graph/dtype.h"

static void infer_spread(builder *b, instruction *self) {
    build_output(b, self, TN_FLOAT32, &((const survivors_params *)self->params)->shape);
}

void infer_survivors(builder *b, instruction *self) {
    const survivors_params *p = self->params;
    build_output(b, self, TN_FLOAT32, &SHAPE((int64_t)p->pattern.count));
}

static tn_status spread_reference(const kernel_call *call) {
    const survivors_params *p = call->params;
    const float *survivors = call->in[0].data;
    float *dense = memset(call->out[0].data, 0, tensor_bytes(&call->out[0]));
    for (size_t i = 0; i < p->pattern.count; i++)
        dense[p->pattern.positions[i]] = survivors[i];
    return TN_OK;
}

static tn_status collect_reference(const kernel_call *call) {
    const survivors_params *p = call->params;
    const float *dense = call->in[0].data;
    float *survivors = call->out[0].data;
    for (size_t i = 0; i < p->pattern.count; i++)
        survivors[i] = dense[p->pattern.positions[i]];
    return TN_OK;
}

static void spread_gradient(builder *b, const gradient_call *call) {
    call->dx[0] = EMIT(b, &prim_collect_survivors, call->forward->params, call->dy[0]);
}

static void spread_key(weight_key *key, const void *params) {
    KEY_ADD(key, ((const survivors_params *)params)->pattern.identity);
}

const primitive prim_spread_survivors = {
    .name = "spread_survivors",
    .params_size = sizeof(survivors_params),
    .infer = infer_spread,
    .reference = spread_reference,
    .gradient = spread_gradient,
    .add_to_key = spread_key,
};

const primitive prim_collect_survivors = {
    .name = "collect_survivors",
    .params_size = sizeof(survivors_params),
    .infer = infer_survivors,
    .reference = collect_reference,
};
