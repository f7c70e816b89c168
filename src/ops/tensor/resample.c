#include "ops/tensor/resample.h"

#include <inttypes.h>
#include <string.h>

#include "ops/movement.h"
#include "ops/operator.h"
#include "ops/tensor/walk.h"

enum {
    LONGEST_TABLE = 1 << 26,
    WORK_OF_ENTRY = 4 /* Beside that of folding one element. */
};

resample_params resample_plan(builder *b, const value *x, int axis, int64_t output_size,
                              int64_t taps) {
    resample_params p = {axis, x->shape.dims[axis], output_size, taps};
    REQUIRE(b, p.input_size > 0 || output_size == 0, "has nothing to fill the empty axis %d from",
            axis);
    SUPPORT(b, output_size <= LONGEST_TABLE / taps,
            "takes axis %d from %" PRId64 " to %" PRId64 " elements, which is too many", axis,
            p.input_size, output_size);
    build_spend(b, (double)(output_size * taps) * WORK_OF_ENTRY);
    p.sources = build_lasting(b, (size_t)(output_size * taps), sizeof *p.sources);
    if (taps > 1)
        p.weights = build_lasting(b, (size_t)(output_size * taps), sizeof *p.weights);
    return p;
}

static void resample_infer(builder *b, instruction *self) {
    const resample_params *p = self->params;
    const value *x = self->inputs[0];
    if (p->weights)
        lower_require_float(b, x);
    tn_shape shape = x->shape;
    shape.dims[p->axis] = self->primitive == &prim_resample ? p->output_size : p->input_size;
    build_output(b, self, x->dtype, &shape);
}

static void add_scaled(float *restrict sum, const float *restrict x, float weight, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sum[i] += weight * x[i];
}

/* Goes through the table from x to y, or the other way for the gradient. */
static void blend(const kernel_call *call, bool forward) {
    const resample_params *p = call->params;
    axis_view v = view_around(&call->out->shape, p->axis);
    const float *from = call->in->data;
    for (int64_t row = 0; row < v.outer; row++) {
        float *to = call->out->data;
        memset(to + row * v.size * v.inner, 0, (size_t)(v.size * v.inner) * sizeof *to);
        for (int64_t i = 0, entry = 0; i < p->output_size; i++)
            for (int64_t tap = 0; tap < p->taps; tap++, entry++) {
                int64_t x = (row * p->input_size + p->sources[entry]) * v.inner;
                int64_t y = (row * p->output_size + i) * v.inner;
                float weight = p->weights ? p->weights[entry] : 1;
                if (weight != 0)
                    add_scaled(to + (forward ? y : x), from + (forward ? x : y), weight, v.inner);
            }
    }
}

static void pick(const kernel_call *call) {
    const resample_params *p = call->params;
    axis_view v = view_around(&call->out->shape, p->axis);
    size_t size = tn_dtype_size(call->out->dtype);
    for (int64_t row = 0; row < v.outer; row++)
        for (int64_t i = 0; i < v.size; i++)
            copy_elements(call->out->data, (row * v.size + i) * v.inner, call->in->data,
                          (row * p->input_size + p->sources[i]) * v.inner, v.inner, size);
}

static tn_status resample_reference(const kernel_call *call) {
    if (((const resample_params *)call->params)->weights)
        blend(call, true);
    else
        pick(call);
    return TN_OK;
}

static tn_status resample_grad_reference(const kernel_call *call) {
    blend(call, false);
    return TN_OK;
}

static void resample_gradient(builder *b, const gradient_call *call) {
    call->dx[0] = EMIT(b, &prim_resample_grad, call->forward->params, call->dy[0]);
}

static double resample_work(const instruction *self) {
    return work_of_picking(self) * (double)((const resample_params *)self->params)->taps;
}

const primitive prim_resample = {.name = "resample",
                                 .params_size = sizeof(resample_params),
                                 .infer = resample_infer,
                                 .reference = resample_reference,
                                 .reference_work = resample_work,
                                 .gradient = resample_gradient,
                                 .flags = PRIMITIVE_HAS_TABLES,
                                 .permute = permute_leading_axis};

const primitive prim_resample_grad = {.name = "resample_grad",
                                      .params_size = sizeof(resample_params),
                                      .infer = resample_infer,
                                      .reference = resample_grad_reference,
                                      .flags = PRIMITIVE_HAS_TABLES,
                                      .permute = permute_leading_axis};
