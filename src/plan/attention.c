/* Attention fusion. Exporters spell attention out as two products with a softmax between them, and
 * transposes for the heads. As one instruction it reads the heads where they lie, and never stores
 * the scores. */
#include "ops/layers/fused_attention.h"

#include <math.h>

#include "ops/elementwise.h"
#include "ops/layers/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "plan/compilation.h"

typedef struct match {
    const use_counts *uses;
    attention_params params;
    value *in[ATTENTION_RESULT];
} match;

static const instruction *plain_product(const instruction *self) {
    const matmul_params *p = self ? self->params : NULL;
    return p && !p->transpose_left && !p->transpose_right && value_count(self->inputs[0]) &&
                   value_count(self->inputs[1])
               ? self
               : NULL;
}

/* Where `v` is some value times a number, gives that value and takes the number into the scale. */
static value *take_factor(match *m, const value *v) {
    const instruction *self = sole_source(m->uses, v, &prim_binary);
    binary_kind kind = self ? ((const binary_params *)self->params)->kind : BINARY_ADD;
    if (kind != BINARY_MUL && kind != BINARY_DIV)
        return NULL;
    int number = kind == BINARY_DIV || is_float_scalar(self->inputs[1]);
    if (!is_float_scalar(self->inputs[number]))
        return NULL;
    float factor = *(const float *)self->inputs[number]->data;
    float scale = kind == BINARY_MUL ? m->params.scale * factor : m->params.scale / factor;
    if (!isnormal(scale))
        return NULL;
    m->params.scale = scale;
    return self->inputs[1 - number];
}

static value *without_factors(match *m, value *v) {
    for (value *inner; (inner = take_factor(m, v));)
        v = inner;
    return v;
}

static void set_operand(match *m, int operand, value *v) {
    m->in[operand] = v;
    shape_strides(&v->shape, m->params.strides[operand]);
    for (int axis = 0; axis < v->shape.rank - 1; axis++)
        if (v->shape.dims[axis] == 1)
            m->params.strides[operand][axis] = 0;
}

/* Looks through a transpose that leaves the operand contiguous, and through factors of scores. */
static void set_factor(match *m, int operand, value *v) {
    bool scales = operand != ATTENTION_VALUES;
    set_operand(m, operand, scales ? without_factors(m, v) : v);
    const instruction *from = sole_source(m->uses, m->in[operand], &prim_transpose);
    if (!from)
        return;
    const int *order = ((const transpose_params *)from->params)->order;
    int last = v->shape.rank - 1;
    if (order[last] != last && (operand != ATTENTION_KEYS || order[last - 1] != last))
        return;
    int64_t strides[TN_MAX_RANK];
    shape_strides(&from->inputs[0]->shape, strides);
    for (int axis = 0; axis <= last; axis++)
        m->params.strides[operand][axis] = strides[order[axis]];
    m->in[operand] = scales ? without_factors(m, from->inputs[0]) : from->inputs[0];
}

/* For the bias and the mask, which may repeat along any axis but the last. */
static bool set_overlay(match *m, int operand, value *v) {
    const instruction *expansion = produced_by(v, &prim_expand);
    if (expansion && shape_last(&expansion->inputs[0]->shape) == shape_last(&v->shape))
        v = expansion->inputs[0];
    set_operand(m, operand, v);
    return shape_last(&v->shape) == shape_last(&m->params.scores);
}

static bool match_product(match *m, value *scores) {
    scores = without_factors(m, scores);
    const instruction *product = plain_product(sole_source(m->uses, scores, &prim_matmul));
    if (!product || !shape_equal(&scores->shape, &m->params.scores))
        return false;
    m->params.depth = shape_last(&product->inputs[0]->shape);
    set_factor(m, ATTENTION_QUERIES, product->inputs[0]);
    set_factor(m, ATTENTION_KEYS, product->inputs[1]);
    return true;
}

static bool match_biased(match *m, value *scores) {
    const instruction *sum = sole_source(m->uses, scores, &prim_binary);
    if (!sum || ((const binary_params *)sum->params)->kind != BINARY_ADD)
        return match_product(m, scores);
    for (int i = 0; i < 2; i++) {
        m->params.scale = 1;
        if (match_product(m, sum->inputs[i]))
            return set_overlay(m, ATTENTION_BIAS, sum->inputs[1 - i]);
    }
    return false;
}

static bool match_masked(match *m, value *scores) {
    const instruction *where = sole_source(m->uses, scores, &prim_where);
    if (!where)
        return match_biased(m, scores);
    m->params.fills_where = is_float_scalar(where->inputs[1]);
    const value *fill = where->inputs[m->params.fills_where ? 1 : 2];
    if (!is_float_scalar(fill))
        return false;
    m->params.fill = *(const float *)fill->data;
    return set_overlay(m, ATTENTION_MASK, where->inputs[0]) &&
           match_biased(m, where->inputs[m->params.fills_where ? 2 : 1]);
}

/* `last` is the product with the values, or the transpose that joins its heads again. */
static void recognize(builder *b, const use_counts *uses, instruction *last) {
    const int *order =
        last->primitive == &prim_transpose ? ((const transpose_params *)last->params)->order : NULL;
    const instruction *product =
        plain_product(order ? sole_source(uses, last->inputs[0], &prim_matmul) : last);
    const instruction *softmax =
        product ? sole_source(uses, product->inputs[0], &prim_softmax) : NULL;
    const value *y = last->outputs[0];
    int rank = y->shape.rank;
    if (!softmax || ((const softmax_params *)softmax->params)->logarithm ||
        y->dtype != TN_FLOAT32 || (order && order[rank - 1] != rank - 1))
        return;
    match m = {uses,
               {.scores = softmax->outputs[0]->shape,
                .width = shape_last(&y->shape),
                .result = y->shape,
                .scale = 1,
                .zeros_for_nan = ((const softmax_params *)softmax->params)->zeros_for_nan}};
    if (!match_masked(&m, softmax->inputs[0]))
        return;
    set_factor(&m, ATTENTION_VALUES, product->inputs[1]);
    int64_t strides[TN_MAX_RANK];
    shape_strides(&y->shape, strides);
    for (int axis = 0; axis < rank; axis++)
        m.params.strides[ATTENTION_RESULT][order ? order[axis] : axis] = strides[axis];
    builder_insert_before(b, last);
    b->origin = softmax->origin;
    program_replace(b->program, last,
                    build_instruction(b, &prim_attention, &m.params, m.in, ATTENTION_RESULT));
}

void pass_recognize_attention(builder *b, compilation *c) {
    const primitive *const ends[] = {&prim_transpose, &prim_matmul};
    for (size_t end = 0; end < COUNT_OF(ends); end++) {
        use_counts uses = count_uses(b, c);
        FOR_EACH_INSTRUCTION (i, b->program)
            if (i->primitive == ends[end])
                recognize(b, &uses, i);
        pass_remove_unused(b, c);
    }
    b->origin = NULL;
}
