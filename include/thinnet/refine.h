/* Ways to lose less to quantization without training, and a measure of where the loss comes from.
 * Equalize before quantizers are placed; use the others after they are calibrated.
 *
 * Each call reads the first samples of the loader's current epoch, several times over, and leaves
 * the loader where it was. None needs labels. A call that is cancelled leaves a sound model, with
 * the layers that were done so far changed. */
#ifndef THINNET_REFINE_H
#define THINNET_REFINE_H

#include <thinnet/loss.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `done` grows from 0 to 1 over the call. `layer` is the one being worked on, or NULL. Any status
 * but TN_OK, such as TN_CANCELLED, ends the call with that status. */
typedef tn_status (*tn_refine_callback)(double done, const char *layer, void *payload);

typedef struct tn_refine_options {
    size_t size;
    size_t samples; /* The most that are read. Default 512. */
    tn_refine_callback callback;
    void *payload;

    /* For AdaRound. */
    int64_t iterations;  /* For each layer. Default 1,000. */
    size_t memory_bytes; /* The most that is kept of the layers' inputs, by sensitivity too. Default
                            512 MiB. */
    uint64_t seed;

    /* For sensitivity: score the model without each layer's quantizers, not with them alone. */
    bool leave_out;
} tn_refine_options;

TN_API void tn_refine_options_init(tn_refine_options *options, size_t size);

/* In the next three, `layers` may be NULL, and else gets how many layers were changed. */

/* Cross-layer equalization: folds batch norm, rescales the channels between layers so that their
 * weights have like ranges, and moves high biases into the next layer. The float outputs stay as
 * they were. The loader shows what ReLU6 and the biases allow; with NULL, both are left alone. */
TN_API tn_status tn_model_equalize(tn_model *model, tn_loader *loader,
                                   const tn_refine_options *options, size_t *layers);

/* Takes the mean error that rounding its weights causes out of each layer's bias, adding a bias if
 * need be. Call it once, and not before AdaRound, which leaves no such error. */
TN_API tn_status tn_model_correct_biases(tn_model *model, tn_loader *loader,
                                         const tn_refine_options *options, size_t *layers);

/* AdaRound: learns for each quantized weight whether to round up or down, so that its layer's
 * output stays close to the float model's. The weights end on their grid, and a tracked range
 * becomes fixed. Pruned weights stay zero, and clustered tensors are left as they are. */
TN_API tn_status tn_model_adaround(tn_model *model, tn_loader *loader,
                                   const tn_refine_options *options, size_t *layers);

/* How the model does with some of its quantizers. */
typedef struct tn_sensitivity_score {
    const char *name; /* The layer's, or "float", "weights", "activations" or "all". */
    /* A layer's quantizers: those of its parameters and of the tensors that it leads to. */
    size_t tensor_count;
    const char *const *tensors;
    /* The main output's signal to quantization noise ratio in decibels, on the logits if it has
     * any. Infinite if nothing changed. */
    double sqnr;
    const tn_metrics *metrics; /* NULL if the data has no labels. */
} tn_sensitivity_score;

typedef struct tn_sensitivity {
    const tn_sensitivity_score *none, *weights, *activations, *all;
    size_t layer_count;
    const tn_sensitivity_score *const *layers; /* In the graph's order. */
} tn_sensitivity;

/* Scores the enabled quantizers, together and a layer at a time. The model does not change. */
TN_API tn_status tn_sensitivity_new(tn_sensitivity **out, const tn_model *model, tn_loader *loader,
                                    const tn_refine_options *options);
TN_API void tn_sensitivity_free(tn_sensitivity *sensitivity);

#ifdef __cplusplus
}
#endif
#endif
