/* oneDNN's threads are OpenMP's, which spin for long and do not survive a fork. So a problem is cut
 * into parts here, and each of our own threads runs one as a single-threaded primitive. */
#include "cpu/dnnl/onednn.h"

#include <stdatomic.h>

#include "base/parallel.h"
#include "cpu/dense.h"
#include "cpu/dnnl/epilogue.h"
#include "cpu/dnnl/operation.h"
#include "cpu/dnnl/problem.h"
#include "ops/layers/matmul.h"

enum {
    LEAST_PART = 1 << 17 /* In multiply-adds. */
};

typedef struct onednn_part {
    operation compute, reorder;
    int64_t first, second, output; /* Where its operands begin, in floats. */
    int64_t rows, channels;        /* Of its output, if that has an epilogue. */
} onednn_part;

typedef struct onednn_kernel {
    epilogue_function *finish;
    clamp clamp;
    int64_t channels;
    bool swapped;
    /* Of the weights, if the parts' results are gradients of all of them that have to be added. */
    size_t summed_floats;
    /* The scratch has `shared_bytes`: sums that would overwrite the residual, or the gradients of
     * the later parts. Each part then has oneDNN's own, and room for reordered weights. */
    size_t shared_bytes, scratchpad_bytes, reordered_bytes;
    int part_count;
    onednn_part parts[];
} onednn_kernel;

typedef struct onednn_call {
    const kernel_call *call;
    _Atomic dnnl_status_t failure;
} onednn_call;

static dnnl_status_t run_gradient(const kernel_call *call, int index, const float *x,
                                  const void *dy, char *scratch) {
    const onednn_kernel *self = call->state;
    const onednn_part *part = &self->parts[index];
    float *dw = index ? (float *)call->scratch + (size_t)(index - 1) * self->summed_floats
                      : call->out[0].data;
    if (!part->reorder.primitive)
        return operation_run(&part->compute, x, dy, dw, scratch);
    char *reordered = scratch + self->scratchpad_bytes;
    dnnl_status_t status = operation_run(&part->compute, x, dy, reordered, scratch);
    return status ? status : operation_run(&part->reorder, reordered, NULL, dw, scratch);
}

static dnnl_status_t run_layer(const kernel_call *call, int index, const float *x,
                               const void *weights, char *scratch) {
    const onednn_kernel *self = call->state;
    const onednn_part *part = &self->parts[index];
    dnnl_status_t status = dnnl_success;
    if (part->reorder.primitive) {
        char *reordered = scratch + self->scratchpad_bytes;
        status = operation_run(&part->reorder, weights, NULL, reordered, scratch);
        weights = reordered;
    }
    const float *bias = call->in[CONV_BIAS].data, *residual = call->in[CONV_RESIDUAL].data;
    float *y = call->out[0].data, *sums = y == residual ? call->scratch : y;
    if (!status)
        status = operation_run(&part->compute, x, weights, sums + part->output, scratch);
    if (!status && (bias || residual || clamp_is_set(self->clamp)))
        self->finish(&(epilogue){sums + part->output,
                                 bias ? bias + part->output % self->channels : NULL,
                                 residual ? residual + part->output : NULL, y + part->output,
                                 part->rows, part->channels, self->channels, self->clamp});
    return status;
}

static void run_part(void *payload, int index) {
    onednn_call *c = payload;
    const onednn_kernel *self = c->call->state;
    const onednn_part *part = &self->parts[index];
    dnnl_status_t status = (self->summed_floats ? run_gradient : run_layer)(
        c->call, index, (const float *)c->call->in[self->swapped].data + part->first,
        (const float *)c->call->in[!self->swapped].data + part->second,
        worker_scratch(c->call, self->shared_bytes, index, self->part_count));
    if (status)
        c->failure = status;
}

static void add_gradients(void *payload, int share) {
    const kernel_call *call = payload;
    const onednn_kernel *self = call->state;
    size_t floats = self->summed_floats, shares = (size_t)self->part_count;
    size_t first = floats * (size_t)share / shares, end = floats * (size_t)(share + 1) / shares;
    float *dw = call->out[0].data;
    for (size_t later = 0; later + 1 < shares; later++) {
        const float *more = (const float *)call->scratch + later * floats;
#pragma omp simd
        for (size_t i = first; i < end; i++)
            dw[i] += more[i];
    }
}

static tn_status run(const kernel_call *call) {
    const onednn_kernel *self = call->state;
    onednn_call c = {call};
    parallel_for(self->part_count, run_part, &c);
    if (self->summed_floats)
        parallel_for(self->part_count, add_gradients, (void *)call);
    return operation_status(c.failure);
}

static void destroy(void *state) {
    onednn_kernel *self = state;
    for (int i = 0; i < self->part_count; i++) {
        operation_release(&self->parts[i].compute);
        operation_release(&self->parts[i].reorder);
    }
    mem_free(self);
}

/* Leaves the part without a primitive if oneDNN declines. */
static tn_status set_up_part(onednn_kernel *self, const problem *whole, int index) {
    onednn_part *part = &self->parts[index];
    problem_offsets at;
    problem p = problem_part(whole, index, self->part_count, &at);
    bool backward = p.kind == OPERATION_CONV_GRAD_INPUT;
    const strided *output = backward ? &p.source : &p.result;
    *part = (onednn_part){.first = backward ? at.result : at.source,
                          .second = self->summed_floats ? at.result : at.weights,
                          .output = backward ? at.source : at.result,
                          .rows = output->dims[0],
                          .channels = output->dims[1]};
    for (int axis = 2; axis < output->rank; axis++)
        part->rows *= output->dims[axis];
    TRY(operation_init(&part->compute, &p));
    if (part->compute.primitive && p.weights.any_order)
        TRY(operation_init_reorder(&part->reorder, &part->compute, &p));
    self->scratchpad_bytes =
        MAX(self->scratchpad_bytes, MAX(part->compute.scratch_bytes, part->reorder.scratch_bytes));
    if (part->reorder.primitive)
        self->reordered_bytes = MAX(self->reordered_bytes, operation_weight_bytes(&part->compute));
    return TN_OK;
}

static bool takes(const instruction *what) {
    if (what->primitive == &prim_matmul)
        return value_count(what->inputs[0]) && value_count(what->inputs[1]);
    return is_dense_conv(what) && !what->inputs[CONV_SCALE];
}

tn_status onednn_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    if (!takes(what))
        return TN_OK;
    bool swapped;
    problem whole = problem_of(what, &swapped);
    uint64_t worth = MAX(what->primitive->multiply_adds(what) / LEAST_PART, 1);
    int parts = (int)problem_most_parts(&whole, (int)MIN(worth, (uint64_t)threads));
    onednn_kernel *self = mem_alloc(1, sizeof *self + (size_t)parts * sizeof *self->parts);
    if (!self)
        return TN_ERROR_MEMORY;
    const value *y = what->outputs[0];
    bool clamps = what->primitive == &prim_conv;
    *self = (onednn_kernel){.finish = ISA_SELECT(isa, epilogue_apply),
                            .clamp = clamps ? ((const conv_params *)what->params)->clamp : NO_CLAMP,
                            .channels = shape_last(&y->shape),
                            .swapped = swapped,
                            .summed_floats =
                                whole.kind == OPERATION_CONV_GRAD_WEIGHTS ? value_count(y) : 0,
                            .part_count = parts};
    size_t copies = self->summed_floats ? (size_t)parts - 1 : what->inputs[CONV_RESIDUAL] != NULL;
    self->shared_bytes = round_up(copies * value_bytes(y), CACHE_LINE);
    for (int i = 0; i < parts; i++) {
        tn_status status = set_up_part(self, &whole, i);
        if (status != TN_OK || !self->parts[i].compute.primitive) {
            destroy(self);
            return status;
        }
    }
    *out = (kernel){.name = whole.kind == OPERATION_MATMUL ? "onednn_matmul" : "onednn_conv",
                    .run = run,
                    .state = self,
                    .destroy = destroy,
                    .state_bytes = sizeof *self + (size_t)parts * sizeof *self->parts,
                    .scratch_bytes = self->shared_bytes + (size_t)parts * (self->scratchpad_bytes +
                                                                           self->reordered_bytes)};
    return TN_OK;
}
