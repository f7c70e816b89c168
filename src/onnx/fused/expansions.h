/* Each spells out one of ONNX Runtime's operators, or a few that are alike, as its kernel for the
 * CPU computes it. The table in fused.c names them. */
#ifndef ONNX_FUSED_EXPANSIONS_H
#define ONNX_FUSED_EXPANSIONS_H

#include "onnx/fused/formulas.h"

#define CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"

/* attention.c */
void expand_attention(speller *s);
void expand_quantized_attention(speller *s);
void expand_multi_head_attention(speller *s);

/* group_query.c */
void expand_group_query_attention(speller *s);
void expand_rotary_embedding(speller *s);

/* normalizations.c */
void expand_simplified_normalization(speller *s);
void expand_skip_normalization(speller *s);
void expand_embedding(speller *s);
void expand_quantized_embedding(speller *s);

/* layers.c */
void expand_gelu(speller *s);
void expand_quick_gelu(speller *s);
void expand_fused_matmul(speller *s);
void expand_fused_gemm(speller *s);
void expand_fused_conv(speller *s);

/* blocks.c */
void expand_block_product(speller *s);
void expand_block_lookup(speller *s);

/* qlinear.c */
void expand_converter(speller *s);
void expand_qlinear_conv(speller *s);
void expand_qlinear_matmul(speller *s);
void expand_qlinear_gemm(speller *s);
void expand_qlinear_arithmetic(speller *s);
void expand_qlinear_activation(speller *s);
void expand_qlinear_softmax(speller *s);
void expand_qlinear_pool(speller *s);
void expand_channels_last_max_pool(speller *s);
void expand_qlinear_concat(speller *s);
void expand_qlinear_where(speller *s);

/* integer_products.c */
void expand_dynamic_matmul(speller *s);
void expand_matmul_to_float(speller *s);

#endif
