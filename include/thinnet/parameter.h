/* A model's parameters, by the names and in the layouts that its file gives them. Reads and
 * writes copy, and `count` must be the parameter's number of elements, pruned ones included. */
#ifndef THINNET_PARAMETER_H
#define THINNET_PARAMETER_H

#include <thinnet/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_parameter_kind {
    TN_PARAMETER_WEIGHT = 0,    /* The kernel of a convolution or dense layer. */
    TN_PARAMETER_EMBEDDING = 1, /* A table that is looked up by index. */
    TN_PARAMETER_BIAS = 2,      /* Added to a tensor. */
    TN_PARAMETER_SCALE = 3,     /* Multiplies a tensor, as in a normalization. */
    TN_PARAMETER_STATISTIC = 4, /* A running mean or variance. It has no gradient. */
    TN_PARAMETER_OTHER = 5,
    TN_PARAMETER_RANGE = 6 /* Part of a quantizer's learned range. */
} tn_parameter_kind;

typedef struct tn_parameter_info {
    const char *name;
    const char *layer; /* The name of the first node that uses it. */
    tn_parameter_kind kind;
    tn_shape shape;
    size_t count;     /* Elements in all. */
    size_t survivors; /* Elements that the mask keeps; `count` without a mask. */
    bool frozen;
    /* Why pruning passes over this weight unless told to include it; NULL if it does not. An
     * embedding also has to be asked for. */
    const char *dense_reason;
    float l1, l2; /* Penalties l1 * sum(|w|) + l2 * sum(w^2), added to the training loss. */
    /* The most distinct values that it takes, or 0 if it is not clustered. Once its channels were
     * scaled or quantized apart, that holds for each channel. */
    size_t clusters;
    /* What it is, if it was designed and not learned, as a filter bank is; else NULL. It is then
     * loaded frozen, keeps its channels while it is, and is neither pruned nor clustered. A pattern
     * thaws or includes it only if that has no wildcard. */
    const char *fixed_reason;
    /* It is frozen, in saved files too, keeps its channels and is neither pruned nor clustered,
     * until any pattern thaws it. */
    bool locked;
    /* The name that the model's author gave its layer, as "encoder.layer.0.output.dense"; NULL if
     * the file does not tell. Whatever takes a layer's name takes this too. */
    const char *module;
} tn_parameter_info;

/* Both give NULL if there is none. The result stays current until the graph is edited. */
TN_API size_t tn_model_parameter_count(const tn_model *model);
TN_API const tn_parameter_info *tn_model_parameter(const tn_model *model, size_t index);
TN_API const tn_parameter_info *tn_model_find_parameter(const tn_model *model, const char *name);

TN_API tn_status tn_model_get_values(const tn_model *model, const char *name, float *values,
                                     size_t count);
/* The mask holds: pruned elements stay zero whatever `values` has for them. Values that are more
 * than the parameter's `clusters` end that constraint, with a warning. */
TN_API tn_status tn_model_set_values(tn_model *model, const char *name, const float *values,
                                     size_t count);

/* One byte an element: 1 survives, 0 is pruned. */
TN_API tn_status tn_model_get_mask(const tn_model *model, const char *name, uint8_t *mask,
                                   size_t count);
/* NULL removes the mask. An element that comes back starts from zero. */
TN_API tn_status tn_model_set_mask(tn_model *model, const char *name, const uint8_t *mask,
                                   size_t count);

/* Freezes or thaws the parameters whose name, or whose layer's name, matches the shell pattern
 * `glob`, in which {0..5} stands for any of those numbers; see `fixed_reason` for the exception. A
 * pattern that matches nothing is an error. */
TN_API tn_status tn_model_set_frozen(tn_model *model, const char *glob, bool frozen);
/* Sets the penalties of the parameters that `glob` matches, in the same way. */
TN_API tn_status tn_model_set_penalty(tn_model *model, const char *glob, float l1, float l2);
/* These make one parameter as `fixed_reason` and `locked` describe. */
TN_API tn_status tn_model_fix(tn_model *model, const char *name);
TN_API tn_status tn_model_lock(tn_model *model, const char *name);
/* Says that a float initializer was learned, whatever it looks like. A scalar or a normalization of
 * the input becomes a parameter, and a fixed one is thawed. Saved files keep that. */
TN_API tn_status tn_model_mark_learned(tn_model *model, const char *name);

/* Makes plain parameters of the weights that the graph computes, as under weight_norm or
 * torch.nn.utils.prune, so that they can be pruned, clustered and quantized. The outputs stay the
 * same. This edits the graph if there are any. The jobs that need it do it by themselves. */
TN_API tn_status tn_model_fold_weights(tn_model *model);

/* The share of exact zeros among all elements of the weights, computed ones included. */
TN_API double tn_model_sparsity(const tn_model *model);

#ifdef __cplusplus
}
#endif
#endif
