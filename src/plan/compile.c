/* Compiles a graph to a program, by running the passes in order. */
#include "plan/compilation.h"

/* A pass that broke the order would otherwise only show in wrong numbers. */
static void check_order(builder *b) {
    bool *made = build_alloc(b, b->program->value_count, sizeof *made);
    FOR_EACH_INSTRUCTION (self, b->program) {
        b->origin = self->origin;
        for (int i = 0; i < self->input_count; i++) {
            const value *v = self->inputs[i];
            SUPPORT(b, !v || !v->producer || v->data || made[v->id],
                    "was planned ahead of its input, which is a fault in thinnet");
        }
        for (int i = 0; i < self->output_count; i++)
            made[self->outputs[i]->id] = true;
    }
    b->origin = NULL;
}

void optimize_program(builder *b, compilation *c) {
    pass_choose_sparse(b, c);
    pass_remove_unused(b, c);
    pass_find_integer_weights(b, c);
    pass_fold(b, c);
    pass_lay_out(b, c);
    pass_recognize_activations(b, c);
    pass_remove_unused(b, c);
    pass_fuse(b, c);
    pass_remove_unused(b, c);
    if (c->spec->training) {
        pass_differentiate(b, c);
        pass_remove_unused(b, c);
        pass_fuse(b, c); /* Sums of gradients go into the layers that make them. */
        pass_remove_unused(b, c);
        pass_join_gradients(b, c);
        pass_fuse_sums(b, c);
        pass_recompute(b, c); /* Last, since it puts each tensor just ahead of its first reader. */
    } else {
        pass_recognize_attention(b, c);
        pass_use_integers(b, c);
    }
    pass_remove_unused(b, c);
    check_order(b);
}

void compile_program(builder *b, compilation *c) {
    pass_lower(b, c);
    optimize_program(b, c);
}
