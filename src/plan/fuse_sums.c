/* Fuses the reductions of batch norms into sparse layers. A batch norm goes over its tensors twice
 * in each direction, first for sums. A sparse layer that makes such a tensor takes the sums as it
 * stores it, which leaves the norm one pass. */
#include "ops/layers/conv_sums.h"
#include "ops/layers/norm.h"
#include "plan/compilation.h"

static void give_output(instruction *to, int slot, value *v) {
    to->outputs[slot] = v;
    to->output_count = MAX(to->output_count, slot + 1);
    v->producer = to;
}

static void fuse_statistics(instruction *norm) {
    instruction *layer = produced_by(norm->inputs[NORM_X], &prim_conv);
    if (!layer || !((const conv_params *)layer->params)->pattern.positions)
        return;
    layer->primitive = &prim_conv_statistics;
    norm->primitive = &prim_affine;
    for (int i = 1; i < norm->output_count; i++) {
        give_output(layer, i, norm->outputs[i]);
        set_input(norm, NORM_MEAN + i - 1, norm->outputs[i]);
        norm->outputs[i] = NULL;
    }
    norm->output_count = 1;
}

/* The batch's mean that `y` was normalized with, or NULL. */
static const value *mean_behind(const value *y) {
    const instruction *norm = produced_by(y, &prim_batch_norm);
    const instruction *affine = produced_by(y, &prim_affine);
    return norm ? norm->outputs[1] : affine ? affine->inputs[NORM_MEAN] : NULL;
}

static void fuse_gradient_sums(builder *b, const use_counts *uses, instruction *norm) {
    value **in = norm->inputs;
    norm_params *p = norm->params;
    instruction *layer = produced_by(in[NORM_GRAD_DY], &prim_conv_grads);
    if (!layer || layer->outputs[0] != in[NORM_GRAD_DY] ||
        mean_behind(layer->inputs[CONV_GRADS_X]) != in[NORM_GRAD_MEAN] ||
        (clamp_is_set(p->clamp) && !used_once(uses, in[NORM_GRAD_DY])))
        return;
    layer->primitive = &prim_conv_grads_sums;
    ((conv_params *)layer->params)->clamp = p->clamp;
    set_input(layer, CONV_GRADS_NORMED, in[NORM_GRAD_X]);
    set_input(layer, CONV_GRADS_MEAN, in[NORM_GRAD_MEAN]);
    build_output(b, layer, TN_FLOAT32, &SHAPE(2, shape_last(&in[NORM_GRAD_X]->shape)));
    set_input(norm, NORM_GRAD_SUMS, layer->outputs[CONV_GRADS_SUMS]);

    /* The layer has undone the clamp, so its result is the residual's gradient too. */
    if (norm->outputs[NORM_DRESIDUAL]) {
        in[NORM_GRAD_DY] = norm->outputs[NORM_DRESIDUAL];
        give_output(layer, 0, in[NORM_GRAD_DY]);
        norm->outputs[--norm->output_count] = NULL;
    }
    in[NORM_GRAD_Y] = NULL;
    p->clamp = NO_CLAMP;
}

void pass_fuse_sums(builder *b, compilation *c) {
    use_counts uses = count_uses(b, c);
    FOR_EACH_INSTRUCTION (i, b->program)
        if (i->primitive == &prim_batch_norm)
            fuse_statistics(i);
        else if (i->primitive == &prim_batch_norm_grad)
            fuse_gradient_sums(b, &uses, i);
}
