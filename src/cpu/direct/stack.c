/* A product of stacks of matrices, as one dense layer after the other. */
#include "base/checked.h"
#include "base/parallel.h"
#include "cpu/direct/direct.h"
#include "ops/layers/conv.h"
#include "ops/layers/matmul.h"

enum {
    LEAST_SHARE = 1 << 17 /* In multiply-adds. */
};

typedef struct matrix_stack {
    conv_params layer;
    kernel product;
    int64_t count;
    int shares; /* Of the stack. With too few matrices there is one, and threads share each. */
} matrix_stack;

static void multiply_share(void *payload, int share) {
    const kernel_call *call = payload;
    const matrix_stack *s = call->state;
    const int64_t rows = s->layer.window.batch, in = s->layer.in_channels,
                  out = s->layer.out_channels;
    tn_tensor operands[PADDED_OPERANDS] = {0}, result = {0};
    kernel_call one = {.params = &s->layer,
                       .in = operands,
                       .out = &result,
                       .state = s->product.state,
                       .scratch = worker_scratch(call, 0, share, s->shares),
                       .scratch_room = s->product.scratch_bytes};
    for (int64_t i = s->count * share / s->shares; i < s->count * (share + 1) / s->shares; i++) {
        operands[CONV_X].data = (float *)call->in[0].data + i * rows * in;
        operands[CONV_W].data = (float *)call->in[1].data + i * in * out;
        result.data = (float *)call->out[0].data + i * rows * out;
        (void)s->product.run(&one); /* The direct kernels cannot fail. */
    }
}

static tn_status run(const kernel_call *call) {
    parallel_for(((const matrix_stack *)call->state)->shares, multiply_share, (void *)call);
    return TN_OK;
}

static void destroy(void *state) {
    matrix_stack *s = state;
    s->product.destroy(s->product.state);
    mem_free(s);
}

static tn_status prepare_product(matrix_stack *s, const instruction *what, cpu_isa isa,
                                 int threads) {
    const tn_shape *result = &what->outputs[0]->shape;
    int64_t rows = result->dims[result->rank - 2], out = shape_last(result);
    int64_t in = shape_last(&what->inputs[0]->shape);
    bool transposed = ((const matmul_params *)what->params)->transpose_right;
    s->layer = (conv_params){
        window_of_rows(rows), in, out, 1, {transposed ? in : 1, transposed ? 1 : out, {1, 1, 1}},
        .clamp = NO_CLAMP};
    s->count = shape_product(result, 0, result->rank - 2);
    double shares = (double)what->primitive->multiply_adds(what) / LEAST_SHARE;
    s->shares = s->count < threads ? 1 : (int)MAX(MIN(shares, threads), 1);
    value x = {TN_FLOAT32, SHAPE(rows, in)}, w = {TN_FLOAT32, SHAPE(in, out)};
    value y = {TN_FLOAT32, SHAPE(rows, out)}, *operands[PADDED_OPERANDS] = {&x, &w};
    instruction layer = {
        .primitive = &prim_conv, .params = &s->layer, .inputs = operands, .outputs = {&y}};
    return direct_prepare(&s->product, &layer, isa, s->shares > 1 ? 1 : threads);
}

tn_status direct_prepare_stack(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    if (what->primitive != &prim_matmul || ((const matmul_params *)what->params)->transpose_left ||
        !value_count(what->inputs[0]) || !value_count(what->inputs[1]))
        return TN_OK;
    matrix_stack *s = mem_alloc(1, sizeof *s);
    tn_status status = s ? prepare_product(s, what, isa, threads) : TN_ERROR_MEMORY;
    if (status != TN_OK) {
        mem_free(s);
        return status;
    }
    *out = (kernel){"direct_matmul",
                    run,
                    s,
                    destroy,
                    sizeof *s + s->product.state_bytes,
                    (size_t)s->shares * s->product.scratch_bytes};
    return TN_OK;
}
