#include "plan/activations.h"

#include <math.h>

#include "ops/reduce.h"
#include "plan/compilation.h"

enum {
    DEEPEST_PRODUCT = 3
};

/* constant * factors[0] * factors[1], or fewer. */
typedef struct product {
    float constant;
    value *factors[2];
    int count; /* May exceed 2. */
} product;

static float scalar_of(const value *v) {
    return *(const float *)v->data;
}

static bool is_about(float number, float wanted) {
    return fabsf(number - wanted) <= 1e-6f * fabsf(wanted);
}

static const instruction *binary_of(const value *v, binary_kind kind) {
    const instruction *self = produced_by(v, &prim_binary);
    return self && ((const binary_params *)self->params)->kind == kind ? self : NULL;
}

static const unary_params *unary_of(const value *v, unary_kind kind) {
    const instruction *self = produced_by(v, &prim_unary);
    return self && ((const unary_params *)self->params)->kind == kind ? self->params : NULL;
}

/* Stops at `x`, if that is given, even where it is itself a product. */
static void collect_factors(value *v, const value *x, int depth, product *p) {
    const instruction *times = binary_of(v, BINARY_MUL), *over = binary_of(v, BINARY_DIV);
    bool open = (!x || v != x) && depth > 0;
    if (is_float_scalar(v)) {
        p->constant *= scalar_of(v);
    } else if (open && unary_of(v, UNARY_NEG)) {
        collect_factors(v->producer->inputs[0], x, depth - 1, p);
        p->constant = -p->constant;
    } else if (open && times) {
        collect_factors(times->inputs[0], x, depth - 1, p);
        collect_factors(times->inputs[1], x, depth - 1, p);
    } else if (open && over && is_float_scalar(over->inputs[1])) {
        collect_factors(over->inputs[0], x, depth - 1, p);
        p->constant /= scalar_of(over->inputs[1]);
    } else if (p->count++ < 2) {
        p->factors[p->count - 1] = v;
    }
}

static product product_of(value *v, const value *x, int depth) {
    product p = {.constant = 1};
    collect_factors(v, x, depth, &p);
    return p;
}

/* k where `v` is k * x, else NaN. */
static float multiple_of(value *v, const value *x) {
    product p = product_of(v, x, DEEPEST_PRODUCT);
    return p.count == 1 && p.factors[0] == x ? p.constant : NAN;
}

/* The other operand where `v` is `number` plus something. */
static value *added_to(const value *v, float number) {
    const instruction *sum = binary_of(v, BINARY_ADD);
    for (int i = 0; sum && i < 2; i++)
        if (is_float_scalar(sum->inputs[i]) && scalar_of(sum->inputs[i]) == number)
            return sum->inputs[1 - i];
    return NULL;
}

/* x, where `v` is clip(x + 3, 0, 6); else NULL. tf2onnx puts a Relu ahead of the Clip. */
static value *ramp_input(const value *v) {
    const unary_params *clip = unary_of(v, UNARY_CLAMP);
    if (!clip || clip->alpha != 0 || clip->beta != 6)
        return NULL;
    v = v->producer->inputs[0];
    const unary_params *relu = unary_of(v, UNARY_CLAMP);
    return added_to(relu && relu->alpha == 0 && relu->beta >= 6 ? v->producer->inputs[0] : v, 3);
}

/* Whether constant * x * gate is an activation of x. */
static bool match_gate(float constant, const value *x, const value *gate, unary_params *found) {
    if (unary_of(gate, UNARY_SIGMOID)) {
        *found = (unary_params){UNARY_SWISH, multiple_of(gate->producer->inputs[0], x)};
        return constant == 1 && !isnan(found->alpha);
    }
    const unary_params *hard = unary_of(gate, UNARY_HARD_SIGMOID);
    *found = (unary_params){UNARY_HARD_SWISH};
    if (hard)
        return constant == 1 && gate->producer->inputs[0] == x && is_about(hard->alpha, 1 / 6.0f) &&
               hard->beta == 0.5f;
    if (ramp_input(gate) == x)
        return is_about(constant, 1 / 6.0f);
    const value *erf = added_to(gate, 1);
    *found = (unary_params){UNARY_GELU};
    return erf && unary_of(erf, UNARY_ERF) && constant == 0.5f &&
           is_about(multiple_of(erf->producer->inputs[0], x), (float)M_SQRT1_2);
}

value *activation_input(const instruction *self, unary_params *found) {
    if (self->primitive != &prim_binary || self->outputs[0]->dtype != TN_FLOAT32)
        return NULL;
    for (int depth = 1; depth <= DEEPEST_PRODUCT; depth++) {
        product p = product_of(self->outputs[0], NULL, depth);
        for (int i = 0; p.count == 2 && i < 2; i++)
            if (match_gate(p.constant, p.factors[i], p.factors[1 - i], found))
                return p.factors[i];
        *found = (unary_params){UNARY_HARD_SIGMOID, 1 / 6.0f, 0.5f};
        if (p.count == 1 && is_about(p.constant, 1 / 6.0f) && ramp_input(p.factors[0]))
            return ramp_input(p.factors[0]);
    }
    return NULL;
}

static bool is_all_zeros(const value *v) {
    for (size_t i = 0; v->data && i < value_count(v); i++)
        if (((const float *)v->data)[i] != 0)
            return false;
    return v->data;
}

/* PyTorch's attention follows its softmax with Where(IsNaN(y), 0, y), for rows that a mask hides
 * altogether. */
static void recognize_guarded_softmax(instruction *where, builder *b) {
    const value *y = where->inputs[2];
    const instruction *softmax = produced_by(y, &prim_softmax);
    const instruction *test = produced_by(where->inputs[0], &prim_compare);
    if (!softmax || ((const softmax_params *)softmax->params)->logarithm || !test ||
        *(const compare_kind *)test->params != COMPARE_NOT_EQUAL || test->inputs[0] != y ||
        test->inputs[1] != y || !shape_equal(&y->shape, &where->outputs[0]->shape) ||
        !is_all_zeros(where->inputs[1]))
        return;
    builder_insert_before(b, where);
    b->origin = softmax->origin;
    program_replace(
        b->program, where,
        EMIT_ALL(b, &prim_softmax, &(softmax_params){.zeros_for_nan = true}, softmax->inputs[0]));
}

/* What an activation was made of stays behind, for whatever else may read it. */
void pass_recognize_activations(builder *b, compilation *c) {
    (void)c;
    FOR_EACH_INSTRUCTION (i, b->program) {
        unary_params found;
        value *x = activation_input(i, &found);
        if (x) {
            builder_insert_before(b, i);
            program_replace(b->program, i, EMIT_ALL(b, &prim_unary, &found, x));
        } else if (i->primitive == &prim_where && i->outputs[0]->dtype == TN_FLOAT32) {
            recognize_guarded_softmax(i, b);
        }
    }
}
