/* Making networks, and giving a trained one a new head.
 *
 * `layers` is a list such as "conv:32:3,bn,relu,maxpool:2,flatten,dense:128,relu,dense:10". An item
 * is a name and its numbers, then any options, as in "conv:64:3:stride=2:l2=1e-4". docs/models.md
 * lists them all. */
#ifndef THINNET_LAYERS_H
#define THINNET_LAYERS_H

#include <thinnet/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_layers_options {
    size_t size;
    uint64_t seed;
    /* How weights are drawn where a layer has no `init=`: "pytorch" (the default, also for NULL),
     * "glorot_uniform", "glorot_normal", "he_uniform", "he_normal" or "zeros". */
    const char *initializer;
} tn_layers_options;

TN_API void tn_layers_options_init(tn_layers_options *options, size_t size);

/* A network from "input" to "output", with an open batch axis. `input_shape` is one sample's, with
 * channels first. */
TN_API tn_status tn_model_new(tn_model **out, tn_context *context, const tn_shape *input_shape,
                              const char *layers, const tn_layers_options *options);

/* "lenet-300-100", "small-cnn" or "resnet-18", ending in logits. A NULL `input_shape` is the
 * architecture's own (3x32x32 for resnet-18, else 1x28x28), and 0 `classes` stands for 10. */
TN_API tn_status tn_model_new_architecture(tn_model **out, tn_context *context, const char *name,
                                           const tn_shape *input_shape, int classes,
                                           const tn_layers_options *options);

/* The two edits below leave the model as it was if they fail. They refuse a model that a trainer
 * holds. */

/* Makes `tensor` the only output, and drops all that it does not need. NULL cuts off the classifier
 * behind the main output; a model with no classifier is kept whole. */
TN_API tn_status tn_model_cut(tn_model *model, const char *tensor);
/* Adds layers to a model with one output, which theirs replaces. Their names start with "head.". */
TN_API tn_status tn_model_add_layers(tn_model *model, const char *layers,
                                     const tn_layers_options *options);

#ifdef __cplusplus
}
#endif
#endif
