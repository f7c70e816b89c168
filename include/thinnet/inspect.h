/* What a model is made of and what running it takes, worked out without running it. */
#ifndef THINNET_INSPECT_H
#define THINNET_INSPECT_H

#include <thinnet/parameter.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_inspect_options {
    size_t size;
    size_t batch; /* Default 1. */
    /* One sample's shape, without the batch axis, for inputs that leave sizes open. */
    const tn_shape *input_shape;
    int optimizer_slots; /* Floats of optimizer state for each weight. Default 2, as Adam. */
    /* Leaves out memory, kernels and gradients, as finding those takes the time and memory of
     * preparing to run and to train. Bytes, times, blocks and the texts go with them. */
    bool layers_only;
} tn_inspect_options;

/* A node of the graph. */
typedef struct tn_layer_info {
    const char *name;
    const char *op_type;
    const char *output; /* The name of its first output. */
    tn_shape shape;     /* Of that output; rank -1 if unknown. */
    uint64_t parameters;
    uint64_t weights, zeros; /* Elements of its weight tensor, and those that are zero. */
    uint64_t macs;           /* Multiply-adds for one sample, counting zeros too. */
    /* Of the quantizers on its weight and on its first output; 0 where there is none. */
    int weight_bits, output_bits;
    size_t block_size;      /* Of the quantizer on its weight; 0 unless that has blocks. */
    bool has_dynamic_input; /* It reads its input through a quantizer with a dynamic range. */
    const char *module;     /* That of its parameters, or NULL; see tn_parameter_info. */
    uint64_t bytes;         /* Of its tensors in the file. One that is shared counts once. */
    double seconds;         /* Its part of the inspection's. */
} tn_layer_info;

/* The layers with weights whose names differ only in their numbers, together. */
typedef struct tn_block {
    const char *name;    /* A pattern that matches them, as "encoder.layer.{0..5}.output.dense". */
    const char *op_type; /* Of the first. */
    size_t layers;
    uint64_t parameters, weights, zeros, bytes;
    double seconds;
    int fewest_bits, most_bits; /* Of their weights, quantized or not. */
    size_t block_size;          /* These two are as in tn_layer_info, if they hold for all. */
    bool has_dynamic_input;
} tn_block;

/* Something that is named, with the reason why. */
typedef struct tn_finding {
    const char *name;
    const char *reason;
} tn_finding;

/* How many of a plan's nodes run on one kernel. */
typedef struct tn_kernel_use {
    const char *name;
    size_t nodes;
} tn_kernel_use;

typedef struct tn_inspection {
    uint64_t parameters;
    double sparsity;
    /* Why the figures that depend on shapes are 0, or NULL if they are known. */
    const char *shapes_unknown;
    uint64_t macs;           /* For one sample, counting zeros too. */
    uint64_t effective_macs; /* Skipping zero weights. */
    /* The peak memory of a process that loads the model and takes steps, a data set aside. */
    uint64_t inference_bytes, training_bytes;

    size_t layer_count;
    const tn_layer_info *const *layers;
    size_t unsupported_count; /* One for each operator type. */
    const tn_finding *const *unsupported;
    size_t no_gradient_count; /* Parameters that should train but that no output reaches. */
    const tn_finding *const *no_gradient;
    size_t inference_kernel_count;
    const tn_kernel_use *const *inference_kernels;
    size_t training_kernel_count;
    const tn_kernel_use *const *training_kernels;

    const char *description; /* What kind of network it is. */
    /* As estimated for ONNX Runtime on one core, and for which call: "at batch 1", or "on 32
     * tokens" where sizes are open. They are 0 and NULL if the model runs at no usual size. */
    double seconds;
    const char *call;
    size_t block_count; /* In the graph's order. */
    const tn_block *const *blocks;
    const char *suggestion; /* The command to try; NULL if there is nothing to compress. */
    const char *summary;    /* One screen of text, as `thinnet inspect` prints it. */
} tn_inspection;

TN_API void tn_inspect_options_init(tn_inspect_options *options, size_t size);
TN_API tn_status tn_inspection_new(tn_inspection **out, tn_model *model,
                                   const tn_inspect_options *options);
TN_API void tn_inspection_free(tn_inspection *inspection);

#ifdef __cplusplus
}
#endif
#endif
