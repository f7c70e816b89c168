#include "plan/runtime.h"

#include "ops/elementwise.h"
#include "ops/layers/quantize.h"
#include "ops/layers/round_blocks.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "query/facts.h"
#include "query/grids.h"

enum {
    DEFAULT_NBITS_BLOCK = 32,
    LARGEST_NBITS_BLOCK = 256
};

typedef struct readers {
    size_t count; /* Being an output is one, and a lookup in it is none. */
    const node *last;
} readers;

struct runtime_graph {
    readers *of; /* By edge index. */
    bool has_open_sizes;
};

const runtime_graph *runtime_survey(builder *b, const graph *g) {
    runtime_graph *r = build_alloc(b, 1, sizeof *r);
    r->of = build_alloc(b, g->edges.count, sizeof *r->of);
    FOR_EACH_NODE (n, g)
        for (int i = node_is_lookup(n); i < n->input_count; i++)
            if (n->inputs[i])
                r->of[n->inputs[i]->index] = (readers){r->of[n->inputs[i]->index].count + 1, n};
    for (size_t i = 0; i < g->outputs.count; i++)
        r->of[g->outputs.items[i]->index].count++;
    for (size_t i = 0; i < g->inputs.count; i++)
        r->has_open_sizes |= !shape_is_valid(&g->inputs.items[i]->shape);
    return r;
}

/* The one node that reads `e` as it is, or NULL. */
static const node *plain_reader(const runtime_graph *r, const edge *e) {
    const node *n =
        r->of[e->index].count == 1 && !edge_is_quantized(e) ? r->of[e->index].last : NULL;
    return n && node_first_output(n) ? n : NULL;
}

static int bits_of(const edge *e) {
    return edge_is_quantized(e) ? e->quantizer->settings.bits : 0;
}

static bool takes_bytes(const edge *e) {
    return bits_of(e) > 0 && bits_of(e) <= 8 && e->quantizer->settings.channels == 1;
}

/* The initializer that `e` is a rearrangement of, or NULL. */
static const edge *initializer_behind(const edge *e) {
    while (e && !edge_is_initializer(e))
        e = node_is_any(e->producer, "Cast Identity Reshape Transpose") ? node_input(e->producer, 0)
                                                                        : NULL;
    return e;
}

static bool is_vector_of(const edge *e, int64_t length) {
    const edge *stored = initializer_behind(e);
    return stored && shape_equal(&stored->shape, &SHAPE(length));
}

/* A layer as the runtime sees it, once it has made a Gemm of a MatMul and an Add. */
typedef struct fused_layer {
    bool is_gemm;
    bool has_odd_bias;     /* One that is not a constant with a number for each output. */
    const edge *quantized; /* Where its result gets a quantizer, or NULL. */
} fused_layer;

static bool can_be_bias(const edge *addend, int64_t outputs) {
    const edge *stored = initializer_behind(addend);
    return !stored || stored->shape.rank == 2 || is_vector_of(addend, outputs);
}

static fused_layer fuse_layer(const runtime_graph *r, const lowering *op) {
    const node *n = op->node;
    const edge *result = n->outputs[0], *bias = node_input(n, 2);
    const node *next = plain_reader(r, result);
    fused_layer layer = {.is_gemm = node_is(n, "Gemm")};
    int64_t outputs = shape_last(&op->in[1]->shape);
    if (node_is(n, "MatMul") && op->in[1]->shape.rank == 2 && node_is(next, "Add") &&
        node_input(next, 1)) {
        const edge *addend = next->inputs[next->inputs[0] == result];
        layer.is_gemm = op->in[0]->shape.rank == 2
                            ? can_be_bias(addend, outputs)
                            : !r->has_open_sizes && is_vector_of(addend, outputs);
        layer.has_odd_bias = layer.is_gemm && !is_vector_of(addend, outputs);
        result = layer.is_gemm ? next->outputs[0] : result;
    } else if (bias && op->in[2]) {
        layer.has_odd_bias = !initializer_behind(bias) || op->in[2]->shape.rank != 1 ||
                             (value_count(op->in[2]) == 1 && outputs > 1 && layer.is_gemm);
    }
    while (node_is_any(next = plain_reader(r, result), BEFORE_QUANTIZER) &&
           next->inputs[0] == result)
        result = next->outputs[0];
    layer.quantized = edge_is_quantized(result) && !edge_is_dynamic(result) ? result : NULL;
    return layer;
}

/* WeightBiasQuantization: between two quantizers, no weight stays float. */
static bool quantizes_weights(const node *n, const fused_layer *layer) {
    const edge *input = grid_source(n->inputs[0]), *weight = grid_source(n->inputs[1]);
    bool is_float = !weight || weight->quantizer->settings.block_size; /* Once it is folded. */
    return (layer->is_gemm || !node_is(n, "MatMul")) && !layer->has_odd_bias && layer->quantized &&
           input && input->quantizer->settings.channels == 1 && is_float &&
           initializer_behind(n->inputs[1]);
}

static void quantize_weights(builder *b, lowering *op) {
    const grid bytes = {INT8_MIN, INT8_MAX};
    value *w = op->in[1];
    span_params whole = {.grid = bytes, .shape = shape_along(w->shape.rank, 0, 1)};
    value *const *range = EMIT_ALL(b, &prim_span, &whole, w)->outputs;
    quantize_params p = {.lowest = INT8_MIN, .highest = INT8_MAX, .clamp = NO_CLAMP};
    op->in[1] = build_quantize(b, p, w, range[0], range[1]);
    if (!op->in[2])
        return;
    float input_step = grid_source(op->node->inputs[0])->quantizer->scale[0];
    value *step =
        build_with_number(b, BINARY_MUL, build_reshape(b, range[0], &SHAPE(1)), input_step);
    op->in[2] = build_round_to(b, op->in[2], step);
}

/* The quantizer of a matrix of at most 8 bits that only this layer reads, with one scale in all,
 * for each column or for each block of a column. Else NULL. */
static const tn_quantizer *narrow_weights(const runtime_graph *r, const node *n) {
    const edge *source = grid_source(n->inputs[1]), *e = n->inputs[1];
    while (r->of[e->index].count == 1 && node_is_any(e->producer, "Cast Identity Transpose"))
        e = e->producer->inputs[0];
    if (!source || bits_of(source) > 8 || !edge_is_initializer(e) || r->of[e->index].count != 1)
        return NULL;
    const tn_quantizer *q = &source->quantizer->settings;
    if (node_is_narrow_layer(n))
        return q;
    bool by_column = !q->block_size && axis_below(source, q->axis, n->inputs[1]) == 1;
    return q->channels == 1 || by_column ? q : NULL;
}

/* A Gemm takes a Transpose or a Sum next to it in, and is then no plain product. A narrow layer is
 * written without transB, and apart from what follows it. */
static bool is_plain_gemm(const runtime_graph *r, const node *n) {
    const edge *x = n->inputs[0];
    const node *next = plain_reader(r, n->outputs[0]);
    bool transposed = node_is(x->producer, "Transpose") && plain_reader(r, x) && !grid_source(x);
    if (transposed != (node_int(n, "transA", 0) != 0))
        return false;
    return node_is_narrow_layer(n) ||
           (!node_int(n, "transB", 0) && node_float(n, "alpha", 1) == 1 &&
            !node_is(next, "Transpose") &&
            (node_input(n, 2) ? node_float(n, "beta", 1) == 1 : !node_is(next, "Sum")));
}

/* Given narrow weights. Next to a quantizer of up to 8 bits, other fusions have the layer, but a
 * narrow layer is written apart from the one after it. */
static bool becomes_nbits(const runtime_graph *r, const lowering *op, const fused_layer *layer) {
    const node *n = op->node;
    return (node_is(n, "MatMul") || (node_is(n, "Gemm") && is_plain_gemm(r, n))) &&
           op->in[1]->shape.rank == 2 && !layer->has_odd_bias &&
           !takes_bytes(grid_source(n->inputs[0])) &&
           (!takes_bytes(layer->quantized) || node_is_narrow_layer(n));
}

static value *product_of_rounded(builder *b, lowering *op, value *x, value *w) {
    value *in[PADDED_OPERANDS] = {x, w, op->in[2]};
    lowering plain = *op;
    plain.in = in;
    operator_find(op->node)->lower(b, &plain);
    return op->out[0];
}

/* In the weights' blocks. */
static value *rounded_input(builder *b, const lowering *op) {
    lower_require_float(b, op->in[0]);
    const edge *weight = node_is_narrow_layer(op->node) ? grid_source(op->node->inputs[1]) : NULL;
    size_t block = weight ? weight->quantizer->settings.block_size : 0;
    round_blocks_params p = {block ? MIN(block, LARGEST_NBITS_BLOCK) : DEFAULT_NBITS_BLOCK};
    if (!node_int(op->node, "transA", 0) || op->in[0]->shape.rank != 2)
        return EMIT(b, &prim_round_blocks, &p, op->in[0]);
    const int swap[] = {1, 0};
    return build_transpose(b, EMIT(b, &prim_round_blocks, &p, build_transpose(b, op->in[0], swap)),
                           swap);
}

static void lower_nbits(builder *b, lowering *op) {
    product_of_rounded(b, op, rounded_input(b, op), op->in[1]);
}

/* MatMulNBits shifts signed weights to unsigned ones, and takes the shift's share off the sum. What
 * should be zero is then rounding noise of either sign. That is lost in most results, but turns the
 * logarithm after a filter bank into NaN. This has noise of the same size, not the same bits. */
static void lower_shifted_nbits(builder *b, lowering *op) {
    value *x = rounded_input(b, op), *w = op->in[1];
    value *shift = build_reshape(b, build_reduce(b, REDUCE_MAX, w, 1), &SHAPE(w->shape.dims[1]));
    value *y = product_of_rounded(b, op, x, build_binary(b, BINARY_ADD, w, shift));
    value *sums = build_reduce(b, REDUCE_SUM, x, 1u << (x->shape.rank - 1));
    op->out[0] = build_binary(b, BINARY_SUB, y, build_binary(b, BINARY_MUL, sums, shift));
}

static bool gives_exact_zeros(const lowering *op, const tn_quantizer *q) {
    const parameter *p = initializer_behind(op->node->inputs[1])->parameter;
    if (!p || plain_storage(q) != TN_INT8 || op->in[0]->shape.rank < 1 ||
        node_int(op->node, "transA", 0) || node_int(op->node, "transB", 0))
        return false;
    for (size_t i = 0; i < p->info.survivors; i++)
        if (p->values[i] < 0)
            return false;
    return true;
}

const op_def *runtime_adapt(builder *b, const runtime_graph *r, const op_def *def, lowering *op) {
    if (!node_is_runtime_layer(op->node) || op->in[1]->dtype != TN_FLOAT32)
        return def;
    fused_layer layer = fuse_layer(r, op);
    const tn_quantizer *narrow = narrow_weights(r, op->node);
    bool is_narrowed = quantizes_weights(op->node, &layer);
    if (is_narrowed)
        quantize_weights(b, op);
    if (!(narrow || is_narrowed) || !becomes_nbits(r, op, &layer))
        return def;
    op_def *nbits = build_alloc(b, 1, sizeof *nbits);
    *nbits = *def;
    nbits->lower = narrow && gives_exact_zeros(op, narrow) ? lower_shifted_nbits : lower_nbits;
    return nbits;
}

value *runtime_round_port(builder *b, const edge *e, value *v) {
    if (!v || e->stored_dtype != TN_FLOAT16 || edge_is_initializer(e))
        return v;
    return build_cast(b, build_cast(b, v, TN_FLOAT16), TN_FLOAT32);
}
