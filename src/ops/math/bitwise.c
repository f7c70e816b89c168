/* Operators on the bits of integers, and BitCast. */
#include <string.h>

#include "ops/math/broadcast.h"
#include "ops/tensor/operands.h"

typedef enum bitwise_kind {
    BITS_AND,
    BITS_OR,
    BITS_XOR,
    BITS_LEFT,
    BITS_RIGHT
} bitwise_kind;

/* A shift by a negative amount, or by too much, moves every bit out. */
static scalar apply(const void *params, tn_dtype dtype, scalar a, scalar b) {
    uint64_t bits = (uint64_t)a.integer, other = (uint64_t)b.integer;
    uint64_t sign = integer_less(dtype, a.integer, 0) ? UINT64_MAX : 0;
    switch (*(const bitwise_kind *)params) {
    case BITS_AND: bits &= other; break;
    case BITS_OR: bits |= other; break;
    case BITS_XOR: bits ^= other; break;
    case BITS_LEFT: bits = other < 64 ? bits << other : 0; break;
    case BITS_RIGHT: bits = other < 64 ? ((bits ^ sign) >> other) ^ sign : sign; break;
    }
    return (scalar){.integer = (int64_t)bits};
}

static tn_status bitwise_reference(const kernel_call *call) {
    return map_pairs(call, apply);
}

/* (a, b) -> y */
static const primitive prim_bitwise = {.name = "bitwise",
                                       .params_size = sizeof(bitwise_kind),
                                       .infer = infer_arithmetic,
                                       .reference = bitwise_reference,
                                       .flags = PRIMITIVE_ELEMENTWISE};

static value *build_bitwise(builder *b, bitwise_kind kind, value *left, value *right) {
    REQUIRE(b, !dtype_is_float(left->dtype), "has an input of type %s, and takes only integers",
            tn_dtype_name(left->dtype));
    return build_broadcast(b, &prim_bitwise, &kind, left, right, NULL);
}

static void lower_bitwise(builder *b, lowering *op) {
    op->out[0] = build_bitwise(b, lower_variant(op), op->in[0], op->in[1]);
}

static void lower_bitwise_not(builder *b, lowering *op) {
    value *ones = build_cast(b, build_scalar(b, TN_INT64, -1), op->in[0]->dtype);
    op->out[0] = build_bitwise(b, BITS_XOR, op->in[0], ones);
}

static void lower_bit_shift(builder *b, lowering *op) {
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    bitwise_kind kind = lower_choice(b, op->node, "direction", directions) ? BITS_RIGHT : BITS_LEFT;
    op->out[0] = build_bitwise(b, kind, op->in[0], op->in[1]);
}

static void bit_cast_infer(builder *b, instruction *self) {
    build_output(b, self, *(const tn_dtype *)self->params, &self->inputs[0]->shape);
}

static tn_status bit_cast_reference(const kernel_call *call) {
    memcpy(call->out->data, call->in->data, tensor_bytes(call->out));
    return TN_OK;
}

/* (x) -> y of the type in the parameter, with the same bytes. */
static const primitive prim_bit_cast = {.name = "bit_cast",
                                        .params_size = sizeof(tn_dtype),
                                        .infer = bit_cast_infer,
                                        .reference = bit_cast_reference,
                                        .flags = PRIMITIVE_ELEMENTWISE};

/* Of the types that meet one of two bytes, float32 stands for float16. */
static void lower_bit_cast(builder *b, lowering *op) {
    value *x = op->in[0];
    tn_dtype to = lower_dtype(b, op->node, "to", TN_UNDEFINED);
    tn_dtype stored = node_int(op->node, "to", 0) == TN_FLOAT16 ? TN_FLOAT16 : to;
    if (x->dtype == TN_FLOAT32 && tn_dtype_size(stored) == 2)
        x = build_cast(b, x, TN_FLOAT16);
    REQUIRE(b, tn_dtype_size(x->dtype) == tn_dtype_size(stored),
            "cannot read %s as %s, whose size differs", tn_dtype_name(x->dtype),
            tn_dtype_name(stored));
    op->out[0] = build_cast(b, EMIT(b, &prim_bit_cast, &stored, x), to);
}

const op_def op_bitwise_and = {"BitwiseAnd", 2, 2, lower_bitwise, BITS_AND};
const op_def op_bitwise_or = {"BitwiseOr", 2, 2, lower_bitwise, BITS_OR};
const op_def op_bitwise_xor = {"BitwiseXor", 2, 2, lower_bitwise, BITS_XOR};
const op_def op_bitwise_not = {"BitwiseNot", 1, 1, lower_bitwise_not};
const op_def op_bit_shift = {"BitShift", 2, 2, lower_bit_shift};
const op_def op_bit_cast = {"BitCast", 1, 1, lower_bit_cast, .roles = {ROLE_SETTING}};
