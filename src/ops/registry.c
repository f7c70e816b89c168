/* Every operator that thinnet has, in a sorted table for binary search. */
#include <thinnet/operators.h>

#include <stdlib.h>
#include <string.h>

#include "ops/operator.h"

/* In strcmp()'s order of their ONNX names. */
#define OPERATORS(X)                                                                               \
    X(op_abs)                                                                                      \
    X(op_add)                                                                                      \
    X(op_and)                                                                                      \
    X(op_arg_max)                                                                                  \
    X(op_arg_min)                                                                                  \
    X(op_attention)                                                                                \
    X(op_average_pool)                                                                             \
    X(op_batch_normalization)                                                                      \
    X(op_cast)                                                                                     \
    X(op_cast_like)                                                                                \
    X(op_ceil)                                                                                     \
    X(op_celu)                                                                                     \
    X(op_clip)                                                                                     \
    X(op_concat)                                                                                   \
    X(op_constant)                                                                                 \
    X(op_constant_of_shape)                                                                        \
    X(op_conv)                                                                                     \
    X(op_conv_transpose)                                                                           \
    X(op_cos)                                                                                      \
    X(op_cum_sum)                                                                                  \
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
    X(op_flatten)                                                                                  \
    X(op_floor)                                                                                    \
    X(op_gru)                                                                                      \
    X(op_gather)                                                                                   \
    X(op_gather_elements)                                                                          \
    X(op_gather_nd)                                                                                \
    X(op_gelu)                                                                                     \
    X(op_gemm)                                                                                     \
    X(op_global_average_pool)                                                                      \
    X(op_global_max_pool)                                                                          \
    X(op_greater)                                                                                  \
    X(op_greater_or_equal)                                                                         \
    X(op_group_normalization)                                                                      \
    X(op_hard_sigmoid)                                                                             \
    X(op_hard_swish)                                                                               \
    X(op_identity)                                                                                 \
    X(op_instance_normalization)                                                                   \
    X(op_is_inf)                                                                                   \
    X(op_is_nan)                                                                                   \
    X(op_lrn)                                                                                      \
    X(op_lstm)                                                                                     \
    X(op_layer_normalization)                                                                      \
    X(op_leaky_relu)                                                                               \
    X(op_less)                                                                                     \
    X(op_less_or_equal)                                                                            \
    X(op_log)                                                                                      \
    X(op_log_softmax)                                                                              \
    X(op_lp_normalization)                                                                         \
    X(op_mat_mul)                                                                                  \
    X(op_max)                                                                                      \
    X(op_max_pool)                                                                                 \
    X(op_mean)                                                                                     \
    X(op_min)                                                                                      \
    X(op_mish)                                                                                     \
    X(op_mod)                                                                                      \
    X(op_mul)                                                                                      \
    X(op_neg)                                                                                      \
    X(op_not)                                                                                      \
    X(op_one_hot)                                                                                  \
    X(op_or)                                                                                       \
    X(op_prelu)                                                                                    \
    X(op_pad)                                                                                      \
    X(op_pow)                                                                                      \
    X(op_quantize_linear)                                                                          \
    X(op_rms_normalization)                                                                        \
    X(op_rnn)                                                                                      \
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
    X(op_round)                                                                                    \
    X(op_scatter_elements)                                                                         \
    X(op_scatter_nd)                                                                               \
    X(op_selu)                                                                                     \
    X(op_shape)                                                                                    \
    X(op_sigmoid)                                                                                  \
    X(op_sign)                                                                                     \
    X(op_sin)                                                                                      \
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
    X(op_tanh)                                                                                     \
    X(op_thresholded_relu)                                                                         \
    X(op_tile)                                                                                     \
    X(op_transpose)                                                                                \
    X(op_trilu)                                                                                    \
    X(op_unsqueeze)                                                                                \
    X(op_where)                                                                                    \
    X(op_xor)

#define DECLARE(name) extern const op_def name;
#define ADDRESS(name) &(name),

OPERATORS(DECLARE)
static const op_def *const operators[] = {OPERATORS(ADDRESS)};

static int by_name(const void *name, const void *entry) {
    return strcmp(name, (*(const op_def *const *)entry)->name);
}

const op_def *operator_find(const node *n) {
    if (n->domain && n->domain[0])
        return NULL;
    const op_def *const *found =
        bsearch(n->op_type, operators, COUNT_OF(operators), sizeof *operators, by_name);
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
