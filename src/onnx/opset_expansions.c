#include "onnx/opset_expansions.h"

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "query/editor.h"

typedef struct expansion {
    editor *e;
    node *n;
    edge *x, *y;    /* Its first input and output. */
    tn_dtype dtype; /* Of `x`, in the file. */
    const tn_dtype *dtypes;
} expansion;

static edge *number(const expansion *s, double real) {
    double stored;
    element_set_real(s->dtype, &stored, 0, real);
    return edit_constant(s->e, "number", &(tn_tensor){s->dtype, .data = &stored});
}

static edge *with_number(const expansion *s, const char *op_type, edge *x, double real) {
    return EDIT(s->e, NULL, op_type, x, number(s, real));
}

static edge *scaled(const expansion *s, edge *x, double factor) {
    return factor == 1 ? x : with_number(s, "Mul", x, factor);
}

/* Gives the node that makes `y` an attribute of the expanded one, if that has it. */
static edge *inherit(const expansion *s, edge *y, const char *name, attribute_kind kind) {
    const attribute *a = node_attribute(s->n, name, kind);
    if (y && a)
        edit_ok(s->e, node_set_attribute(s->e->graph, y->producer, a));
    return y;
}

static edge *with_list(editor *e, edge *y, const char *name, const int64_t *numbers, size_t count) {
    if (y)
        edit_ok(e, node_set_ints(e->graph, y->producer, name, numbers, count));
    return y;
}

static edge *integer_list(editor *e, int64_t number) {
    return edit_list(e, &number, 1);
}

static edge *swish(const expansion *s, edge *y, edge *x, double alpha) {
    return EDIT(s->e, y, "Mul", x, EDIT(s->e, NULL, "Sigmoid", scaled(s, x, alpha)));
}

static bool expand_swiglu(const expansion *s) {
    EDIT(s->e, s->y, "Mul", swish(s, NULL, s->x, node_float(s->n, "alpha", 1)), s->n->inputs[1]);
    return true;
}

static bool expand_geglu(const expansion *s) {
    edge *gate = inherit(s, EDIT(s->e, NULL, "Gelu", s->x), "approximate", ATTRIBUTE_STRING);
    EDIT(s->e, s->y, "Mul", gate, s->n->inputs[1]);
    return true;
}

static bool choose_by_size(const expansion *s, edge *near_zero, edge *elsewhere) {
    edge *is_small = with_number(s, "Less", EDIT(s->e, NULL, "Abs", s->x), 0.5);
    EDIT(s->e, s->y, "Where", is_small, near_zero, elsewhere);
    return true;
}

/* log(1 + x) = 2 atanh(x / (2 + x)), which loses no digits near 0. */
static bool expand_log1p(const expansion *s) {
    edge *ratio = EDIT(s->e, NULL, "Div", s->x, with_number(s, "Add", s->x, 2));
    return choose_by_size(s, scaled(s, EDIT(s->e, NULL, "Atanh", ratio), 2),
                          EDIT(s->e, NULL, "Log", with_number(s, "Add", s->x, 1)));
}

/* Nor does exp(x) - 1 = tanh(x / 2) (exp(x) + 1). */
static bool expand_expm1(const expansion *s) {
    edge *power = EDIT(s->e, NULL, "Exp", s->x);
    edge *ratio = EDIT(s->e, NULL, "Tanh", scaled(s, s->x, 0.5));
    edge *near_zero = EDIT(s->e, NULL, "Mul", ratio, with_number(s, "Add", power, 1));
    return choose_by_size(s, near_zero, with_number(s, "Sub", power, 1));
}

/* alpha - beta cos(t) = (alpha - beta) + 2 beta hann(t) */
static bool expand_hamming_window(const expansion *s) {
    expansion floats = {s->e, s->n, .dtype = TN_FLOAT32};
    double alpha = node_float(s->n, "alpha", 0.54f), beta = node_float(s->n, "beta", 0.46f);
    edge *hann = inherit(s, EDIT(s->e, NULL, "HannWindow", s->x), "periodic", ATTRIBUTE_INT);
    edge *raised = with_number(&floats, "Add", scaled(&floats, hann, 2 * beta), alpha - beta);
    edit_attribute(s->e, EDIT(s->e, s->y, "Cast", raised), "to",
                   node_int(s->n, "output_datatype", TN_FLOAT32));
    return true;
}

static bool expand_mean_variance_normalization(const expansion *s) {
    const attribute *axes = node_attribute(s->n, "axes", ATTRIBUTE_INTS);
    if (axes && axes->count > TN_MAX_RANK)
        return false;
    edge *list = axes ? edit_list(s->e, axes->ints, (int)axes->count)
                      : edit_list(s->e, (int64_t[]){0, 2, 3}, 3);
    expansion wide = {s->e, s->n, .dtype = s->dtype == TN_FLOAT16 ? TN_FLOAT32 : s->dtype};
    edge *x = wide.dtype == s->dtype ? s->x : edit_cast(s->e, s->x, wide.dtype);
    edge *centred = EDIT(s->e, NULL, "Sub", x, EDIT(s->e, NULL, "ReduceMean", x, list));
    edge *variance =
        EDIT(s->e, NULL, "ReduceMean", EDIT(s->e, NULL, "Mul", centred, centred), list);
    edge *spread = with_number(&wide, "Add", EDIT(s->e, NULL, "Sqrt", variance),
                               node_float(s->n, "epsilon", 1e-9f));
    edge *y = EDIT(s->e, wide.dtype == s->dtype ? s->y : NULL, "Div", centred, spread);
    if (y != s->y)
        edit_attribute(s->e, EDIT(s->e, s->y, "Cast", y), "to", s->dtype);
    return true;
}

/* Its first input may have any number of axes, as MatMul's. */
static bool expand_gemm(const expansion *s) {
    editor *e = s->e;
    edge *left = s->x, *right = s->n->inputs[1], *addend = node_input(s->n, 2);
    float beta = node_float(s->n, "beta", 1);
    if (beta == 0)
        s->n->input_count = 2;
    if (left->shape.rank == 2 || s->y->shape.rank == 2 || node_is(left->producer, "Flatten"))
        return false;
    if (node_int(s->n, "transA", 0) && left->shape.rank != 1) {
        left = EDIT(e, NULL, "Einsum", left);
        if (left)
            edit_ok(e, node_set_text(e->graph, left->producer, "equation", "...ij->...ji"));
    }
    if (node_int(s->n, "transB", 0))
        right = with_list(e, EDIT(e, NULL, "Transpose", right), "perm", (int64_t[]){1, 0}, 2);
    float alpha = node_float(s->n, "alpha", 1);
    bool adds = addend && beta != 0;
    edge *y = EDIT(e, alpha == 1 && !adds ? s->y : NULL, "MatMul", left, right);
    if (alpha != 1)
        y = EDIT(e, adds ? NULL : s->y, "Mul", y, number(s, alpha));
    if (adds)
        EDIT(e, s->y, "Add", y, scaled(s, addend, beta));
    return true;
}

/* Every group's product is taken, since a copy of the weights for each row would be far larger. */
static bool expand_grouped_mat_mul(const expansion *s) {
    editor *e = s->e;
    edge *weights = s->n->inputs[1], *bias = node_input(s->n, 3);
    if (node_int(s->n, "transB", 0))
        weights =
            with_list(e, EDIT(e, NULL, "Transpose", weights), "perm", (int64_t[]){0, 2, 1}, 3);
    edge *all = EDIT(e, NULL, "Transpose", EDIT(e, NULL, "MatMul", s->x, weights));
    with_list(e, all, "perm", (int64_t[]){1, 0, 2}, 3);
    if (bias)
        all = EDIT(e, NULL, "Add", all, bias);
    edge *groups = edit_cast(e, s->n->inputs[2], TN_INT64);
    groups = EDIT(e, NULL, "Unsqueeze", groups, integer_list(e, 2));
    edit_attribute(e, EDIT(e, s->y, "GatherND", all, groups), "batch_dims", 1);
    return true;
}

static bool expand_causal_conv(const expansion *s) {
    editor *e = s->e;
    edge *weight = s->n->inputs[1], *bias = node_input(s->n, 2), *past = node_input(s->n, 3);
    const int64_t *dims = weight->shape.dims;
    int64_t dilation = node_int(s->n, "dilation", 1), history;
    if (weight->shape.rank != 3 || dims[0] < 1 || dims[2] < 1 || dilation < 1 ||
        __builtin_mul_overflow(dims[2] - 1, dilation, &history))
        return false;
    edge *whole =
        past ? edit_attribute(e, EDIT(e, NULL, "Concat", past, s->x), "axis", 2)
             : EDIT(e, NULL, "Pad", s->x, edit_list(e, (int64_t[]){0, 0, history, 0, 0, 0}, 6));
    bool gated = strcmp(node_text(s->n, "activation", "none"), "none") != 0;
    edge *sums =
        edit_node(e, gated ? NULL : s->y, "Conv", (edge *[]){whole, weight, bias}, bias ? 3 : 2);
    with_list(e, edit_attribute(e, sums, "group", dims[0]), "dilations", &dilation, 1);
    if (gated)
        swish(s, s->y, sums, 1);
    if (s->n->output_count > 1 && s->n->outputs[1]) {
        edge *start = integer_list(e, -history), *end = integer_list(e, history ? INT64_MAX : 0);
        EDIT(e, s->n->outputs[1], "Slice", whole, start, end, integer_list(e, 2));
    }
    return true;
}

static edge *scatter_sum(const expansion *s, edge *table, edge *updates) {
    edge *y = EDIT(s->e, NULL, s->n->op_type, table, s->n->inputs[1], updates);
    if (y)
        edit_ok(s->e, node_set_text(s->e->graph, y->producer, "reduction", "add"));
    return inherit(s, y, "axis", ATTRIBUTE_INT);
}

static edge *ones_like(const expansion *s, edge *x) {
    edge *shape = EDIT(s->e, NULL, "Shape", x);
    return EDIT(s->e, NULL, "Expand", number(s, 1), shape);
}

/* The indices of GatherND and ScatterND had to be int64, and there was no mean. */
static bool expand_indexing(const expansion *s) {
    edge **in = s->n->inputs;
    if (!node_is(s->n, "ScatterElements") && s->dtypes[in[1]->index] != TN_INT64) {
        edge *wide = edit_cast(s->e, in[1], TN_INT64);
        in[1] = wide ? wide : in[1];
    }
    if (!node_input(s->n, 2) || !dtype_is_float(s->dtype) ||
        strcmp(node_text(s->n, "reduction", ""), "mean") != 0)
        return false;
    edge *sums = scatter_sum(s, s->x, in[2]), *ones = ones_like(s, s->x);
    EDIT(s->e, s->y, "Div", sums, scatter_sum(s, ones, ones_like(s, in[2])));
    return true;
}

/* `expand` says whether it has replaced the node. */
static const struct {
    int opset, inputs;
    const char *op_types;
    bool (*expand)(const expansion *s);
} expansions[] = {
    {27, 2, "CausalConvWithState", expand_causal_conv},
    {28, 2, "SwiGLU", expand_swiglu},
    {29, 1, "Expm1", expand_expm1},
    {29, 2, "GatherND ScatterElements ScatterND", expand_indexing},
    {29, 2, "GeGLU", expand_geglu},
    {29, 2, "Gemm", expand_gemm},
    {29, 3, "GroupedMatMul", expand_grouped_mat_mul},
    {29, 1, "HammingWindow", expand_hamming_window},
    {29, 1, "Log1p", expand_log1p},
    {29, 1, "MeanVarianceNormalization", expand_mean_variance_normalization},
};

static bool has_operands(const node *n, int inputs) {
    for (int i = 0; i < inputs; i++)
        if (!node_input(n, i))
            return false;
    return node_first_output(n) && !n->unsupported_reason;
}

static void expand_node(editor *e, node *n, int opset, const tn_dtype *dtypes) {
    for (size_t i = 0; i < COUNT_OF(expansions); i++) {
        if (opset < expansions[i].opset || !node_is_any(n, expansions[i].op_types) ||
            !has_operands(n, expansions[i].inputs))
            continue;
        tn_dtype dtype = dtypes[n->inputs[0]->index];
        const node *previous = n->previous;
        e->before = n;
        e->stem = n->name;
        if (expansions[i].expand(&(expansion){e, n, n->inputs[0], n->outputs[0],
                                              tn_dtype_size(dtype) ? dtype : TN_FLOAT32, dtypes}))
            graph_remove_node(e->graph, n);
        for (node *added = n->previous; added != previous; added = added->previous)
            added->name = added->outputs[0]->name;
    }
}

tn_status opset_expand(graph *g, int opset) {
    if (opset < expansions[0].opset)
        return TN_OK;
    tn_dtype *dtypes = graph_file_dtypes(g);
    if (!dtypes)
        return TN_ERROR_MEMORY;
    editor e = {.graph = g};
    for (node *n = g->first; n && e.status == TN_OK; n = n->next)
        expand_node(&e, n, opset, dtypes);
    mem_free(dtypes);
    return editor_finish(&e);
}
