/* TopK, by a heap of the k best so far: n log k steps for a line of n. */
#include "ops/math/top_k.h"

#include <inttypes.h>

#include "ops/math/scalar.h"
#include "ops/movement.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/operands.h"

static void top_k_infer(builder *b, instruction *self) {
    const top_k_params *p = self->params;
    tn_shape shape = self->inputs[0]->shape;
    REQUIRE(b, p->k >= 0 && p->k <= shape.dims[p->axis],
            "takes %" PRId64 " elements from axis %d, which has %" PRId64, p->k, p->axis,
            shape.dims[p->axis]);
    shape.dims[p->axis] = p->k;
    build_output(b, self, self->inputs[0]->dtype, &shape);
    build_output(b, self, TN_INT64, &shape);
}

/* The heap lies in the line's own indices, with the worst at its root. */
typedef struct heap {
    const tn_tensor *x;
    int64_t first, stride, *indices;
    bool largest;
} heap;

static bool is_below(tn_dtype dtype, scalar low, scalar high) {
    if (dtype_is_float(dtype) && isnan(high.real))
        return !isnan(low.real);
    return scalar_compare(COMPARE_LESS, dtype, low, high);
}

static bool is_worse(const heap *h, int64_t i, int64_t j) {
    scalar low = scalar_get(h->x, h->first + (h->largest ? i : j) * h->stride);
    scalar high = scalar_get(h->x, h->first + (h->largest ? j : i) * h->stride);
    return i > j ? !is_below(h->x->dtype, high, low) : is_below(h->x->dtype, low, high);
}

/* Puts `index` in the place of the node `at`, or further down. */
static void sift_down(const heap *h, int64_t size, int64_t at, int64_t index) {
    int64_t *nodes = h->indices, stride = h->stride;
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child +=
            child + 1 < size && is_worse(h, nodes[(child + 1) * stride], nodes[child * stride]);
        if (!is_worse(h, nodes[child * stride], index))
            break;
        nodes[at * stride] = nodes[child * stride];
    }
    nodes[at * stride] = index;
}

static void select_best(const heap *h, int64_t length, int64_t k) {
    for (int64_t i = k - 1; i >= 0; i--)
        sift_down(h, k, i, i);
    for (int64_t i = k; i < length; i++)
        if (is_worse(h, h->indices[0], i))
            sift_down(h, k, 0, i);
    for (int64_t size = k - 1; size > 0; size--) {
        int64_t worst = h->indices[0];
        sift_down(h, size, 0, h->indices[size * h->stride]);
        h->indices[size * h->stride] = worst;
    }
}

__attribute__((flatten)) static tn_status top_k_reference(const kernel_call *call) {
    const top_k_params *p = call->params;
    axis_view from = view_around(&call->in->shape, p->axis);
    axis_view to = view_around(&call->out->shape, p->axis);
    for (int64_t line = 0; line < from.outer * from.inner; line++) {
        int64_t first = along_line(to, line, 0);
        heap h = {call->in, along_line(from, line, 0), from.inner,
                  (int64_t *)call->out[1].data + first, p->largest};
        select_best(&h, from.size, p->k);
        for (int64_t i = 0; i < p->k * h.stride; i += h.stride)
            copy_elements(call->out->data, first + i, call->in->data,
                          h.first + h.indices[i] * h.stride, 1, tn_dtype_size(call->in->dtype));
    }
    return TN_OK;
}

static void top_k_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    value *x = forward->inputs[0];
    value *zeros = build_expand(b, build_scalar(b, x->dtype, 0), &x->shape);
    located at = locate_elements(b, zeros, forward->outputs[1],
                                 ((const top_k_params *)forward->params)->axis);
    call->dx[0] = build_reshape(b, build_scatter(b, at, call->dy[0]), &x->shape);
}

static double top_k_work(const instruction *self) {
    return (double)value_count(self->inputs[0]) *
           log2((double)((const top_k_params *)self->params)->k + 2);
}

const primitive prim_top_k = {.name = "top_k",
                              .params_size = sizeof(top_k_params),
                              .infer = top_k_infer,
                              .reference = top_k_reference,
                              .reference_work = top_k_work,
                              .gradient = top_k_gradient,
                              .permute = permute_leading_axis};

/* Unsorted results may come in any order, so they are sorted too. */
static void lower_top_k(builder *b, lowering *op) {
    top_k_params p = {.axis = lower_axis(b, node_int(op->node, "axis", -1), op->in[0]->shape.rank),
                      .largest = node_int(op->node, "largest", 1)};
    lower_exactly(b, op->in[1], "k", &p.k, 1);
    const instruction *top = EMIT_ALL(b, &prim_top_k, &p, op->in[0]);
    op->out[0] = top->outputs[0];
    op->out[1] = top->outputs[1];
}

const op_def op_top_k = {"TopK", 2, 2, lower_top_k};
