/* Constant folding, with the parameters that the plan never changes as constants. */
#include "plan/compilation.h"

void pass_fold(builder *b, compilation *c) {
    for (size_t i = 0; i < c->parameter_count; i++) {
        value *v = c->parameters[i].value;
        v->data = v->learns ? NULL : v->parameter->values;
        v->identity = v->parameter->version;
        v->lasts = true;
    }
    FOR_EACH_INSTRUCTION (i, b->program)
        if (i->stage == STAGE_STATISTICS)
            i->inputs[0]->data = NULL;
    FOR_EACH_INSTRUCTION (i, b->program) {
        b->origin = i->origin;
        build_fold(b, i);
    }
    b->origin = NULL;
}
