#include "onnx/opset.h"

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"
#include "onnx/opset_expansions.h"
#include "onnx/opset_rewrites.h"
#include "query/facts.h"

typedef enum change_kind {
    /* The operator came. If it was there before, with another meaning, `rewrite` upgrades it. */
    NEW_OPERATOR,
    /* `attribute` came. Its value `neutral`, or `text`, means what the operator did before. */
    NEW_ATTRIBUTE,
    NEW_ATTRIBUTE_WITHOUT_NEUTRAL,
    /* `attribute` came, and bears only on types that thinnet does not have. */
    NEW_IDLE_ATTRIBUTE,
    NEW_CHOICE, /* `attribute` may be `text`. */
    /* Where `attribute` is set, shapes are inferred differently, and the file's may rest on it. */
    NEW_SHAPE_RULE,
    NEW_INPUT,
    NEW_OUTPUT,       /* Its number is in `input`. */
    NEW_DTYPES,       /* `input` may have one of `dtypes`, though any `attribute` is neutral. */
    NEW_MIXED_DTYPES, /* `input` may differ in type from input 0. */
    /* `attribute` became `input`: a list, a float32 scalar or a scalar of input 0's type. */
    NOW_LIST_INPUT,
    NOW_FLOAT_INPUT,
    NOW_TYPED_INPUT,
    RENAMED,  /* To `text`. */
    REWRITTEN /* Only reading has work to do. */
} change_kind;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that rows are read. */
typedef struct change {
    int opset;
    const char *op_types;
    change_kind kind;
    const char *attribute;
    int input;
    int64_t neutral;
    const char *text;
    unsigned dtypes;
    tn_status (*rewrite)(const upgrade *u, node *n);
} change;

enum {
    HALVES = 1 << TN_FLOAT16,
    SHORTS = 1 << TN_INT16 | 1 << TN_UINT16,
    NIBBLES = 1 << FILE_INT4 | 1 << FILE_UINT4,
    TWO_BITS = 1 << FILE_INT2 | 1 << FILE_UINT2,
    NARROW_INTEGERS = SHORTS | 1 << TN_INT8 | 1 << TN_UINT8,
    INTEGERS = NARROW_INTEGERS | 1 << TN_INT32 | 1 << TN_INT64,
    SIGNED = 1 << TN_INT8 | 1 << TN_INT16 | 1 << TN_INT32 | 1 << TN_INT64,
    FLOATS = HALVES | 1 << TN_FLOAT32 | 1 << TN_FLOAT64
};

static const char reductions[] = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax "
                                 "ReduceMean ReduceMin ReduceProd ReduceSumSquare";

/* In order of opset. Additions up to OLDEST_WRITTEN_OPSET need no row. */
static const change changes[] = {
    {9, "BatchNormalization", REWRITTEN, .rewrite = rewrite_spatial_batch_norm},
    {9, "Upsample", NOW_LIST_INPUT, "scales", 1},
    {10, "Slice", NOW_LIST_INPUT, "starts", 1},
    {10, "Slice", NOW_LIST_INPUT, "ends", 2},
    {10, "Slice", NOW_LIST_INPUT, "axes", 3},
    {10, "TopK", NOW_LIST_INPUT, "k", 1},
    {11, "Upsample", RENAMED, .text = "Resize"},
    {11, "Resize", REWRITTEN, .rewrite = rewrite_asymmetric_resize},
    {11, "Clip", NOW_TYPED_INPUT, "min", 1},
    {11, "Clip", NOW_TYPED_INPUT, "max", 2},
    {11, "Pad", NOW_LIST_INPUT, "pads", 1},
    {11, "Pad", NOW_TYPED_INPUT, "value", 2},
    {11, "Scatter", RENAMED, .text = "ScatterElements"},
    {12, "Dropout", NOW_FLOAT_INPUT, "ratio", 1},
    {13, "Softmax LogSoftmax Hardmax", REWRITTEN, .rewrite = rewrite_flattening_softmax},
    {13, "Resize", REWRITTEN, .rewrite = rewrite_empty_resize_operands},
    {13, "ReduceSum Squeeze Unsqueeze", NOW_LIST_INPUT, "axes", 1},
    {13, "Split", NOW_LIST_INPUT, "split", 1},

    {14, "HardSwish Trilu", NEW_OPERATOR},
    {14, "BatchNormalization", NEW_ATTRIBUTE, "training_mode",
     .rewrite = rewrite_training_batch_norm},
    {14, "BatchNormalization", NEW_MIXED_DTYPES, .input = 3},
    {14, "Reshape", NEW_ATTRIBUTE, "allowzero"},
    {14, "GRU LSTM RNN", NEW_ATTRIBUTE, "layout"},
    {14, "Add Sub Mul Div", NEW_DTYPES, .dtypes = NARROW_INTEGERS},
    {14, "Relu", NEW_DTYPES, .dtypes = INTEGERS},
    {14, "CumSum", NEW_DTYPES, .dtypes = HALVES},

    {15, "Bernoulli CastLike Optional", NEW_OPERATOR},
    {15, "BatchNormalization", NEW_MIXED_DTYPES, .input = 1},
    {15, "Shape", NEW_ATTRIBUTE, "start"},
    {15, "Shape", NEW_ATTRIBUTE_WITHOUT_NEUTRAL, "end"},

    {16, "RoiAlign", NEW_OPERATOR, .rewrite = rewrite_roi_align},
    {16, "ScatterElements ScatterND", NEW_ATTRIBUTE, "reduction", .text = "none"},

    {17, "BlackmanWindow HammingWindow HannWindow MelWeightMatrix STFT", NEW_OPERATOR},
    {17, "LayerNormalization", NEW_OPERATOR},

    {18, "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Mish", NEW_OPERATOR},
    {18, "OptionalGetElement OptionalHasElement", NEW_OPERATOR}, /* For plain tensors. */
    {18, reductions, NOW_LIST_INPUT, "axes", 1},
    {18, reductions, NEW_ATTRIBUTE, "noop_with_empty_axes"},
    {18, "LpPool", NEW_ATTRIBUTE, "ceil_mode"},
    {18, "LpPool", NEW_ATTRIBUTE, "dilations", .neutral = 1},
    {18, "Pad", NEW_INPUT, .input = 3},
    {18, "Resize", NEW_ATTRIBUTE, "antialias"},
    {18, "Resize", NEW_ATTRIBUTE, "keep_aspect_ratio_policy", .text = "stretch"},
    {18, "Resize", NEW_ATTRIBUTE_WITHOUT_NEUTRAL, "axes"},
    {18, "ScatterElements ScatterND", NEW_CHOICE, "reduction", .text = "max"},
    {18, "ScatterElements ScatterND", NEW_CHOICE, "reduction", .text = "min"},
    {18, "Split", NEW_ATTRIBUTE_WITHOUT_NEUTRAL, "num_outputs"},

    {19, "DeformConv", NEW_OPERATOR},
    {19, "AveragePool", NEW_ATTRIBUTE, "dilations", .neutral = 1},
    {19, "Cast CastLike QuantizeLinear", NEW_IDLE_ATTRIBUTE, "saturate"},
    {19, "Pad", NEW_CHOICE, "mode", .text = "wrap"},
    {19, "Resize", NEW_CHOICE, "coordinate_transformation_mode", .text = "half_pixel_symmetric"},
    {19, "QuantizeLinear DequantizeLinear", NEW_DTYPES, .input = 1, .dtypes = HALVES},

    {20, "AffineGrid Gelu ImageDecoder", NEW_OPERATOR},
    {20, "DFT", NEW_OPERATOR, .rewrite = rewrite_dft},
    {20, "GridSample", NEW_OPERATOR, .rewrite = rewrite_mode_name},
    {20, "IsInf", NEW_DTYPES, .dtypes = HALVES},
    {20, "ReduceMax ReduceMin", NEW_DTYPES, .dtypes = 1 << TN_BOOL},

    {21, "GroupNormalization", NEW_OPERATOR, .rewrite = rewrite_group_norm},
    {21, "QuantizeLinear DequantizeLinear", NEW_ATTRIBUTE, "block_size"},
    {21, "QuantizeLinear DequantizeLinear", NEW_DTYPES, .input = 2, .dtypes = SHORTS | NIBBLES},
    {21, "QuantizeLinear", NEW_ATTRIBUTE, "output_dtype"},
    {21, "DequantizeLinear", NEW_DTYPES, .dtypes = SHORTS},
    {21, "Cast DequantizeLinear Reshape Transpose", NEW_DTYPES, .dtypes = NIBBLES},
    {21, "QLinearMatMul", NEW_DTYPES, .input = 1, .dtypes = HALVES},

    {22, "AveragePool LpPool MaxPool", NEW_SHAPE_RULE, "ceil_mode"},

    {23, "Attention RMSNormalization RotaryEmbedding", NEW_OPERATOR},
    {23, "DequantizeLinear", NEW_ATTRIBUTE, "output_dtype"},
    {23, "QuantizeLinear", NEW_ATTRIBUTE, "precision"},
    {23, "QuantizeLinear", NEW_MIXED_DTYPES, .input = 1},

    {24, "Swish TensorScatter", NEW_OPERATOR},
    {24, "Attention", NEW_INPUT, .input = 6},
    {24, "Cast CastLike", NEW_IDLE_ATTRIBUTE, "round_mode"},

    {25, "Attention", NEW_ATTRIBUTE, "left_window_size", .neutral = -1},
    {25, "Attention", NEW_ATTRIBUTE, "right_window_size", .neutral = -1},
    {25, "Cast DequantizeLinear Reshape Transpose", NEW_DTYPES, .dtypes = TWO_BITS},
    {25, "QuantizeLinear", NEW_DTYPES, .input = 2, .dtypes = TWO_BITS},

    {26, "BitCast CumProd", NEW_OPERATOR},
    {26, "Erfc", REWRITTEN, .rewrite = rewrite_erfc},

    {27, "CausalConvWithState LinearAttention", NEW_OPERATOR},
    {27, "Range", NEW_DTYPES, .dtypes = HALVES},
    {27, "Range", NEW_IDLE_ATTRIBUTE, "stash_type"},

    {28, "BitShift", NEW_DTYPES, .dtypes = SIGNED},
    {28, "Celu", NEW_DTYPES, .dtypes = HALVES | 1 << TN_FLOAT64},
    {28, "Mod", NEW_DTYPES, "fmod", .dtypes = FLOATS},
    {28, "SpaceToDepth", NEW_ATTRIBUTE, "mode", .text = "DCR"},

    /* What opset_expand() leaves. */
    {29, "DequantizePacked LogCumSumExp Pack Unpack", NEW_OPERATOR},
    {29, "CausalConvWithState", NEW_ATTRIBUTE, "dilation", .neutral = 1},
    {29, "LinearAttention", NEW_ATTRIBUTE, "v_num_heads"},
    {29, "LinearAttention", NEW_OUTPUT, .input = 2},
    {29, "ScatterElements ScatterND", NEW_CHOICE, "reduction", .text = "mean"},
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared. */
#define FOR_EACH_CHANGE(c, n, since)                                                               \
    for (const change *c = changes; (c) < changes + COUNT_OF(changes); (c)++)                      \
        if ((c)->opset > (since) && node_is_any(n, (c)->op_types))
/* NOLINTEND(bugprone-macro-parentheses) */

static const attribute *named_attribute(const node *n, const char *name) {
    const attribute *a = name ? n->attributes : NULL;
    while (a && strcmp(a->name, name) != 0)
        a = a->next;
    return a;
}

static tn_status move_to_input(const upgrade *u, node *n, const change *c) {
    const attribute *a = named_attribute(n, c->attribute);
    if (!a)
        return TN_OK;
    bool list = c->kind == NOW_LIST_INPUT;
    if (list ? !a->ints && !a->floats : a->kind != ATTRIBUTE_FLOAT)
        return FAIL(TN_ERROR_FORMAT, "%s \"%s\": its attribute \"%s\" has the wrong type",
                    n->op_type, n->name, a->name);
    tn_tensor tensor = {.dtype = a->ints ? TN_INT64 : TN_FLOAT32,
                        .shape = {list, {(int64_t)a->count}},
                        .data = a->ints ? (void *)a->ints : (void *)a->floats};
    const edge *x = node_input(n, 0);
    double scalar;
    if (c->kind == NOW_TYPED_INPUT && x && tn_dtype_size(u->dtypes[x->index])) {
        elements_convert(u->dtypes[x->index], &scalar, TN_FLOAT32, a->floats, 1);
        tensor = (tn_tensor){.dtype = u->dtypes[x->index], .data = &scalar};
    }
    node_remove_attribute(n, a->name);
    if (!a->count && strcmp(a->name, "axes") == 0 && !node_is(n, "Unsqueeze"))
        return TN_OK; /* An empty attribute stood for all axes. */
    edge *operand;
    TRY(add_operand(&operand, u->graph, n, a->name, &tensor));
    return node_set_input(u->graph, n, c->input, operand);
}

static tn_status upgrade_node(const upgrade *u, node *n, int opset) {
    FOR_EACH_CHANGE(c, n, opset) {
        if (c->kind == NOW_LIST_INPUT || c->kind == NOW_FLOAT_INPUT || c->kind == NOW_TYPED_INPUT)
            TRY(move_to_input(u, n, c));
        else if (c->kind == RENAMED)
            n->op_type = c->text;
        else if (c->rewrite)
            TRY(c->rewrite(u, n));
    }
    return TN_OK;
}

tn_status opset_upgrade(graph *g, int opset) {
    g->file_opset = opset;
    tn_dtype *dtypes = graph_file_dtypes(g);
    size_t *uses = graph_count_uses(g);
    tn_status status = dtypes && uses ? TN_OK : TN_ERROR_MEMORY;
    for (node *n = g->first, *next; n && status == TN_OK; n = next) {
        next = n->next; /* The nodes that a rewrite adds are up to date. */
        status = upgrade_node(&(upgrade){g, dtypes, uses}, n, opset);
    }
    mem_free(dtypes);
    mem_free(uses);
    return status == TN_OK ? opset_expand(g, opset) : status;
}

static bool has_text(const attribute *a, const char *text) {
    return a && a->kind == ATTRIBUTE_STRING && strcmp(a->text, text) == 0;
}

static bool is_neutral(const attribute *a, const change *c) {
    if (c->text)
        return has_text(a, c->text);
    for (size_t i = 0; a->ints && i < a->count; i++)
        if (a->ints[i] != c->neutral)
            return false;
    return true;
}

static bool needs_change(const graph *g, const node *n, const change *c, const tn_dtype *dtypes) {
    const attribute *a = named_attribute(n, c->attribute);
    const edge *operand = node_input(n, c->input), *first = node_input(n, 0);
    tn_tensor known;
    switch (c->kind) {
    case NEW_OPERATOR: return true;
    case NEW_ATTRIBUTE: return a && !is_neutral(a, c);
    case NEW_ATTRIBUTE_WITHOUT_NEUTRAL: return a;
    case NEW_CHOICE: return has_text(a, c->text);
    case NEW_SHAPE_RULE: return g->file_opset >= c->opset && a && !is_neutral(a, c);
    case NEW_INPUT: return operand;
    case NEW_OUTPUT: return c->input < n->output_count;
    case NEW_DTYPES:
        return operand && (c->dtypes >> dtypes[operand->index] & 1) && (!a || is_neutral(a, c));
    case NEW_MIXED_DTYPES:
        return operand && first && dtypes[first->index] &&
               dtypes[operand->index] != dtypes[first->index];
    case NOW_LIST_INPUT:
        return operand && !(edge_constant(operand, &known) && known.dtype == TN_INT64);
    default: return false;
    }
}

tn_status opset_needed(int *opset, const graph *g) {
    tn_dtype *dtypes = graph_file_dtypes(g);
    if (!dtypes)
        return TN_ERROR_MEMORY;
    *opset = OLDEST_WRITTEN_OPSET;
    FOR_EACH_NODE (n, g) {
        FOR_EACH_CHANGE(c, n, *opset) {
            if (needs_change(g, n, c, dtypes))
                *opset = c->opset;
        }
    }
    mem_free(dtypes);
    return TN_OK;
}

static tn_status prepend_attribute(node *n, region *memory, attribute a) {
    a.next = n->attributes;
    n->attributes = region_copy(memory, &a, 1, sizeof a);
    return n->attributes ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status undo_change(node *n, region *memory, const change *c) {
    tn_tensor known;
    if (c->kind == NEW_ATTRIBUTE || c->kind == NEW_IDLE_ATTRIBUTE)
        node_remove_attribute(n, c->attribute);
    if (c->kind != NOW_LIST_INPUT || !edge_constant(node_input(n, c->input), &known))
        return TN_OK;
    n->input_count = c->input;
    attribute list = {.name = c->attribute,
                      .kind = ATTRIBUTE_INTS,
                      .count = tn_shape_count(&known.shape),
                      .ints = known.data};
    return list.count ? prepend_attribute(n, memory, list) : TN_OK;
}

tn_status opset_downgrade(node *out, region *memory, const node *n, int opset) {
    *out = *n;
    for (attribute **link = &out->attributes; *link; link = &(*link)->next) {
        *link = region_copy(memory, *link, 1, sizeof **link);
        if (!*link)
            return TN_ERROR_MEMORY;
    }
    while (out->input_count && !out->inputs[out->input_count - 1])
        out->input_count--;
    FOR_EACH_CHANGE(c, n, opset) {
        TRY(undo_change(out, memory, c));
    }
    /* A graph keeps the Split into equal parts that opset 18 dropped, because only that form is
     * known to suit older opsets. */
    if (opset < 18 || !node_is(n, "Split") || node_input(n, 1) || named_attribute(n, "num_outputs"))
        return TN_OK;
    int64_t *parts = region_copy(memory, &(int64_t){n->output_count}, 1, sizeof *parts);
    if (!parts)
        return TN_ERROR_MEMORY;
    return prepend_attribute(
        out, memory,
        (attribute){.name = "num_outputs", .kind = ATTRIBUTE_INT, .count = 1, .ints = parts});
}
