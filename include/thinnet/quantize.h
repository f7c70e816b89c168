/* Quantizing a whole model: folding batch norm, placing quantizers and finding their ranges. A
 * trainer then fine-tunes through them, and tn_model_save() writes integers. */
#ifndef THINNET_QUANTIZE_H
#define THINNET_QUANTIZE_H

#include <thinnet/data.h>
#include <thinnet/inspect.h>
#include <thinnet/quantizer.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In place of a number of bits. */
#define TN_STAY_FLOAT 32

/* Moves into each convolution and dense layer what scales and shifts its channels:
 * BatchNormalization, and Add, Sub, Mul and Div by constants, also behind Transposes. A MatMul of
 * two matrices becomes a Gemm to take its bias. Casts and Transposes that cancel go too. A dense
 * layer that is spelled otherwise, as MatMul(W, x) or an Einsum, becomes rows times a matrix.
 *
 * Outputs stay the same, up to rounding. Masks stay, and a quantized weight keeps its integers and
 * gets a scale for each channel. Batch norm that follows an activation stays where it is. */
TN_API tn_status tn_model_fold_batch_norm(tn_model *model);
/* Moves each Add, Sub, Mul and Div by a constant that `original` lacks into the dense layers before
 * or behind it, as those that standardize columns and targets. Outputs stay the same, up to
 * rounding, and parameters keep their names, shapes and masks. A node that no layer can take
 * without a new bias stays. */
TN_API tn_status tn_model_fold_scaling(tn_model *model, const tn_model *original);

/* How a range is chosen. The names and rules are AIMET's. */
typedef enum tn_scheme {
    /* TN_SCHEME_TF_ENHANCED, but TN_SCHEME_MIN_MAX for weights of more than 6 bits and for what no
     * later layer reads. */
    TN_SCHEME_AUTO = 0,
    TN_SCHEME_MIN_MAX = 1,
    TN_SCHEME_TF_ENHANCED = 2, /* The least squared error, with clipping counted thrice. */
    TN_SCHEME_PERCENTILE = 3   /* For activations; weights get TN_SCHEME_MIN_MAX. */
} tn_scheme;

typedef struct tn_calibration_options {
    size_t size;
    tn_scheme scheme;
    double percentile; /* Above 50, up to 100. Default 99.99. */
    size_t samples;    /* At most so many, from the start of an epoch. Default 512; 0: all. */
} tn_calibration_options;

/* Other widths for the layers whose name, weight, output or operator matches a shell pattern. */
typedef struct tn_layer_bits {
    const char *glob;
    int weight_bits, activation_bits; /* The second is of the output. 0 changes nothing. */
} tn_layer_bits;

/* How layers get their inputs. */
typedef enum tn_activations {
    /* tn_job_quantize() chooses for each layer. tn_model_quantize() takes this for
     * TN_ACTIVATIONS_STATIC, unless there is a `block_size`. */
    TN_ACTIVATIONS_AUTO = 0,
    TN_ACTIVATIONS_STATIC = 1, /* Integers, in ranges that are calibrated. */
    /* For dense layers, 8 bits in a range that each call finds. Other layers compute in floats. */
    TN_ACTIVATIONS_DYNAMIC = 2,
    TN_ACTIVATIONS_FLOAT = 3 /* Only weights are quantized. */
} tn_activations;

typedef struct tn_quantize_options {
    size_t size;
    int weight_bits, activation_bits; /* 2 to 16, or TN_STAY_FLOAT. 0, the default: 8. */
    const tn_layer_bits *overrides;   /* Later ones win. One that matches nothing is an error. */
    size_t override_count;

    /* The path of an AIMET runtime configuration. Without one, activations are unsigned, weights
     * are symmetric, and quantizers stand where an integer runtime needs them. */
    const char *config;
    /* These two are for use without `config`. By default each output channel has its own scale,
     * and weights keep to -63..63 where sums of 8-bit products could saturate on AVX2. */
    bool per_tensor, full_range;

    /* The path of an .encodings file, version 0.6.1, 1.0.0 or 2.0.0, that gives all quantizers.
     * It may describe the model before or after folding. The fields above are then not read. */
    const char *load_encodings;

    /* Leaves batch norm unfolded, to train on, with no quantizer between it and its layer. */
    bool keep_batch_norm;
    bool learn_ranges;
    const tn_calibration_options *calibration;

    /* These two are for use without `config`. */
    tn_activations activations;
    /* So many neighbouring inputs of a dense layer, or elements of a table's row, share a scale.
     * 0, the default: 32 for a transformer's weights of up to 4 bits, unless activations are
     * static; else no blocks. */
    size_t block_size;
} tn_quantize_options;

TN_API void tn_calibration_options_init(tn_calibration_options *options, size_t size);
TN_API void tn_quantize_options_init(tn_quantize_options *options, size_t size);

/* Folds, replaces all quantizers and calibrates the new ones. `loader` may be NULL if no
 * activation needs calibrating; its position does not change. This edits the graph. After a
 * failure the model may be folded, but has no quantizer without a range. */
TN_API tn_status tn_model_quantize(tn_model *model, tn_loader *loader,
                                   const tn_quantize_options *options);

/* Finds new ranges for the enabled quantizers that the model has, each on its own. With a NULL
 * loader, only for those of weights. Memory does not grow with the samples. */
TN_API tn_status tn_model_calibrate(tn_model *model, tn_loader *loader,
                                    const tn_calibration_options *options);

/* Writes the enabled quantizers as an .encodings file of version 1.0.0. */
TN_API tn_status tn_model_save_encodings(const tn_model *model, const char *path);

/* How far a model is quantized. */
typedef struct tn_quantization {
    size_t weight_count, activation_count; /* Of enabled quantizers. */
    size_t float_layer_count;              /* Nodes that still compute in float. */
    const tn_finding *const *float_layers;
} tn_quantization;

TN_API tn_status tn_quantization_new(tn_quantization **out, const tn_model *model);
TN_API void tn_quantization_free(tn_quantization *quantization);

#ifdef __cplusplus
}
#endif
#endif
