/* Every operator that thinnet has, in a sorted table for binary search. */
#include <thinnet/operators.h>

#include <stdlib.h>
#include <string.h>

#include "ops/operator.h"

/* In strcmp()'s order of their ONNX names. */
#define OPERATORS(X)                                                                               \
    X(op_abs)                                                                                      \
    X(op_acos)                                                                                     \
    X(op_acosh)                                                                                    \
    X(op_add)                                                                                      \
    X(op_affine_grid)                                                                              \
    X(op_and)                                                                                      \
    X(op_arg_max)                                                                                  \
    X(op_arg_min)                                                                                  \
    X(op_asin)                                                                                     \
    X(op_asinh)                                                                                    \
    X(op_atan)                                                                                     \
    X(op_atanh)                                                                                    \
    X(op_attention)                                                                                \
    X(op_average_pool)                                                                             \
    X(op_batch_normalization)                                                                      \
    X(op_bernoulli)                                                                                \
    X(op_bit_cast)                                                                                 \
    X(op_bit_shift)                                                                                \
    X(op_bitwise_and)                                                                              \
    X(op_bitwise_not)                                                                              \
    X(op_bitwise_or)                                                                               \
    X(op_bitwise_xor)                                                                              \
    X(op_blackman_window)                                                                          \
    X(op_cast)                                                                                     \
    X(op_cast_like)                                                                                \
    X(op_ceil)                                                                                     \
    X(op_celu)                                                                                     \
    X(op_center_crop_pad)                                                                          \
    X(op_clip)                                                                                     \
    X(op_col2im)                                                                                   \
    X(op_compress)                                                                                 \
    X(op_concat)                                                                                   \
    X(op_constant)                                                                                 \
    X(op_constant_of_shape)                                                                        \
    X(op_conv)                                                                                     \
    X(op_conv_transpose)                                                                           \
    X(op_cos)                                                                                      \
    X(op_cosh)                                                                                     \
    X(op_cum_prod)                                                                                 \
    X(op_cum_sum)                                                                                  \
    X(op_dft)                                                                                      \
    X(op_depth_to_space)                                                                           \
    X(op_dequantize_linear)                                                                        \
    X(op_div)                                                                                      \
    X(op_dropout)                                                                                  \
    X(op_dynamic_quantize_linear)                                                                  \
    X(op_einsum)                                                                                   \
    X(op_elu)                                                                                      \
    X(op_equal)                                                                                    \
    X(op_erf)                                                                                      \
    X(op_exp)                                                                                      \
    X(op_expand)                                                                                   \
    X(op_eye_like)                                                                                 \
    X(op_flatten)                                                                                  \
    X(op_floor)                                                                                    \
    X(op_gru)                                                                                      \
    X(op_gather)                                                                                   \
    X(op_gather_elements)                                                                          \
    X(op_gather_nd)                                                                                \
    X(op_gelu)                                                                                     \
    X(op_gemm)                                                                                     \
    X(op_global_average_pool)                                                                      \
    X(op_global_lp_pool)                                                                           \
    X(op_global_max_pool)                                                                          \
    X(op_greater)                                                                                  \
    X(op_greater_or_equal)                                                                         \
    X(op_grid_sample)                                                                              \
    X(op_group_normalization)                                                                      \
    X(op_hamming_window)                                                                           \
    X(op_hann_window)                                                                              \
    X(op_hard_sigmoid)                                                                             \
    X(op_hard_swish)                                                                               \
    X(op_hardmax)                                                                                  \
    X(op_identity)                                                                                 \
    X(op_if)                                                                                       \
    X(op_instance_normalization)                                                                   \
    X(op_is_inf)                                                                                   \
    X(op_is_nan)                                                                                   \
    X(op_lrn)                                                                                      \
    X(op_lstm)                                                                                     \
    X(op_layer_normalization)                                                                      \
    X(op_leaky_relu)                                                                               \
    X(op_less)                                                                                     \
    X(op_less_or_equal)                                                                            \
    X(op_linear_attention)                                                                         \
    X(op_log)                                                                                      \
    X(op_log_softmax)                                                                              \
    X(op_loop)                                                                                     \
    X(op_lp_normalization)                                                                         \
    X(op_lp_pool)                                                                                  \
    X(op_mat_mul)                                                                                  \
    X(op_max)                                                                                      \
    X(op_max_pool)                                                                                 \
    X(op_max_unpool)                                                                               \
    X(op_mean)                                                                                     \
    X(op_mean_variance_normalization)                                                              \
    X(op_mel_weight_matrix)                                                                        \
    X(op_min)                                                                                      \
    X(op_mish)                                                                                     \
    X(op_mod)                                                                                      \
    X(op_mul)                                                                                      \
    X(op_multinomial)                                                                              \
    X(op_neg)                                                                                      \
    X(op_non_max_suppression)                                                                      \
    X(op_non_zero)                                                                                 \
    X(op_not)                                                                                      \
    X(op_one_hot)                                                                                  \
    X(op_or)                                                                                       \
    X(op_prelu)                                                                                    \
    X(op_pad)                                                                                      \
    X(op_pow)                                                                                      \
    X(op_quantize_linear)                                                                          \
    X(op_rms_normalization)                                                                        \
    X(op_rnn)                                                                                      \
    X(op_random_normal)                                                                            \
    X(op_random_normal_like)                                                                       \
    X(op_random_uniform)                                                                           \
    X(op_random_uniform_like)                                                                      \
    X(op_range)                                                                                    \
    X(op_reciprocal)                                                                               \
    X(op_reduce_l1)                                                                                \
    X(op_reduce_l2)                                                                                \
    X(op_reduce_log_sum)                                                                           \
    X(op_reduce_log_sum_exp)                                                                       \
    X(op_reduce_max)                                                                               \
    X(op_reduce_mean)                                                                              \
    X(op_reduce_min)                                                                               \
    X(op_reduce_prod)                                                                              \
    X(op_reduce_sum)                                                                               \
    X(op_reduce_sum_square)                                                                        \
    X(op_relu)                                                                                     \
    X(op_reshape)                                                                                  \
    X(op_resize)                                                                                   \
    X(op_reverse_sequence)                                                                         \
    X(op_roi_align)                                                                                \
    X(op_rotary_embedding)                                                                         \
    X(op_round)                                                                                    \
    X(op_stft)                                                                                     \
    X(op_scan)                                                                                     \
    X(op_scatter_elements)                                                                         \
    X(op_scatter_nd)                                                                               \
    X(op_selu)                                                                                     \
    X(op_shape)                                                                                    \
    X(op_shrink)                                                                                   \
    X(op_sigmoid)                                                                                  \
    X(op_sign)                                                                                     \
    X(op_sin)                                                                                      \
    X(op_sinh)                                                                                     \
    X(op_size)                                                                                     \
    X(op_slice)                                                                                    \
    X(op_softmax)                                                                                  \
    X(op_softplus)                                                                                 \
    X(op_softsign)                                                                                 \
    X(op_space_to_depth)                                                                           \
    X(op_split)                                                                                    \
    X(op_sqrt)                                                                                     \
    X(op_squeeze)                                                                                  \
    X(op_sub)                                                                                      \
    X(op_sum)                                                                                      \
    X(op_swish)                                                                                    \
    X(op_tan)                                                                                      \
    X(op_tanh)                                                                                     \
    X(op_tensor_scatter)                                                                           \
    X(op_thresholded_relu)                                                                         \
    X(op_tile)                                                                                     \
    X(op_top_k)                                                                                    \
    X(op_transpose)                                                                                \
    X(op_trilu)                                                                                    \
    X(op_unsqueeze)                                                                                \
    X(op_where)                                                                                    \
    X(op_xor)                                                                                      \
    X(op_ml_array_feature_extractor)                                                               \
    X(op_ml_binarizer)                                                                             \
    X(op_ml_feature_vectorizer)                                                                    \
    X(op_ml_imputer)                                                                               \
    X(op_ml_normalizer)                                                                            \
    X(op_ml_one_hot_encoder)                                                                       \
    X(op_ml_scaler)                                                                                \
    X(op_ml_zip_map)

#define DECLARE(name) extern const op_def name;
#define ADDRESS(name) &(name),

OPERATORS(DECLARE)
DECLARE(op_subgraph_entry) /* In no file: see graph/subgraph.h. */
static const op_def *const operators[] = {OPERATORS(ADDRESS)};

/* An operator of another domain is named "domain.Type". */
static int by_name(const void *key, const void *entry) {
    const node *n = key;
    const char *name = (*(const op_def *const *)entry)->name;
    if (!n->domain || !n->domain[0])
        return strcmp(n->op_type, name);
    size_t length = strlen(n->domain);
    int order = strncmp(n->domain, name, length);
    order = order ? order : '.' - name[length];
    return order ? order : strcmp(n->op_type, name + length + 1);
}

const op_def *operator_find(const node *n) {
    if (n->subgraph)
        return &op_subgraph_entry;
    const op_def *const *found =
        bsearch(n, operators, COUNT_OF(operators), sizeof *operators, by_name);
    return found ? *found : NULL;
}

size_t tn_operator_count(void) {
    return COUNT_OF(operators);
}

const char *tn_operator_name(size_t index) {
    return index < COUNT_OF(operators) ? operators[index]->name : NULL;
}

const char *tn_operator_limits(size_t index) {
    return index < COUNT_OF(operators) ? operators[index]->limits : NULL;
}
