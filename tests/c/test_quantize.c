/* Histograms against sorted numbers, and the whole course of quantizing under the sanitizers. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include <thinnet/thinnet.h>

#include "base/atomic_file.h"
#include "compress/quantize/tf_enhanced.h"
#include "model/model.h"
#include "onnx/reader.h"
#include "query/facts.h"
#include "support/testing.h"

enum {
    COUNT = 70001,
    SAMPLES = 12,
    CLASSES = 3
};

static float numbers[COUNT];

/* Evenly from -1 to 3, in a scattered order. */
static void fill_numbers(void) {
    for (size_t i = 0; i < COUNT; i++)
        numbers[i] = (float)(i * 7919 % COUNT) / (COUNT - 1) * 4 - 1;
}

static int ascending_magnitude(const void *a, const void *b) {
    float x = fabsf(*(const float *)a), y = fabsf(*(const float *)b);
    return (x > y) - (x < y);
}

TEST(a_histogram_does_not_depend_on_how_it_grew) {
    static histogram whole, grown;
    fill_numbers();
    histogram_add(&whole, numbers, COUNT);
    qsort(numbers, COUNT, sizeof *numbers, ascending_magnitude);
    for (size_t start = 0; start < COUNT; start += 997)
        histogram_add(&grown, numbers + start, COUNT - start < 997 ? COUNT - start : 997);
    assert_memory_equal(whole.counts, grown.counts, sizeof whole.counts);
    extremes kept = histogram_trim(&grown, 0.1);
    assert_float_equal(kept.least, -0.6, 0.005);
    assert_float_equal(kept.most, 2.6, 0.005);
}

TEST(a_sampling_histogram_keeps_the_shares_and_the_extremes) {
    static histogram h = {.samples = true};
    fill_numbers();
    for (int pass = 0; pass < 200; pass++) {
        for (size_t i = 0; pass == 100 && i < COUNT; i++)
            numbers[i] += 4;
        histogram_add(&h, numbers, COUNT);
    }
    histogram_add(&h, &(float){-2}, 1);
    extremes kept = histogram_trim(&h, 0.25);
    assert_float_equal(kept.most, 5, 0.05);
    assert_float_equal(h.span.least, -2, 0);
}

TEST(extreme_numbers_give_a_usable_encoding) {
    const float odd[] = {0, FLT_TRUE_MIN, NAN, -1e-30f, INFINITY, 1, -FLT_MAX, FLT_MAX};
    const grid grids[] = {{0, 255, false}, {-2, 1, true}, {0, 65535, true}};
    for (size_t count = 0; count <= sizeof odd / sizeof *odd; count++)
        for (int trial = 0; trial < 6; trial++) {
            histogram h = {0};
            for (size_t i = 0; i < count; i++)
                histogram_add(&h, odd + i, 1);
            encoding e = search_histogram(&grids[trial / 2], &h, trial % 2);
            CHECK(e.scale >= FLT_MIN && e.scale <= FLT_MAX, "scale %g", (double)e.scale);
            assert_in_range(e.zero_point, 0, 255);
        }
}

static void run(tn_model *model, const tn_batch *batch, float outputs[SAMPLES * CLASSES]) {
    const tn_batch *results;
    ASSERT_OK(tn_model_run(model, batch, &results));
    memcpy(outputs, tn_batch_tensor(results, 0)->data, sizeof(float[SAMPLES * CLASSES]));
}

static void assert_gives(tn_model *model, const tn_batch *batch, const float *expected) {
    float outputs[SAMPLES * CLASSES];
    run(model, batch, outputs);
    for (size_t i = 0; i < SAMPLES * CLASSES; i++)
        assert_float_equal(outputs[i], expected[i], 0.03);
}

static void write_config(const char *path) {
    static const char text[] =
        "{\"defaults\": {\"ops\": {\"is_output_quantized\": \"True\"},"
        "\"params\": {\"is_quantized\": \"True\"}}, \"params\": {}, \"op_type\": {},"
        "\"supergroups\": [{\"op_list\": [\"Gemm\", \"Relu\"]}],"
        "\"model_input\": {\"is_input_quantized\": \"True\"}, \"model_output\": {}}";
    ASSERT_OK(atomic_file_put(path, text, sizeof text - 1));
}

TEST(every_way_to_quantize_keeps_the_outputs) {
    tn_context *context;
    tn_model *model;
    tn_batch *batch;
    tn_dataset *dataset;
    tn_loader *loader;
    tn_quantization *summary;
    char path[] = "/tmp/thinnet-quantize-XXXXXX";
    close(mkstemp(path));
    fill_numbers();
    ASSERT_OK(tn_context_new(&context, NULL));
    ASSERT_OK(tn_model_new(&model, context, &(tn_shape){3, {5, 6, 6}},
                           "conv:8:3,bn,relu,maxpool:2,flatten,dense:9,relu,dense:3", NULL));
    ASSERT_OK(tn_batch_new(&batch));
    ASSERT_OK(tn_batch_set(batch, "input",
                           &(tn_tensor){TN_FLOAT32, .shape = {4, {SAMPLES, 5, 6, 6}}, numbers}));
    ASSERT_OK(tn_dataset_new(&dataset, context, batch, NULL, NULL));
    ASSERT_OK(tn_loader_new(&loader, dataset, model, NULL));
    float expected[SAMPLES * CLASSES];
    run(model, batch, expected);

    tn_quantize_options options;
    tn_quantize_options_init(&options, sizeof options);
    ASSERT_FAILS(tn_model_quantize(model, NULL, &(tn_quantize_options){sizeof options, 1, 8}),
                 TN_ERROR_ARGUMENT, "2 to 16 bits");
    options.keep_batch_norm = options.learn_ranges = true;
    ASSERT_OK(tn_model_quantize(model, loader, &options));
    assert_gives(model, batch, expected);
    ASSERT_OK(tn_model_fold_batch_norm(model));
    ASSERT_OK(tn_model_calibrate(model, loader, NULL));
    assert_gives(model, batch, expected);
    ASSERT_OK(tn_quantization_new(&summary, model));
    assert_int_equal(summary->weight_count, 3);
    assert_int_equal(summary->float_layer_count, 0);

    ASSERT_OK(tn_model_save_encodings(model, path));
    options.load_encodings = path;
    ASSERT_OK(tn_model_quantize(model, NULL, &options));
    assert_gives(model, batch, expected);

    write_config(path);
    ASSERT_FAILS(tn_model_quantize(model, NULL, &options), TN_ERROR_FORMAT, "$.version");
    options.load_encodings = NULL;
    options.config = path;
    ASSERT_OK(tn_model_quantize(model, loader, &options));
    assert_gives(model, batch, expected);

    unlink(path);
    tn_quantization_free(summary);
    tn_loader_free(loader);
    tn_dataset_free(dataset);
    tn_batch_free(batch);
    tn_model_free(model);
    tn_context_free(context);
}

TEST(a_grid_that_starts_at_zero_gets_its_clamp_back_once) {
    for (int top = 5; top <= 6; top++) {
        tn_context *context;
        tn_model *model;
        ASSERT_OK(tn_context_new(&context, NULL));
        ASSERT_OK(tn_model_new(&model, context, &(tn_shape){1, {4}}, "dense:3", NULL));
        const edge *output = model->graph->outputs.items[0];
        tn_quantizer q = {.size = sizeof q,
                          .enabled = true,
                          .bits = 8,
                          .channels = 1,
                          .scale = &(float){(float)top / 255},
                          .zero_point = &(int32_t){0}};
        ASSERT_OK(tn_model_set_quantizer(model, output->name, &q));
        ASSERT_OK(restore_clamps(model->graph));
        ASSERT_OK(restore_clamps(model->graph));
        assert_true(node_is(output->producer, top == 6 ? "Clip" : "Relu"));
        assert_true(node_is(output->producer->inputs[0]->producer, "Gemm"));
        tn_model_free(model);
        tn_context_free(context);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_histogram_does_not_depend_on_how_it_grew),
        cmocka_unit_test(a_sampling_histogram_keeps_the_shares_and_the_extremes),
        cmocka_unit_test(extreme_numbers_give_a_usable_encoding),
        cmocka_unit_test(every_way_to_quantize_keeps_the_outputs),
        cmocka_unit_test(a_grid_that_starts_at_zero_gets_its_clamp_back_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
