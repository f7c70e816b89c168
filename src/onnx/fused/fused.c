#include "onnx/fused/fused.h"

#include "base/memory.h"
#include "ir/builder.h"
#include "onnx/fused/expansions.h"
#include "query/constant_folding.h"

static const char MICROSOFT[] = "com.microsoft";

static const expansion EXPANSIONS[] = {
    {MICROSOFT, "Attention", expand_attention},
    {MICROSOFT, "QAttention", expand_quantized_attention},
    {MICROSOFT, "MultiHeadAttention", expand_multi_head_attention},
    {MICROSOFT, "GroupQueryAttention", expand_group_query_attention},
    {MICROSOFT, "RotaryEmbedding", expand_rotary_embedding},

    {"", "SimplifiedLayerNormalization", expand_simplified_normalization},
    {MICROSOFT, "SkipLayerNormalization SkipSimplifiedLayerNormalization",
     expand_skip_normalization},
    {MICROSOFT, "EmbedLayerNormalization", expand_embedding},
    {MICROSOFT, "QEmbedLayerNormalization", expand_quantized_embedding},

    {MICROSOFT, "BiasGelu FastGelu Gelu", expand_gelu},
    {MICROSOFT, "QuickGelu", expand_quick_gelu},
    {MICROSOFT, "FusedMatMul TransposeMatMul", expand_fused_matmul},
    {MICROSOFT, "FusedGemm", expand_fused_gemm},
    {MICROSOFT, "FusedConv", expand_fused_conv},

    {MICROSOFT, "MatMulNBits", expand_block_product},
    {MICROSOFT, "GatherBlockQuantized", expand_block_lookup},

    {MICROSOFT, "DequantizeLinear QuantizeLinear", expand_converter},
    {"", "QLinearConv", expand_qlinear_conv},
    {MICROSOFT, "QLinearConv", expand_qlinear_conv},
    {"", "QLinearMatMul", expand_qlinear_matmul},
    {MICROSOFT, "QGemm", expand_qlinear_gemm},
    {MICROSOFT, "QLinearAdd QLinearMul", expand_qlinear_arithmetic},
    {MICROSOFT, "QLinearLeakyRelu QLinearSigmoid", expand_qlinear_activation},
    {MICROSOFT, "QLinearSoftmax", expand_qlinear_softmax},
    {MICROSOFT, "QLinearAveragePool QLinearGlobalAveragePool", expand_qlinear_pool},
    {MICROSOFT, "NhwcMaxPool", expand_channels_last_max_pool},
    {MICROSOFT, "QLinearConcat", expand_qlinear_concat},
    {MICROSOFT, "QLinearWhere", expand_qlinear_where},

    {MICROSOFT, "DynamicQuantizeMatMul", expand_dynamic_matmul},
    {MICROSOFT, "MatMulIntegerToFloat", expand_matmul_to_float},
};

/* The input of an operator on blocks that is data, or -1 for any other node. */
static int data_input(const node *n) {
    return strcmp(n->domain, MICROSOFT) != 0                 ? -1
           : strcmp(n->op_type, "MatMulNBits") == 0          ? 0
           : strcmp(n->op_type, "GatherBlockQuantized") == 0 ? 1
                                                             : -1;
}

/* Blocks are unpacked from initializers. A table that is tied to a layer comes by a Reshape. */
static tn_status fold_blocks(graph *g) {
    bool *wanted = mem_alloc(g->edges.count, sizeof *wanted), any = false;
    if (!wanted)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE_REVERSED (n, g) {
        bool is_wanted = node_first_output(n) && wanted[n->outputs[0]->index];
        for (int i = 0; (is_wanted || data_input(n) >= 0) && i < n->input_count; i++)
            if (n->inputs[i] && n->inputs[i]->producer && i != data_input(n))
                any = wanted[n->inputs[i]->index] = true;
    }
    tn_status status = any ? graph_fold(g, wanted, WORK_PER_WEIGHT) : TN_OK;
    mem_free(wanted);
    return status;
}

tn_status expand_fused(graph *g) {
    TRY(fold_blocks(g));
    return speller_run(g, EXPANSIONS, COUNT_OF(EXPANSIONS));
}
