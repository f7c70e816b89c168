/* A network with an open batch, in each form that has kernels of its own. */
#ifndef TESTS_SAMPLE_MODEL_H
#define TESTS_SAMPLE_MODEL_H

#include <thinnet/thinnet.h>

enum {
    SAMPLE_FEATURES = 8 * 4 * 4,
    MOST_SAMPLES = 80
};

typedef enum model_form {
    FORM_DENSE,
    FORM_PRUNED,
    FORM_QUANTIZED,
    FORM_PRUNED_AND_QUANTIZED,
    FORM_COUNT
} model_form;

/* From "input", [N, 8, 4, 4], through 1x1 and dense layers to "output". */
tn_model *sample_model_new(tn_context *context, model_form form);
tn_context *context_with_threads(int threads);

/* The first `samples` of one fixed series. */
tn_batch *sample_inputs_new(int64_t samples);

#endif
