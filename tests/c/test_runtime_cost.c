/* What the searches assume of the cost model of ONNX Runtime. */
#include <thinnet/thinnet.h>

#include <math.h>

#include "base/random.h"
#include "model/runtime_cost.h"
#include "support/testing.h"

static void open_cost(runtime_cost *c, tn_model **model, tn_context *context, const char *layers) {
    ASSERT_OK(tn_model_new(model, context, &SHAPE(16, 12, 12), layers, NULL));
    ASSERT_OK(runtime_cost_open(c, *model, NULL));
}

TEST(fewer_channels_are_priced_as_the_model_that_has_them) {
    tn_context *context;
    tn_model *wide, *narrow;
    runtime_cost before, after;
    ASSERT_OK(tn_context_new(&context, NULL));
    open_cost(&before, &wide, context, "conv:64:3,relu,conv:16:1");
    open_cost(&after, &narrow, context, "conv:32:3,relu,conv:16:1");
    double saved = 0;
    FOR_EACH_NODE (n, wide->graph) {
        runtime_sizes s;
        if (!runtime_sizes_of(&s, &before, n))
            continue;
        *(s.outputs == 64 ? &s.outputs : &s.inputs) = 32;
        saved += runtime_node_time(&before, n, RUNTIME_FLOAT) -
                 runtime_layer_time(&before.machine, &s, RUNTIME_FLOAT);
    }
    double whole = runtime_model_time(&before);
    assert_true(saved > whole / 4);
    assert_true(fabs(whole - saved - runtime_model_time(&after)) < 1e-9 * whole);
    runtime_cost_release(&before);
    runtime_cost_release(&after);
    tn_model_free(wide);
    tn_model_free(narrow);
    tn_context_free(context);
}

static double layer_time(const runtime_machine *m, runtime_sizes s, runtime_form form) {
    return runtime_layer_time(m, &s, form);
}

TEST(a_larger_layer_takes_longer_in_every_form) {
    for (uint64_t i = 0; i < 2000; i++) {
        uint64_t bits = random_mix(i);
        runtime_machine m = {bits & 1, (double)(bits >> 1 & 1)};
        runtime_layer_kind kind = bits >> 2 & 3;
        double rows = 2 + (double)(bits >> 4 & 63),
               taps = kind >= RUNTIME_IMAGE_CONVOLUTION ? 9 : 1;
        double inputs = 16 * (double)(1 + (bits >> 10 & 31)),
               outputs = 1 + (double)(bits >> 15 & 511);
        for (runtime_form form = RUNTIME_FLOAT; form <= RUNTIME_UNFUSED; form++) {
            runtime_sizes s = {kind, rows, rows, inputs, outputs, taps, 1}, more[] = {s, s, s};
            more[0].rows += 16, more[1].inputs += 32, more[2].outputs += 16;
            for (int k = 0; k < 3; k++)
                assert_true(layer_time(&m, more[k], form) > layer_time(&m, s, form));
        }
    }
}

TEST(narrow_weights_pay_for_one_token_and_bytes_for_many) {
    for (int has_vnni = 0; has_vnni < 2; has_vnni++) {
        runtime_machine m = {has_vnni, 1};
        runtime_sizes one = {RUNTIME_DENSE, 1, 1, 1024, 1024, 1, 1, 32}, many = one;
        many.rows = many.input_rows = 128;
        assert_true(2 * layer_time(&m, one, RUNTIME_WEIGHTS_4) <
                    layer_time(&m, one, RUNTIME_FLOAT));
        assert_true(1.5 * layer_time(&m, many, RUNTIME_DYNAMIC_INT8) <
                    layer_time(&m, many, RUNTIME_WEIGHTS_4));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fewer_channels_are_priced_as_the_model_that_has_them),
        cmocka_unit_test(a_larger_layer_takes_longer_in_every_form),
        cmocka_unit_test(narrow_weights_pay_for_one_token_and_bytes_for_many),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
