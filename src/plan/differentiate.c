/* Reverse-mode automatic differentiation: from the last instruction to the first, each primitive
 * appends the gradients of its inputs. */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "plan/compilation.h"

static void accumulate(builder *b, value **gradients, const value *of, value *part) {
    value **sum = &gradients[of->id];
    *sum = *sum ? build_binary(b, BINARY_ADD, *sum, part) : part;
}

static void differentiate(builder *b, value **gradients, const instruction *self) {
    value *dy[MOST_OUTPUTS] = {0};
    bool reached = false;
    for (int i = 0; i < self->output_count; i++) {
        dy[i] = gradients[self->outputs[i]->id];
        reached |= dy[i] != NULL;
    }
    if (!reached || !self->primitive->gradient)
        return;
    size_t slots = (size_t)MAX(self->input_count, PADDED_OPERANDS);
    bool *wanted = build_alloc(b, slots, sizeof *wanted);
    value **dx = build_alloc(b, slots, sizeof *dx);
    for (int i = 0; i < self->input_count; i++)
        wanted[i] = self->inputs[i] && self->inputs[i]->learns;
    b->origin = self->origin;
    self->primitive->gradient(b, &(gradient_call){self, dy, wanted, dx});
    for (int i = 0; i < self->input_count; i++)
        if (wanted[i] && dx[i])
            accumulate(b, gradients, self->inputs[i], dx[i]);
}

/* For each value with no gradient: the node nearest the loss where its gradient was lost. */
static const node **find_blockers(builder *b, value *const *gradients, size_t size,
                                  const instruction *last) {
    const node **blockers = build_alloc(b, size, sizeof *blockers);
    for (const instruction *self = last; self; self = self->previous) {
        const node *blocker = NULL;
        for (int i = 0; i < self->output_count && !blocker; i++)
            blocker =
                gradients[self->outputs[i]->id] ? self->origin : blockers[self->outputs[i]->id];
        for (int i = 0; i < self->input_count && blocker; i++) {
            const value *input = self->inputs[i];
            /* Where learning stops on the way up, as at an ArgMax, is the better answer. */
            if (input && !gradients[input->id])
                blockers[input->id] =
                    input->learns && !self->outputs[0]->learns ? self->origin : blocker;
        }
    }
    return blockers;
}

/* Never folded, even from a constant, since the point is the writing. */
static value *build_copy(builder *b, value *source) {
    value *flat = build_flatten(b, source);
    const void *constant = flat->data;
    flat->data = NULL;
    value *copy = EMIT(b, &prim_concat, &(axis_params){0}, flat);
    flat->data = constant;
    return copy;
}

/* The instruction that computes a gradient writes it straight into the store. One that is a
 * constant, a tap's own, or another parameter's too has to be copied there. */
static void give_gradients_their_own_memory(builder *b, compilation *c) {
    size_t size = b->program->value_count;
    bool *taken = build_alloc(b, size, sizeof *taken);
    for (size_t i = 0; i < c->parameter_count; i++) {
        value **gradient = &c->parameters[i].gradient;
        if (!*gradient)
            continue;
        const value *memory = viewed_value(*gradient);
        if (!memory->producer || memory->producer->stage != STAGE_BACKWARD || taken[memory->id])
            *gradient = build_copy(b, *gradient);
        taken[memory->id] = true;
    }
}

void pass_differentiate(builder *b, compilation *c) {
    size_t size = b->program->value_count;
    value **gradients = build_alloc(b, size, sizeof *gradients);
    builder_insert_in_stage(b, STAGE_BACKWARD);
    const instruction *last = b->before ? b->before->previous : b->program->last;
    for (size_t i = 0; i < c->spec->tap_count; i++) {
        bound_tap *t = &c->taps[i];
        if (!c->spec->taps[i].differentiated)
            continue;
        SUPPORT(b, t->value->dtype == TN_FLOAT32, "a loss cannot be taken on \"%s\", which is %s",
                c->spec->taps[i].edge->name, tn_dtype_name(t->value->dtype));
        t->gradient = build_value(b, TN_FLOAT32, &t->value->shape);
        accumulate(b, gradients, t->value, t->gradient);
    }
    for (const instruction *self = last; self; self = self->previous)
        if (self->outputs[0]->learns)
            differentiate(b, gradients, self);
    b->origin = NULL;

    const node **blockers = find_blockers(b, gradients, size, last);
    for (size_t i = 0; i < c->parameter_count; i++) {
        bound_parameter *p = &c->parameters[i];
        p->gradient = p->value->learns ? gradients[p->value->id] : NULL;
        p->blocker = blockers[p->value->id];
    }
    give_gradients_their_own_memory(b, c);
}
