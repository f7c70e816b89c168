/* The normalizations are one formula, and differ in where its statistics come from. */
#include "ops/layers/norm.h"

#include "ops/operator.h"

/* The operands of either direction, as a matrix of rows by channels. */
typedef struct norm_view {
    const norm_params *p;
    bool by_rows; /* Whether the statistics are those of rows, and not of channels. */
    size_t rows, channels;
    size_t groups, members; /* Sets of elements that share a mean, and the size of each. */
    const float *x, *scale, *shift, *mean, *variance; /* The last two may be NULL. */
    const float *dy, *y;                              /* For gradients. */
} norm_view;

static norm_view view_of(const kernel_call *call, bool by_rows) {
    const tn_shape *shape = &call->in[0].shape;
    norm_view v = {.p = call->params,
                   .by_rows = by_rows,
                   .rows = (size_t)shape_product(shape, 0, shape->rank - 1),
                   .channels = (size_t)shape_last(shape)};
    v.groups = by_rows ? v.rows : v.channels;
    v.members = by_rows ? v.channels : v.rows;
    return v;
}

static size_t element_of(const norm_view *v, size_t group, size_t member) {
    return v->by_rows ? group * v->channels + member : member * v->channels + group;
}

static double inverse_deviation(const norm_view *v, size_t group) {
    return v->mean ? 1 / sqrt((double)v->variance[group] + v->p->epsilon) : 1;
}

static double normalized(const norm_view *v, size_t i) {
    if (!v->mean)
        return v->x[i];
    size_t group = v->by_rows ? i / v->channels : i % v->channels;
    return ((double)v->x[i] - v->mean[group]) * inverse_deviation(v, group);
}

static float scaled_and_shifted(const norm_view *v, size_t i) {
    return (float)(normalized(v, i) * v->scale[i % v->channels] + v->shift[i % v->channels]);
}

static void measure(const norm_view *v, float *mean, float *variance) {
    for (size_t group = 0; group < v->groups; group++) {
        double sum = 0, squares = 0, count = (double)v->members;
        for (size_t m = 0; m < v->members; m++)
            sum += v->x[element_of(v, group, m)];
        for (size_t m = 0; m < v->members; m++)
            squares += pow(v->x[element_of(v, group, m)] - sum / count, 2);
        mean[group] = (float)(sum / count);
        variance[group] = (float)(squares / count);
    }
}

void measure_channels(const tn_tensor *x, float *mean, float *variance) {
    norm_view v = view_of(&(kernel_call){.in = x}, false);
    v.x = x->data;
    measure(&v, mean, variance);
}

static tn_status forward(const kernel_call *call, bool by_rows) {
    norm_view v = view_of(call, by_rows);
    v.x = call->in[NORM_X].data;
    v.scale = call->in[NORM_SCALE].data;
    v.shift = call->in[NORM_SHIFT].data;
    v.mean = call->in[NORM_MEAN].data;
    v.variance = call->in[NORM_VARIANCE].data;
    if (call->output_count > 1) {
        measure(&v, call->out[1].data, call->out[2].data);
        v.mean = call->out[1].data;
        v.variance = call->out[2].data;
    }
    const float *residual = call->in[NORM_RESIDUAL].data;
    float *y = call->out[0].data;
    clamp bounds = by_rows ? NO_CLAMP : v.p->clamp;
    for (size_t i = 0; i < v.rows * v.channels; i++)
        y[i] = clamp_apply(bounds, scaled_and_shifted(&v, i) + (residual ? residual[i] : 0));
    return TN_OK;
}

/* What comes back through the clamp. It is worked out anew each time, since any tensor that could
 * hold it may be an input's memory. */
static float passed(const norm_view *v, size_t i) {
    if (v->by_rows || !clamp_is_set(v->p->clamp))
        return v->dy[i];
    return clamp_passes(v->p->clamp, v->y ? v->y[i] : scaled_and_shifted(v, i)) ? v->dy[i] : 0;
}

static void sum_parameter_gradients(const norm_view *v, float *dscale, float *dshift) {
    for (size_t c = 0; c < v->channels; c++) {
        double scale_sum = 0, shift_sum = 0;
        for (size_t i = c; i < v->rows * v->channels; i += v->channels) {
            scale_sum += passed(v, i) * normalized(v, i);
            shift_sum += passed(v, i);
        }
        dscale[c] = (float)scale_sum;
        dshift[c] = (float)shift_sum;
    }
}

/* With h = passed * scale and n the normalized x: dx = (h - mean(h) - n * mean(h * n)) / deviation.
 */
static void find_input_gradients(const norm_view *v, size_t group, float *dx, float *dresidual) {
    bool centred = v->mean != NULL;
    double sum = 0, weighted_sum = 0;
    for (size_t m = 0; centred && m < v->members; m++) {
        size_t i = element_of(v, group, m);
        double h = (double)passed(v, i) * v->scale[i % v->channels];
        sum += h;
        weighted_sum += h * normalized(v, i);
    }
    for (size_t m = 0; m < v->members; m++) {
        size_t i = element_of(v, group, m);
        float g = passed(v, i);
        double through_statistics =
            centred ? (sum + normalized(v, i) * weighted_sum) / (double)v->members : 0;
        dx[i] = (float)(((double)g * v->scale[i % v->channels] - through_statistics) *
                        inverse_deviation(v, group));
        if (dresidual)
            dresidual[i] = g;
    }
}

static tn_status backward(const kernel_call *call, bool by_rows) {
    norm_view v = view_of(call, by_rows);
    v.x = call->in[NORM_GRAD_X].data;
    v.scale = call->in[NORM_GRAD_SCALE].data;
    v.shift = call->in[NORM_GRAD_SHIFT].data;
    v.mean = call->in[NORM_GRAD_MEAN].data;
    v.variance = call->in[NORM_GRAD_VARIANCE].data;
    v.dy = call->in[NORM_GRAD_DY].data;
    v.y = call->in[NORM_GRAD_Y].data;
    float *dresidual = call->output_count > NORM_DRESIDUAL ? call->out[NORM_DRESIDUAL].data : NULL;
    if (!v.p->input_only)
        sum_parameter_gradients(&v, call->out[NORM_DSCALE].data, call->out[NORM_DSHIFT].data);
    for (size_t group = 0; group < v.groups; group++)
        find_input_gradients(&v, group, call->out[NORM_DX].data, dresidual);
    return TN_OK;
}

static tn_status channels_reference(const kernel_call *call) {
    return forward(call, false);
}

static tn_status rows_reference(const kernel_call *call) {
    return forward(call, true);
}

static tn_status channels_grad_reference(const kernel_call *call) {
    return backward(call, false);
}

static tn_status rows_grad_reference(const kernel_call *call) {
    return backward(call, true);
}

static void infer_norm(builder *b, instruction *self) {
    tn_shape shape = self->inputs[NORM_X]->shape;
    build_output(b, self, TN_FLOAT32, &shape);
    if (self->primitive == &prim_affine)
        return;
    if (self->primitive == &prim_layer_norm)
        shape.dims[shape.rank - 1] = 1;
    else
        shape = SHAPE(shape_last(&shape));
    build_output(b, self, TN_FLOAT32, &shape);
    build_output(b, self, TN_FLOAT32, &shape);
}

static void infer_norm_grad(builder *b, instruction *self) {
    const norm_params *p = self->params;
    const tn_shape *shape = &self->inputs[NORM_GRAD_DY]->shape;
    tn_shape channels = SHAPE(p->input_only ? 0 : shape_last(shape));
    build_output(b, self, TN_FLOAT32, shape);
    build_output(b, self, TN_FLOAT32, &channels);
    build_output(b, self, TN_FLOAT32, &channels);
    if (p->has_residual && clamp_is_set(p->clamp))
        build_output(b, self, TN_FLOAT32, shape);
}

static void norm_gradient(builder *b, const gradient_call *call) {
    const instruction *self = call->forward;
    SUPPORT(b, !call->dy[1] && !call->dy[2],
            "has no gradient through the statistics that it gives");
    const primitive *what = self->primitive == &prim_affine       ? &prim_affine_grad
                            : self->primitive == &prim_batch_norm ? &prim_batch_norm_grad
                                                                  : &prim_layer_norm_grad;
    norm_params p = *(const norm_params *)self->params;
    p.has_residual = self->inputs[NORM_RESIDUAL];
    p.input_only =
        what == &prim_affine_grad && !call->wanted[NORM_SCALE] && !call->wanted[NORM_SHIFT];
    bool reads_y = clamp_is_set(p.clamp) && (p.has_residual || p.input_only);
    instruction *gradient =
        EMIT_ALL(b, what, &p, call->dy[0], p.input_only ? NULL : self->inputs[NORM_X],
                 self->inputs[NORM_SCALE], self->inputs[NORM_SHIFT], self->outputs[1],
                 self->outputs[2], reads_y ? self->outputs[0] : NULL);
    call->dx[NORM_X] = gradient->outputs[NORM_DX];
    call->dx[NORM_SCALE] = gradient->outputs[NORM_DSCALE];
    call->dx[NORM_SHIFT] = gradient->outputs[NORM_DSHIFT];
    call->dx[NORM_RESIDUAL] =
        clamp_is_set(p.clamp) ? gradient->outputs[NORM_DRESIDUAL] : call->dy[0];
}

const primitive prim_affine = {
    .name = "affine",
    .params_size = sizeof(norm_params),
    .infer = infer_norm,
    .reference = channels_reference,
    .gradient = norm_gradient,
    .overwrites = 1 << NORM_X | 1 << NORM_RESIDUAL,
};

const primitive prim_batch_norm = {
    .name = "batch_norm",
    .params_size = sizeof(norm_params),
    .infer = infer_norm,
    .reference = channels_reference,
    .gradient = norm_gradient,
    .overwrites = 1 << NORM_RESIDUAL,
};

const primitive prim_layer_norm = {
    .name = "layer_norm",
    .params_size = sizeof(norm_params),
    .infer = infer_norm,
    .reference = rows_reference,
    .gradient = norm_gradient,
};

const primitive prim_affine_grad = {
    .name = "affine_grad",
    .params_size = sizeof(norm_params),
    .infer = infer_norm_grad,
    .reference = channels_grad_reference,
    .overwrites = 1 << NORM_GRAD_DY | 1 << NORM_GRAD_X,
    .last_overwrites = 1 << NORM_GRAD_DY,
};

const primitive prim_batch_norm_grad = {
    .name = "batch_norm_grad",
    .params_size = sizeof(norm_params),
    .infer = infer_norm_grad,
    .reference = channels_grad_reference,
    .overwrites = 1 << NORM_GRAD_DY | 1 << NORM_GRAD_X,
    .last_overwrites = 1 << NORM_GRAD_DY,
};

const primitive prim_layer_norm_grad = {
    .name = "layer_norm_grad",
    .params_size = sizeof(norm_params),
    .infer = infer_norm_grad,
    .reference = rows_grad_reference,
    .overwrites = 1 << NORM_GRAD_DY,
};
