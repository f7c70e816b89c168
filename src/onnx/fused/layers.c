/* Activations, and the layers that have one or a transpose built in. */
#include "base/plain_text.h"
#include "onnx/fused/expansions.h"

void expand_gelu(speller *s) {
    edge *x = take_input(s, 0);
    x = spell_sum(s, x, spell_is(s, "BiasGelu") ? take_input(s, 1) : take_optional(s, 1));
    give_output(s, 0, LAYER(s, spell_is(s, "FastGelu") ? "Gelu approximate=tanh" : "Gelu", x));
}

void expand_quick_gelu(speller *s) {
    edge *x = take_input(s, 0);
    edge *gate = OP(s, "Sigmoid", spell_scaled(s, x, take_float(s, "alpha", 1.702f)));
    give_output(s, 0, LAYER(s, "Mul", x, gate));
}

/* transBatch says that the rows come first, ahead of the axes of the batch. */
static edge *take_factor(speller *s, int input, const char *trans, const char *trans_batch) {
    edge *x = take_input(s, input);
    bool swaps = take_int(s, trans, 0), rows_first = take_int(s, trans_batch, 0);
    int rank = swaps || rows_first ? needed_rank(s, x) : 0, order[TN_MAX_RANK];
    if (rank < 2)
        return x;
    for (int axis = 0; axis < rank - 2; axis++)
        order[axis] = axis + rows_first;
    order[rank - 2 + swaps] = rows_first ? 0 : rank - 2;
    order[rank - 1 - swaps] = rank - 1;
    return spell_transpose(s, x, order, rank);
}

void expand_fused_matmul(speller *s) {
    edge *a = take_factor(s, 0, "transA", "transBatchA");
    edge *product = LAYER(s, "MatMul", a, take_factor(s, 1, "transB", "transBatchB"));
    give_output(s, 0, spell_scaled(s, product, take_float(s, "alpha", 1)));
}

/* With the names of their attributes, in the order of FusedConv's list. */
static const struct {
    const char *op_types, *settings[2];
} ACTIVATIONS[] = {
    {"HardSwish Relu Sigmoid Softplus Softsign Tanh"},
    {"Elu LeakyRelu ThresholdedRelu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"Selu", {"alpha", "gamma"}},
};

static const char *const *settings_of(speller *s, const char *activation) {
    for (size_t i = 0; i < COUNT_OF(ACTIVATIONS); i++)
        if (!strchr(activation, ' ') && words_include(ACTIVATIONS[i].op_types, activation))
            return ACTIVATIONS[i].settings;
    spell_decline(s, "has the activation \"%.60s\"", activation);
}

void expand_fused_gemm(speller *s) {
    edge *a = take_input(s, 0), *b = take_input(s, 1);
    edge *y = LAYER(s, "Gemm", a, b, take_optional(s, 2));
    y = pass_attributes(s, y, "alpha beta transA transB");
    const char *activation = take_text(s, "activation", "");
    const char *const *settings = *activation ? settings_of(s, activation) : NULL;
    y = settings ? OWN_OP(s, activation, y) : y;
    for (int i = 0; settings && i < 2 && settings[i]; i++) {
        const attribute *given =
            take_attribute(s, spell_text(s, "activation_%s", settings[i]), ATTRIBUTE_FLOAT);
        if (given)
            with_float(s, y, settings[i], given->floats[0]);
    }
    give_output(s, 0, y);
}

static float take_setting(speller *s, size_t index) {
    const attribute *all = take_attribute(s, "activation_params", ATTRIBUTE_FLOATS);
    DEMAND(s, all && index < all->count, "has too few \"activation_params\" for its activation");
    return all->floats[index];
}

static edge *activate_conv(speller *s, edge *y, const char *activation) {
    if (strcmp(activation, "Clip") == 0) {
        edge *least = spell_number(s, known_dtype(s, y), take_setting(s, 0));
        return OP(s, "Clip", y, least, spell_number(s, known_dtype(s, y), take_setting(s, 1)));
    }
    const char *const *settings = settings_of(s, activation);
    y = OWN_OP(s, activation, y);
    for (size_t i = 0; i < 2 && settings[i]; i++)
        with_float(s, y, settings[i], take_setting(s, i));
    return y;
}

void expand_fused_conv(speller *s) {
    edge *x = take_input(s, 0), *weight = take_input(s, 1);
    edge *y = LAYER(s, "Conv", x, weight, take_optional(s, 2));
    y = spell_sum(s, pass_attributes(s, y, CONV_ATTRIBUTES), take_optional(s, 3));
    const char *activation = take_text(s, "activation", "");
    give_output(s, 0, *activation ? activate_conv(s, y, activation) : y);
}
