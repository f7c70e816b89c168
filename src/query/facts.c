#include "query/facts.h"

#include "backend/store.h"
#include "base/memory.h"
#include "base/plain_text.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"
#include "graph/subgraph.h"
#include "ops/operator.h"

bool node_is_any(const node *n, const char *op_types) {
    return n && !*n->domain && words_include(op_types, n->op_type);
}

int long_axes(const tn_shape *shape) {
    int count = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        count += shape->dims[axis] > 1;
    return count;
}

void edge_set_file_dtype(edge *e, tn_dtype dtype) {
    e->dtype = dtype == TN_FLOAT16 ? TN_FLOAT32 : dtype;
    e->stored_dtype = dtype == TN_FLOAT16 ? TN_FLOAT16 : TN_UNDEFINED;
}

tn_status edge_set_contents(edge *e, const tn_tensor *tensor) {
    edge_set_file_dtype(e, tensor->dtype);
    e->shape = tensor->shape;
    size_t count = tn_shape_count(&e->shape);
    void *data = mem_alloc_aligned(count, tn_dtype_size(e->dtype));
    if (!data)
        return TN_ERROR_MEMORY;
    elements_convert(e->dtype, data, tensor->dtype, tensor->data, count);
    e->data = data;
    return TN_OK;
}

size_t edge_file_bytes(const edge *e) {
    size_t count = tn_shape_count(&e->shape);
    return is_sub_byte_type(e->stored_dtype) ? sub_bytes_size(e->stored_dtype, count)
                                             : count * tn_dtype_size(edge_file_dtype(e));
}

const void *edge_file_contents(region *memory, const edge *e) {
    const parameter *p = e->parameter;
    const void *source = p ? p->values : e->data;
    bool masked = p && p->positions;
    if (!masked && !e->stored_dtype)
        return source;
    void *contents = region_alloc(memory, edge_file_bytes(e), 1);
    if (contents && is_sub_byte_type(e->stored_dtype))
        sub_bytes_pack(contents, source, tn_shape_count(&e->shape), e->stored_dtype);
    else if (contents && !masked)
        elements_convert(e->stored_dtype, contents, e->dtype, source, tn_shape_count(&e->shape));
    tn_dtype dtype = edge_file_dtype(e);
    for (size_t i = 0; contents && masked && i < p->info.survivors; i++) {
        element_set_real(dtype, contents, p->positions[i], p->values[i]);
        if (element_get_real(dtype, contents, p->positions[i]) == 0)
            element_set_real(dtype, contents, p->positions[i], -0.0);
    }
    return contents;
}

int opset_of_unknown_nodes(const graph *g) {
    FOR_EACH_NODE (n, g)
        if (!*n->domain && (n->unsupported_reason || !operator_find(n)))
            return g->file_opset;
    return 0;
}

bool graph_has_output(const graph *g, const edge *e) {
    for (size_t i = 0; i < g->outputs.count; i++)
        if (g->outputs.items[i] == e)
            return true;
    return false;
}

void node_replace_output(edge *old, edge *with) {
    node *n = with->producer = old->producer;
    old->producer = NULL;
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i] == old)
            n->outputs[i] = with;
}

void node_replace_inputs(node *n, edge *const *replacements) {
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && replacements[n->inputs[i]->index])
            n->inputs[i] = replacements[n->inputs[i]->index];
}

size_t *graph_count_uses(const graph *g) {
    size_t *uses = mem_alloc(g->edges.count, sizeof *uses);
    if (!uses)
        return NULL;
    FOR_EACH_NODE (n, g)
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i])
                uses[n->inputs[i]->index]++;
    for (size_t i = 0; i < g->outputs.count; i++)
        uses[g->outputs.items[i]->index]++;
    return uses;
}

static tn_dtype input_dtype(const node *n, int position, const tn_dtype *dtypes) {
    const edge *e = node_input(n, position);
    return e ? dtypes[e->index] : TN_UNDEFINED;
}

static tn_dtype named_dtype(const node *n) {
    int64_t number = node_int(n, "to", node_int(n, "dtype", node_int(n, "output_dtype", 0)));
    number = number ? number : node_int(n, "output_datatype", 0);
    return (number > 0 && number <= TN_UINT64) || is_sub_byte_type(number) ? (tn_dtype)number
                                                                           : TN_UNDEFINED;
}

static tn_dtype entry_dtype(const node *entry, int position, const tn_dtype *dtypes) {
    const subgraph *s = entry->subgraph;
    if (position == 0)
        return TN_BOOL;
    if (position > s->argument_count)
        return input_dtype(entry, entry_captured_input(entry, position), dtypes);
    tn_dtype declared = edge_file_dtype(&s->ports[position - 1]);
    return declared ? declared : input_dtype(entry, position - 1, dtypes);
}

static tn_dtype flow_dtype(const node *n, int position, const tn_dtype *dtypes) {
    int handle = node_subgraph(n, node_is(n, "If") ? "then_branch" : "body");
    return handle < 0 ? TN_UNDEFINED
                      : input_dtype(n, handle + 1 + node_is(n, "Loop") + position, dtypes);
}

tn_dtype node_output_dtype(const node *n, int position, const tn_dtype *dtypes) {
    tn_tensor contents;
    if (edge_constant(n->outputs[position], &contents))
        return contents.dtype;
    if (n->subgraph)
        return entry_dtype(n, position, dtypes);
    if (node_is_any(n, FLOW_OP_TYPES))
        return flow_dtype(n, position, dtypes);
    if (named_dtype(n))
        return named_dtype(n);
    if (strcmp(n->domain, "ai.onnx.ml") == 0 && operator_find(n))
        return words_include("ArrayFeatureExtractor Binarizer Imputer", n->op_type)
                   ? input_dtype(n, 0, dtypes)
                   : TN_FLOAT32;
    if (*n->domain || n->unsupported_reason)
        return TN_UNDEFINED;
    /* Past an unknown node, the other operand tells. */
    if (node_is_any(n, "Add Conv ConvTranspose Div Gemm MatMul Mul Sub") &&
        !input_dtype(n, 0, dtypes))
        return input_dtype(n, 1, dtypes);
    if (node_is(n, "ConstantOfShape")) {
        const attribute *fill = node_attribute(n, "value", ATTRIBUTE_TENSOR);
        return fill ? fill->tensor.dtype : TN_FLOAT32;
    }
    if (node_is(n, "DynamicQuantizeLinear"))
        return position == 1 ? TN_FLOAT32 : TN_UINT8;
    if (node_is(n, "QuantizeLinear"))
        return node_input(n, 2) ? input_dtype(n, 2, dtypes) : TN_UINT8;
    if (node_is_any(n, "Shape Size ArgMax ArgMin NonZero NonMaxSuppression") ||
        (position == 1 && node_is_any(n, "MaxPool TopK")))
        return TN_INT64;
    if (node_is_any(n, "Equal Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf") ||
        (position == 1 && node_is(n, "Dropout")))
        return TN_BOOL;
    if (node_is_any(n, "MatMulInteger ConvInteger Multinomial"))
        return TN_INT32;
    if (node_is_any(n, "BlackmanWindow HammingWindow HannWindow MelWeightMatrix RandomNormal "
                       "RandomUniform"))
        return TN_FLOAT32;
    if (node_is(n, "OneHot"))
        return input_dtype(n, 2, dtypes);
    return input_dtype(n, node_is_any(n, "Where CastLike DequantizeLinear") ? 1 : 0, dtypes);
}

tn_dtype *graph_file_dtypes(const graph *g) {
    tn_dtype *dtypes = mem_alloc(g->edges.count, sizeof *dtypes);
    if (!dtypes)
        return NULL;
    for (size_t i = 0; i < g->edges.count; i++)
        dtypes[i] = edge_file_dtype(g->edges.items[i]);
    FOR_EACH_NODE (n, g)
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i] && !dtypes[n->outputs[i]->index] && !n->outputs[i]->obstacle)
                dtypes[n->outputs[i]->index] = node_output_dtype(n, i, dtypes);
    return dtypes;
}

static bool is_needed(const node *n, const size_t *uses) {
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i] && uses[n->outputs[i]->index])
            return true;
    return false;
}

tn_status graph_remove_dead_nodes(graph *g) {
    size_t *uses = graph_count_uses(g);
    if (!uses)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE_REVERSED (n, g) {
        if (is_needed(n, uses))
            continue;
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i])
                uses[n->inputs[i]->index]--;
        graph_remove_node(g, n);
    }
    mem_free(uses);
    return TN_OK;
}

static bool was_needed(const node *n, const size_t *used_before, size_t edge_count) {
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i] && n->outputs[i]->index < edge_count && used_before[n->outputs[i]->index])
            return true;
    return false;
}

tn_status graph_sweep(graph *g, const size_t *used_before, size_t edge_count) {
    size_t *uses = graph_count_uses(g);
    if (!uses)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE_REVERSED (n, g) {
        if (is_needed(n, uses) || !was_needed(n, used_before, edge_count))
            continue;
        graph_remove_node(g, n);
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i])
                uses[n->inputs[i]->index]--;
    }
    for (size_t i = 0; i < edge_count; i++)
        if (!uses[i] && used_before[i]) {
            mem_free(g->edges.items[i]->data);
            g->edges.items[i]->data = NULL;
        }
    mem_free(uses);
    return TN_OK;
}
