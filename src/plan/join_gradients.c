/* Fuses the gradients of a layer's input and weights. They both read dy, and one kernel that makes
 * both reads it once. */
#include <string.h>

#include "ops/layers/conv.h"
#include "plan/compilation.h"

static instruction *find_weight_gradient(const instruction *of_input) {
    for (instruction *i = of_input->previous; i && i->stage == STAGE_BACKWARD; i = i->previous)
        if (i->primitive == &prim_conv_grad_weights && i->inputs[1] == of_input->inputs[CONV_X] &&
            i->origin == of_input->origin &&
            ((const conv_params *)i->params)->pattern.positions ==
                ((const conv_params *)of_input->params)->pattern.positions)
            return i;
    return NULL;
}

static bool reads_any(const instruction *self, const bool *marked) {
    for (int i = 0; i < self->input_count; i++)
        if (self->inputs[i] && marked[self->inputs[i]->id])
            return true;
    return false;
}

/* Marks the results that depend on `first`, up to `end`. */
static void mark_dependents(bool *marked, const instruction *first, const instruction *end) {
    for (const instruction *i = first; i != end; i = i->next)
        if (i == first || reads_any(i, marked))
            for (int k = 0; k < i->output_count; k++)
                marked[i->outputs[k]->id] = true;
}

/* The input gradient may have moved down to its residual, so the weights' has to follow it, and
 * with it whatever reads that in between. */
static void join(builder *b, instruction *of_input, instruction *of_weights, bool *waiting) {
    memset(waiting, 0, b->program->value_count * sizeof *waiting);
    mark_dependents(waiting, of_weights, of_input);
    if (reads_any(of_input, waiting))
        return;
    instruction *after = of_input->next;
    for (instruction *i = of_weights->next, *next; i != of_input; i = next) {
        next = i->next;
        if (reads_any(i, waiting))
            program_move(b->program, i, after);
    }
    program_remove(b->program, of_weights);
    of_input->primitive = &prim_conv_grads;
    set_input(of_input, CONV_GRADS_X, of_weights->inputs[0]);
    of_input->outputs[of_input->output_count++] = of_weights->outputs[0];
    of_weights->outputs[0]->producer = of_input;
}

void pass_join_gradients(builder *b, compilation *c) {
    bool *waiting = build_alloc(b, b->program->value_count, sizeof *waiting);
    FOR_EACH_INSTRUCTION (i, b->program) {
        if (i->primitive != &prim_conv_grad_input || i->inputs[CONV_SCALE] ||
            !c->target->joins_gradients(c->target, i->params))
            continue;
        instruction *of_weights = find_weight_gradient(i);
        if (of_weights)
            join(b, i, of_weights, waiting);
    }
}
