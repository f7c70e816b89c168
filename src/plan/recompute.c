/* Rematerialization, also called gradient checkpointing. A normalization's gradient keeps its input
 * until the backward pass, and the next layer's keeps its result. The second is one quick pass away
 * from the first, so it need not be kept too. */
#include "ops/layers/norm.h"
#include "plan/compilation.h"

enum {
    /* A smaller tensor is not worth another kernel. */
    LEAST_BYTES = 1 << 20
};

typedef struct backward_use {
    bool read;
    bool stays; /* As a tap, or under another shape. */
    value *again;
} backward_use;

static bool is_worth_recomputing(const backward_use *uses, const value *y) {
    const instruction *norm = y->producer;
    return norm && (norm->primitive == &prim_batch_norm || norm->primitive == &prim_affine) &&
           norm->stage == STAGE_FORWARD && norm->outputs[0] == y && !norm->inputs[NORM_RESIDUAL] &&
           value_bytes(y) >= LEAST_BYTES && !uses[y->id].stays &&
           uses[norm->inputs[NORM_X]->id].read;
}

static value *recompute(builder *b, const instruction *norm) {
    value *const *in = norm->inputs;
    value *const *statistics =
        norm->primitive == &prim_batch_norm ? norm->outputs + 1 : in + NORM_MEAN;
    b->origin = norm->origin;
    return EMIT(b, &prim_affine, norm->params, in[NORM_X], in[NORM_SCALE], in[NORM_SHIFT], NULL,
                statistics[0], statistics[1]);
}

void pass_recompute(builder *b, compilation *c) {
    backward_use *uses = build_alloc(b, b->program->value_count, sizeof *uses);
    for (size_t i = 0; i < c->spec->tap_count; i++)
        uses[viewed_value(c->taps[i].value)->id].stays = true;
    FOR_EACH_INSTRUCTION (self, b->program)
        for (int i = 0; self->stage == STAGE_BACKWARD && i < self->input_count; i++)
            if (self->inputs[i]) {
                value *memory = viewed_value(self->inputs[i]);
                uses[memory->id].read = true;
                uses[memory->id].stays |= memory != self->inputs[i];
            }
    FOR_EACH_INSTRUCTION (self, b->program)
        for (int i = 0; self->stage == STAGE_BACKWARD && i < self->input_count; i++) {
            const value *y = self->inputs[i];
            if (!y || !is_worth_recomputing(uses, y))
                continue;
            builder_insert_before(b, self);
            if (!uses[y->id].again)
                uses[y->id].again = recompute(b, y->producer);
            self->inputs[i] = uses[y->id].again;
        }
    b->origin = NULL;
}
