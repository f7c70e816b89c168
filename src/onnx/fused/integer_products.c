/* Products of integers whose sums are scaled afterwards, as dynamic quantization leaves them. */
#include "onnx/fused/expansions.h"
#include "onnx/fused/fused.h"

#define INTEGER_PRODUCTS "ConvInteger MatMulInteger"

enum {
    /* A float32 holds the sum of this many products of bytes exactly. */
    MOST_EXACT_TERMS = (1 << 24) / (UINT8_MAX * UINT8_MAX)
};

void expand_dynamic_matmul(speller *s) {
    edge *x = take_input(s, 0);
    edge *const *rounded = spell_node(s, "DynamicQuantizeLinear", 3, EDGES(x))->outputs;
    edge *y = spell_integer_product(s, (quantized){rounded[0], rounded[1], rounded[2]},
                                    take_quantized(s, 1));
    give_output(s, 0, spell_sum(s, y, take_optional(s, 4)));
}

void expand_matmul_to_float(speller *s) {
    quantized factors[2];
    for (int i = 0; i < 2; i++) {
        factors[i].codes = take_input(s, i);
        factors[i].scale = take_input(s, 2 + i);
        factors[i].zero_point = take_optional(s, 4 + i);
    }
    edge *y = spell_integer_product(s, factors[0], factors[1]);
    give_output(s, 0, spell_sum(s, y, take_optional(s, 6)));
}

/* The same product of the floats that its operands stand for, with these scales. */
static edge *float_product(speller *s, const node *n, edge *const *scales) {
    bool convolves = node_is(n, "ConvInteger");
    edge *a = spell_dequantize(s, (quantized){n->inputs[0], scales[0], node_input(n, 2)}, -2);
    edge *b = spell_dequantize(s, (quantized){n->inputs[1], scales[1], node_input(n, 3)},
                               convolves ? 0 : -1);
    edge *y = OWN_OP(s, convolves ? "Conv" : "MatMul", a, b);
    y->producer->name = n->name;
    y->producer->attributes = n->attributes;
    return y;
}

static edge *unscaled_product(speller *s, const node *n) {
    edge *one = spell_number(s, TN_FLOAT32, 1);
    return float_product(s, n, (edge *[]){one, one});
}

static bool has_two_inputs(const node *n, const char *op_types) {
    return node_is_any(n, op_types) && !n->unsupported_reason && node_input(n, 0) &&
           node_input(n, 1);
}

static bool casts_sums(const node *n) {
    return node_is(n, "Cast") && node_int(n, "to", 0) == TN_FLOAT32 && node_input(n, 0) &&
           has_two_inputs(n->inputs[0]->producer, INTEGER_PRODUCTS);
}

/* Whether `n` is Cast(sums) * (scale * scale), with the sums as this input. */
static bool scales_sums_at(const node *n, int side) {
    return has_two_inputs(n, "Mul") && casts_sums(n->inputs[side]->producer) &&
           has_two_inputs(n->inputs[!side]->producer, "Mul");
}

static bool scales_sums(const node *n) {
    return scales_sums_at(n, 0) || scales_sums_at(n, 1);
}

static bool is_scale_of(const edge *scale, const edge *codes) {
    const node *n = codes->producer;
    return n &&
           (scale->producer == n || (node_is(n, "QuantizeLinear") && node_input(n, 1) == scale));
}

/* Any order of two single scales gives the same product, but only one gives the quantizers. */
static void expand_scaled_sums(speller *s) {
    int side = !scales_sums_at(spell_subject(s), 0);
    edge *sums = take_input(s, side), *steps = take_input(s, !side);
    const node *n = sums->producer->inputs[0]->producer;
    edge *const *given = steps->producer->inputs;
    bool swaps = !is_single(s, given[0]) ||
                 (is_single(s, given[1]) &&
                  (is_scale_of(given[1], n->inputs[0]) || is_scale_of(given[0], n->inputs[1])));
    edge *scales[] = {given[swaps], given[!swaps]};
    partial_shape each = known_shape(s, scales[1]), weight = known_shape(s, n->inputs[1]);
    bool has_columns = node_is(n, "MatMulInteger") && weight.rank >= 2 && each.rank == 1 &&
                       each.width > 0 && each.width == weight.width;
    give_output(s, 0,
                is_single(s, scales[0]) && (is_single(s, scales[1]) || has_columns)
                    ? float_product(s, n, scales)
                    : OP(s, "Mul", unscaled_product(s, n), steps));
}

static void expand_cast_sums(speller *s) {
    take_int(s, "to", 0);
    take_int(s, "saturate", 0);
    give_output(s, 0, unscaled_product(s, take_input(s, 0)->producer));
}

/* Sums that go on as integers must be exact. */
static void expand_sums(speller *s) {
    const edge *a = take_input(s, 0), *b = take_input(s, 1);
    take_optional(s, 2);
    take_optional(s, 3);
    int64_t terms = known_shape(s, a).width;
    if (spell_is(s, "ConvInteger")) {
        terms = b->shape.rank > 2 ? 1 : -1;
        for (int axis = 1; axis < b->shape.rank && terms >= 0; axis++)
            terms = b->shape.dims[axis] < 0 ? -1 : terms * b->shape.dims[axis];
    }
    COVER(s, terms >= 0 && terms <= MOST_EXACT_TERMS,
          "gives sums as integers, and they may have more than %d terms", MOST_EXACT_TERMS);
    edge *y = unscaled_product(s, spell_subject(s));
    y->producer->attributes = NULL;
    give_output(s, 0, spell_cast(s, pass_attributes(s, y, CONV_ATTRIBUTES), TN_INT32));
}

/* The longest pattern goes first. */
tn_status expand_integer_products(graph *g) {
    static const expansion PATTERNS[] = {{"", "Mul", expand_scaled_sums, scales_sums},
                                         {"", "Cast", expand_cast_sums, casts_sums},
                                         {"", INTEGER_PRODUCTS, expand_sums}};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        TRY(speller_run(g, &PATTERNS[i], 1));
    return TN_OK;
}
