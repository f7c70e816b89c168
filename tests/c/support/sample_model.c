#include "support/sample_model.h"

#include <pthread.h>

#include "base/checked.h"
#include "base/random.h"
#include "graph/shape.h"
#include "support/testing.h"

static float series[MOST_SAMPLES * SAMPLE_FEATURES];

static void draw_series(void) {
    for (size_t i = 0; i < COUNT_OF(series); i++)
        series[i] = random_normal(7, i);
}

tn_batch *sample_inputs_new(int64_t samples) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_series);
    tn_batch *batch;
    ASSERT_OK(tn_batch_new(&batch));
    ASSERT_OK(
        tn_batch_set(batch, "input", &(tn_tensor){TN_FLOAT32, 0, SHAPE(samples, 8, 4, 4), series}));
    return batch;
}

tn_context *context_with_threads(int threads) {
    tn_context_options options;
    tn_context_options_init(&options, sizeof options);
    options.threads = threads;
    tn_context *context;
    ASSERT_OK(tn_context_new(&context, &options));
    return context;
}

static void quantize(tn_model *model, tn_context *context) {
    static int64_t labels[MOST_SAMPLES];
    tn_batch *arrays = sample_inputs_new(8);
    ASSERT_OK(tn_batch_set(arrays, "y", &(tn_tensor){TN_INT64, 0, SHAPE(8), labels}));
    tn_dataset *data;
    tn_loader *loader;
    ASSERT_OK(tn_dataset_new(&data, context, arrays, arrays, NULL));
    ASSERT_OK(tn_loader_new(&loader, data, model, NULL));
    ASSERT_OK(tn_model_quantize(model, loader, NULL));
    tn_loader_free(loader);
    tn_dataset_free(data);
    tn_batch_free(arrays);
}

tn_model *sample_model_new(tn_context *context, model_form form) {
    tn_model *model;
    ASSERT_OK(tn_model_new(&model, context, &SHAPE(8, 4, 4),
                           "conv:16:1,bn,relu,flatten,dense:160,relu,dense:128,relu,dense:5",
                           NULL));
    if (form == FORM_PRUNED || form == FORM_PRUNED_AND_QUANTIZED) {
        tn_prune_options options;
        tn_prune_options_init(&options, sizeof options);
        options.sparsity = 0.95;
        options.include = (const char *[]){"fc*"};
        options.include_count = 1;
        ASSERT_OK(tn_model_prune(model, &options));
    }
    if (form >= FORM_QUANTIZED)
        quantize(model, context);
    return model;
}
