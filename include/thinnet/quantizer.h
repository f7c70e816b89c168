/* Quantizers: constraints that keep a weight or an activation on a grid of integers. Whatever reads
 * the tensor, in training too, sees what QuantizeLinear and DequantizeLinear would make of it:
 *
 *     scale * (clamp(round(x / scale) + zero_point, lowest, highest) - zero_point)
 *
 * Halves round to even. Gradients pass straight through where nothing was clamped. */
#ifndef THINNET_QUANTIZER_H
#define THINNET_QUANTIZER_H

#include <thinnet/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* With the integers that each has at 8 bits. All but the first have a zero point of 0. */
typedef enum tn_symmetry {
    TN_ASYMMETRIC = 0,        /* 0 to 255 */
    TN_SYMMETRIC = 1,         /* -128 to 127 */
    TN_SYMMETRIC_STRICT = 2,  /* -127 to 127 */
    TN_SYMMETRIC_UNSIGNED = 3 /* 0 to 255 */
} tn_symmetry;

typedef enum tn_range {
    TN_RANGE_FIXED = 0,
    TN_RANGE_LEARNED = 1, /* Trains, as parameters of the kind TN_PARAMETER_RANGE. */
    TN_RANGE_TRACKED = 2, /* For a parameter: always spans its values as they are now. */
    /* For an activation: 8 asymmetric bits that span it in each call, as DynamicQuantizeLinear's
     * do. Only a MatMul or Gemm that can then multiply integers reads it rounded: one whose matrix
     * has at most 8 bits, with one scale in all or for each output. */
    TN_RANGE_DYNAMIC = 3
} tn_range;

typedef struct tn_quantizer {
    size_t size;
    const char *tensor; /* The name of its tensor. Not read when setting. */
    bool enabled;       /* Default true. If not, it has no effect and is not saved. */
    int bits;           /* 2 to 16; default 8. */
    tn_symmetry symmetry;
    tn_range range;
    /* The integers in use. When setting, two zeros stand for all that the above allow. */
    int32_t lowest, highest;
    /* The number of encodings. Default 1, for the whole tensor; else the size of `axis`, or the
     * number of all blocks. */
    size_t channels;
    int axis;
    const float *scale;        /* Not read when setting a tracked or dynamic range. */
    const int32_t *zero_point; /* Likewise. When setting, NULL stands for zeros. */
    /* For a weight: unless 0, each this many elements along `axis` share an encoding, and the last
     * block may be short. The encodings then have the weight's shape, with the number of blocks for
     * the size of `axis`, as in DequantizeLinear. Their range cannot be learned. */
    size_t block_size;
} tn_quantizer;

TN_API void tn_quantizer_init(tn_quantizer *settings, size_t size);

/* Both give NULL if there is none. The result has the encoding as of this call, and lasts until
 * that quantizer is set or the graph is edited. */
TN_API size_t tn_model_quantizer_count(const tn_model *model);
TN_API const tn_quantizer *tn_model_quantizer(const tn_model *model, size_t index);
TN_API const tn_quantizer *tn_model_find_quantizer(const tn_model *model, const char *tensor);

/* Hangs a copy on any float tensor of the graph, in place of the one that it had. NULL removes it.
 * Where a learned range comes or goes, so do parameters, and that counts as an edit of the graph.
 */
TN_API tn_status tn_model_set_quantizer(tn_model *model, const char *tensor,
                                        const tn_quantizer *settings);

#ifdef __cplusplus
}
#endif
#endif
