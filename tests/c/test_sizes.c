/* The closed-form sizes of weights, against the files that are written. */
#include "base/random.h"
#include "model/model.h"
#include "onnx/sizes.h"
#include "support/sample_model.h"
#include "support/testing.h"

enum {
    UNITS = 512,
    COUNT = UNITS * UNITS
};

/* One layer whose survivors lie anywhere and use all their integers. Blocks are of 32. */
static tn_model *layer_new(tn_context *context, double share, int bits, bool in_blocks) {
    static float values[COUNT];
    static uint8_t mask[COUNT];
    tn_model *model;
    ASSERT_OK(tn_model_new(&model, context, &SHAPE(UNITS), "dense:512", NULL));
    const char *name = tn_model_parameter(model, 0)->name;
    for (size_t i = 0; i < COUNT; i++) {
        values[i] = (float)(random_bits(1, i) % 2000001) / 1e6f - 1;
        if (bits == 32) /* What pruning leaves spans few powers of two. */
            values[i] += copysignf(1.0f / 8, values[i]);
        mask[i] = (double)(random_bits(2, i) % 1000) < 1000 * share;
    }
    ASSERT_OK(tn_model_set_values(model, name, values, COUNT));
    if (share < 1)
        ASSERT_OK(tn_model_set_mask(model, name, mask, COUNT));
    tn_quantizer q = {sizeof q,
                      .enabled = true,
                      .bits = bits,
                      .symmetry = TN_SYMMETRIC,
                      .range = TN_RANGE_TRACKED,
                      .channels = in_blocks ? COUNT / 32 : UNITS,
                      .axis = in_blocks,
                      .block_size = in_blocks ? 32 : 0};
    if (bits < 32)
        ASSERT_OK(tn_model_set_quantizer(model, name, &q));
    return model;
}

static weight_size size_of_weight(const tn_model *model) {
    return weight_size_of(graph_find_edge(model->graph, tn_model_parameter(model, 0)->name));
}

static void estimates_are_near_the_files(void **state) {
    (void)state;
    static const struct {
        double share;
        int bits;
        bool in_blocks;
    } cases[] = {{1, 32},  {0.5, 32}, {0.1, 32},    {1, 7},
                 {0.4, 7}, {0.05, 8}, {1, 4, true}, {0.2, 5, true}};
    tn_context *context = context_with_threads(1);
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        tn_model *model =
            layer_new(context, cases[i / 2].share, cases[i / 2].bits, cases[i / 2].in_blocks);
        tn_save_options options = {sizeof options, .packed = i % 2};
        uint64_t bytes;
        ASSERT_OK(model_saved_bytes(model, &options, &bytes));
        weight_size w = size_of_weight(model);
        double estimate = weight_file_bytes(&w, options.packed) + UNITS * sizeof(float);
        assert_in_range((uint64_t)(100 * estimate / (double)bytes), 94, 106);
        tn_model_free(model);
    }
    tn_context_free(context);
}

static void a_small_model_affords_packing_and_a_large_one_not(void **state) {
    (void)state;
    tn_context *context = context_with_threads(1);
    tn_model *model = layer_new(context, 0.5, 7, false);
    assert_true(packing_is_affordable(model->graph, 4.0 * COUNT));
    weight_size large = {.count = 20000000, .survivors = 10000000, .bits = 7};
    assert_true(weight_unpacking_bytes(&large) > unpacking_allowance(8e7, 2e7));
    tn_model_free(model);
    tn_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(estimates_are_near_the_files),
        cmocka_unit_test(a_small_model_affords_packing_and_a_large_one_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
