/* Epilogue fusion. A layer can scale, shift, add a residual and clamp as it writes its result, in
 * that order. This pass hands it the instructions that follow, for as long as they fit. */
#include "ops/elementwise.h"
#include "ops/layers/conv.h"
#include "ops/layers/norm.h"
#include "ops/layers/quantize.h"
#include "ops/movement.h"
#include "plan/compilation.h"

enum {
    NO_SLOT = -1
};

/* The inputs through which a primitive takes each step. */
typedef struct host {
    const primitive *primitive;
    int scale, shift, residual;
    ptrdiff_t clamp_offset;
} host;

static const host hosts[] = {
    {&prim_conv, CONV_SCALE, CONV_BIAS, CONV_RESIDUAL, offsetof(conv_params, clamp)},
    {&prim_conv_grad_input, NO_SLOT, NO_SLOT, CONV_RESIDUAL, NO_SLOT},
    {&prim_affine, NORM_SCALE, NORM_SHIFT, NORM_RESIDUAL, offsetof(norm_params, clamp)},
    {&prim_batch_norm, NO_SLOT, NO_SLOT, NORM_RESIDUAL, offsetof(norm_params, clamp)},
};

static clamp *clamp_of(const host *h, const instruction *layer) {
    return h->clamp_offset == NO_SLOT ? NULL : (clamp *)((char *)layer->params + h->clamp_offset);
}

/* How the producer of `v` can take over `reader`; NULL if it cannot, or has already clamped. */
static const host *host_of(const use_counts *uses, const value *v, const instruction *reader) {
    const instruction *layer = v->producer;
    if (!layer || layer->outputs[0] != v || layer->stage != reader->stage || !used_once(uses, v))
        return NULL;
    for (int i = 1; i < layer->output_count; i++)
        if (uses->of[layer->outputs[i]->id])
            return NULL;
    for (const host *h = hosts; h < hosts + COUNT_OF(hosts); h++)
        if (h->primitive == layer->primitive)
            return clamp_of(h, layer) && clamp_is_set(*clamp_of(h, layer)) ? NULL : h;
    return NULL;
}

static void fuse_clamp(builder *b, const use_counts *uses, instruction *self) {
    const unary_params *p = self->params;
    const host *h = host_of(uses, self->inputs[0], self);
    if (p->kind != UNARY_CLAMP || p->alpha > p->beta || !h || h->clamp_offset == NO_SLOT)
        return;
    *clamp_of(h, self->inputs[0]->producer) = (clamp){p->alpha, p->beta};
    program_replace(b->program, self, self->inputs[0]->producer);
}

static void fuse_residual(builder *b, const use_counts *uses, instruction *self) {
    if (((const binary_params *)self->params)->kind != BINARY_ADD ||
        !shape_equal(&self->inputs[0]->shape, &self->inputs[1]->shape))
        return;
    /* The later operand first: its layer is right before the sum already. */
    int later = self->inputs[1]->id > self->inputs[0]->id;
    for (int attempt = 0; attempt < 2; attempt++) {
        value *result = self->inputs[later ^ attempt],
              *residual = self->inputs[later ^ attempt ^ 1];
        const host *h = host_of(uses, result, self);
        if (h && !result->producer->inputs[h->residual]) {
            set_input(result->producer, h->residual, residual);
            program_replace(b->program, self, result->producer);
            return;
        }
    }
}

/* x * scale + shift, where each of the two has one value for each channel or is NULL. */
typedef struct linear_map {
    value *x, *scale, *shift;
} linear_map;

static bool is_per_channel(const value *operand, const value *x) {
    return (int64_t)value_count(operand) == shape_last(&operand->shape) &&
           (value_count(operand) == 1 || shape_last(&operand->shape) == shape_last(&x->shape));
}

static value *channel_vector(builder *b, value *operand, const value *x) {
    return build_expand(b, build_flatten(b, operand), &SHAPE(shape_last(&x->shape)));
}

static bool read_linear_map(builder *b, const instruction *self, linear_map *map) {
    value *const *in = self->inputs;
    if (self->primitive == &prim_affine) {
        *map = (linear_map){in[NORM_X], in[NORM_SCALE], in[NORM_SHIFT]};
        return !in[NORM_RESIDUAL] && !clamp_is_set(((const norm_params *)self->params)->clamp);
    }
    binary_kind kind = ((const binary_params *)self->params)->kind;
    bool commutes = kind == BINARY_ADD || kind == BINARY_MUL;
    int side = commutes && (value_count(in[1]) > value_count(in[0]) || !in[0]->producer);
    value *x = in[side], *operand = in[1 - side];
    if ((!commutes && kind != BINARY_SUB && kind != BINARY_DIV) || x->shape.rank < 2 ||
        !shape_equal(&x->shape, &self->outputs[0]->shape) || !is_per_channel(operand, x))
        return false;
    /* With a batch of one, a residual looks like a bias; kernels pack a bias, so keep them apart.
     */
    if (value_count(operand) == value_count(x) && !operand->data &&
        !viewed_value(operand)->parameter)
        return false;
    value *vector = channel_vector(b, operand, x);
    if (!commutes)
        vector = build_unary(b, kind == BINARY_SUB ? UNARY_NEG : UNARY_RECIPROCAL, vector);
    bool scales = kind == BINARY_MUL || kind == BINARY_DIV;
    *map = (linear_map){x, scales ? vector : NULL, scales ? NULL : vector};
    return true;
}

static value *combine(builder *b, binary_kind kind, value *left, value *right) {
    return left && right ? build_binary(b, kind, left, right) : left ? left : right;
}

static bool takes_linear_map(const host *h, const linear_map *map) {
    const instruction *layer = map->x->producer;
    if (!h || h->shift == NO_SLOT || layer->inputs[h->residual])
        return false;
    /* A convolution's scale goes into its packed weights, which must then be packed only once. */
    return !map->scale || h->primitive != &prim_conv ||
           (map->scale->data && layer->inputs[CONV_W]->data);
}

/* Keras's batch norm, a chain of per-channel Sub, Mul and Add, becomes one instruction this way.
 * The arithmetic on the short vectors stays in the program, so their gradients need no rule. */
static bool fuse_linear_map(builder *b, const use_counts *uses, instruction *self) {
    linear_map map;
    builder_insert_before(b, self);
    if (!read_linear_map(b, self, &map))
        return false;
    const host *h = host_of(uses, map.x, self);
    if (takes_linear_map(h, &map)) {
        instruction *layer = map.x->producer;
        value *shift = layer->inputs[h->shift];
        shift = shift ? combine(b, BINARY_MUL, shift, map.scale) : NULL;
        set_input(layer, h->shift, combine(b, BINARY_ADD, shift, map.shift));
        if (map.scale)
            set_input(layer, h->scale, combine(b, BINARY_MUL, layer->inputs[h->scale], map.scale));
        program_replace(b->program, self, layer);
        return true;
    }
    /* A per-channel product starts a chain of its own. */
    if (self->primitive != &prim_binary || !map.scale || self->stage != STAGE_FORWARD ||
        MIN(value_count(self->inputs[0]), value_count(self->inputs[1])) == 1)
        return false;
    value *zeros = build_constant(b, TN_FLOAT32, &map.scale->shape, NULL);
    program_replace(
        b->program, self,
        EMIT_ALL(b, &prim_affine, &(norm_params){.clamp = NO_CLAMP}, map.x, map.scale, zeros));
    return true;
}

/* A quantizer takes the clamp before it, in preference to a layer: one pass then serves the
 * gradients of both, and its input need not be kept. */
static void fuse_into_quantizer(builder *b, const use_counts *uses, instruction *self) {
    quantize_params *p = self->params;
    instruction *before = produced_by(self->inputs[QUANTIZE_X], &prim_unary);
    if (!before || !used_once(uses, before->outputs[0]) || p->follows || clamp_is_set(p->clamp))
        return;
    const unary_params *activation = before->params;
    if (activation->kind != UNARY_CLAMP || activation->alpha > activation->beta)
        return;
    p->clamp = (clamp){activation->alpha, activation->beta};
    self->inputs[QUANTIZE_X] = before->inputs[0];
    program_remove(b->program, before);
}

void pass_fuse(builder *b, compilation *c) {
    use_counts uses = count_uses(b, c);
    FOR_EACH_INSTRUCTION (i, b->program)
        if (i->primitive == &prim_quantize)
            fuse_into_quantizer(b, &uses, i);
    FOR_EACH_INSTRUCTION (i, b->program) {
        if (!i->output_count || i->outputs[0]->dtype != TN_FLOAT32)
            continue;
        if (i->primitive == &prim_unary)
            fuse_clamp(b, &uses, i);
        else if (i->primitive == &prim_affine)
            fuse_linear_map(b, &uses, i);
        else if (i->primitive == &prim_binary && !fuse_linear_map(b, &uses, i))
            fuse_residual(b, &uses, i);
    }
}
