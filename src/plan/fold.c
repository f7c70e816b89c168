/* Constant folding, with the parameters that the plan never changes as constants. */
#include "ops/tensor/gather.h"
#include "plan/compilation.h"

static bool has_open_length(const graph *g) {
    for (size_t i = 0; i < g->inputs.count; i++)
        for (int axis = 1; axis < g->inputs.items[i]->shape.rank; axis++)
            if (g->inputs.items[i]->shape.dims[axis] < 0)
                return true;
    return false;
}

/* Such as the embeddings of positions. Each length would keep its own copy of the rows, which take
 * no time to look up. */
static bool looks_up_rows(const instruction *self) {
    return self->primitive == &prim_gather && self->inputs[1]->shape.rank > 0 &&
           ((const gather_params *)self->params)->axis == 0;
}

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
    bool lengths_vary = has_open_length(c->spec->graph);
    FOR_EACH_INSTRUCTION (i, b->program) {
        b->origin = i->origin;
        if (!lengths_vary || !looks_up_rows(i))
            build_fold(b, i);
    }
    b->origin = NULL;
}
