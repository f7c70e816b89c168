/* What the two families of dense convolution kernels, dnnl/ and direct/, ask of an instruction. */
#ifndef CPU_DENSE_H
#define CPU_DENSE_H

#include "ops/layers/conv.h"

/* Whether it is one of the three passes of a convolution with no pattern and nothing empty. */
static inline bool is_dense_conv(const instruction *what) {
    if (what->primitive != &prim_conv && what->primitive != &prim_conv_grad_input &&
        what->primitive != &prim_conv_grad_weights)
        return false;
    const conv_params *p = what->params;
    return !p->pattern.positions && what->outputs[0]->dtype == TN_FLOAT32 &&
           value_count(what->inputs[0]) && value_count(what->inputs[1]) &&
           value_count(what->outputs[0]);
}

static inline const float *constant_scale(const instruction *what) {
    return what->inputs[CONV_SCALE] ? what->inputs[CONV_SCALE]->data : NULL;
}

/* Whether it is one matrix product over all the pixels, as a dense layer is. */
static inline bool is_pointwise(const conv_params *p) {
    const window *w = &p->window;
    return p->groups == 1 && volume(w->kernel) == 1 && volume(w->stride) == 1 &&
           volume(w->in) == volume(w->out) && !w->pad_begin[DEPTH] && !w->pad_begin[HEIGHT] &&
           !w->pad_begin[WIDTH];
}

#endif
