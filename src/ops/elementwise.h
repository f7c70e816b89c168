/* Primitives that work on each element alone. */
#ifndef OPS_ELEMENTWISE_H
#define OPS_ELEMENTWISE_H

#include "ops/operator.h"

typedef enum unary_kind {
    UNARY_CLAMP,      /* To [alpha, beta]; Relu is [0, inf]. NaN stays NaN. */
    UNARY_LEAKY_RELU, /* alpha is the slope. */
    UNARY_ELU,        /* beta * (x > 0 ? x : alpha * (exp(x) - 1)); also Selu. */
    UNARY_SIGMOID,
    UNARY_HARD_SIGMOID, /* clamp(alpha * x + beta, 0, 1) */
    UNARY_HARD_SWISH,
    UNARY_SWISH, /* x * sigmoid(alpha * x) */
    UNARY_GELU,
    UNARY_GELU_TANH,
    UNARY_TANH,
    UNARY_SOFTPLUS,
    UNARY_ERF,
    UNARY_EXP,
    UNARY_LOG,
    UNARY_SQRT,
    UNARY_RECIPROCAL,
    UNARY_NEG,
    UNARY_ABS
} unary_kind;

typedef struct unary_params {
    unary_kind kind;
    float alpha, beta;
} unary_params;

/* (x) -> y */
extern const primitive prim_unary;
/* (dy, saved) -> dx. `saved` is y for CLAMP, SIGMOID, HARD_SIGMOID, TANH, EXP, SQRT and
 * RECIPROCAL, so that x need not be kept, and x for the rest. CLAMP passes dy where
 * alpha < y < beta. dx is 0 wherever dy is, and for the SQRT of 0, as for a norm's subgradient. */
extern const primitive prim_unary_grad;

typedef enum binary_kind {
    BINARY_ADD,
    BINARY_SUB,
    BINARY_MUL,
    BINARY_DIV,
    BINARY_POW,
    /* For the chain rule: 0 where `a` is, even if `b` would give NaN. What does not reach the loss,
     * as in the branch that a Where drops, then gets no gradient. */
    BINARY_MUL_NONZERO,
    BINARY_DIV_NONZERO,
    BINARY_MIN,
    BINARY_MAX
} binary_kind;

typedef struct binary_params {
    binary_kind kind;
} binary_params;

/* (a, b) -> y, for inputs of one rank and type. Axes of size 1 broadcast. */
extern const primitive prim_binary;
/* (bool condition, a, b) -> y, broadcasting in the same way. */
extern const primitive prim_where;

typedef enum compare_kind {
    COMPARE_EQUAL,
    COMPARE_NOT_EQUAL,
    COMPARE_LESS,
    COMPARE_LESS_OR_EQUAL
} compare_kind;

/* (a, b) -> bool y, broadcasting in the same way. The parameters are a compare_kind. */
extern const primitive prim_compare;

/* An infer() whose output is like input 0, which must be of a float type. */
void infer_float_map(builder *b, instruction *self);
/* For infer(): declares an output of the shape that the inputs, all of one rank, broadcast to. */
void infer_broadcast(builder *b, instruction *self, tn_dtype dtype);
/* Emits an elementwise primitive after giving its two or three inputs one rank; `third` may be
 * NULL. */
value *build_broadcast(builder *b, const primitive *what, const void *params, value *first,
                       value *second, value *third);

/* The lower() of an operator whose variant is a unary_kind with no settings. */
void lower_unary(builder *b, lowering *op);

value *build_unary(builder *b, unary_kind kind, value *x);
value *build_clamp(builder *b, value *x, float low, float high);
/* These two take integers too. */
value *build_negation(builder *b, value *x);
value *build_magnitude(builder *b, value *x);
/* Takes operands of any rank, as NumPy does. */
value *build_binary(builder *b, binary_kind kind, value *left, value *right);
/* The same, with a number of x's type on the right. */
value *build_with_number(builder *b, binary_kind kind, value *x, double number);
value *build_compare(builder *b, compare_kind kind, value *left, value *right);
value *build_is(builder *b, value *x, double number);
value *build_where(builder *b, value *condition, value *chosen, value *otherwise);
/* `number` where the condition holds, and `x` elsewhere. */
value *build_fill_where(builder *b, value *condition, double number, value *x);
/* Gives `x` itself if it has that type. */
value *build_cast(builder *b, value *x, tn_dtype dtype);
/* Gives `x` itself if it has a float type, and casts it to float64 if not. */
value *build_real(builder *b, value *x);

#endif
