/* MaxPool, AveragePool, LpPool and their global forms. */
#include "ops/layers/pool.h"

#include <math.h>
#include <string.h>

#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

static void infer_pool(builder *b, instruction *self) {
    const pool_params *p = self->params;
    tn_shape shape = window_shape(&p->window, p->window.out, shape_last(&self->inputs[0]->shape));
    build_output(b, self, self->inputs[0]->dtype, &shape);
    if (p->with_choice)
        build_output(b, self, volume(p->window.kernel) <= 256 ? TN_UINT8 : TN_INT32, &shape);
}

static void infer_pool_grad(builder *b, instruction *self) {
    const pool_params *p = self->params;
    tn_shape shape = window_shape(&p->window, p->window.in, shape_last(&self->inputs[0]->shape));
    build_output(b, self, TN_FLOAT32, &shape);
}

int64_t average_pool_divisor(const pool_params *p, int64_t pixel) {
    const window *w = &p->window;
    int64_t divisor = 1;
    for (int axis = WIDTH; axis >= DEPTH; pixel /= w->out[axis--]) {
        int64_t first = pixel % w->out[axis] * w->stride[axis] - w->pad_begin[axis], counted = 0;
        int64_t low = p->count_padding ? -w->pad_begin[axis] : 0;
        int64_t high = w->in[axis] + (p->count_padding ? w->pad_end[axis] : 0);
        for (int64_t tap = 0; tap < w->kernel[axis]; tap++) {
            int64_t at = first + tap * w->dilation[axis];
            counted += at >= low && at < high;
        }
        divisor *= counted;
    }
    return MAX(divisor, 1);
}

/* The element of the input that `tap` reads for element `index` of the output, or -1. */
static int64_t source_element(const window *w, int64_t channels, int64_t index, int64_t tap) {
    int64_t source = window_source(w, index / channels, tap);
    return source < 0 ? -1 : source * channels + index % channels;
}

static tn_status max_pool_reference(const kernel_call *call) {
    const pool_params *p = call->params;
    const tn_tensor *x = call->in, *y = call->out;
    for (size_t i = 0, count = tn_shape_count(&y->shape); i < count; i++) {
        int64_t choice = -1;
        double most = -INFINITY;
        for (int64_t tap = 0; tap < volume(p->window.kernel) && !isnan(most); tap++) {
            int64_t source = source_element(&p->window, shape_last(&x->shape), (int64_t)i, tap);
            double next = source < 0 ? 0 : element_get_real(x->dtype, x->data, (size_t)source);
            if (source >= 0 && (choice < 0 || !(next <= most))) {
                most = next;
                choice = tap;
            }
        }
        element_set_real(y->dtype, y->data, i, most);
        if (p->with_choice)
            element_set_integer(call->out[1].dtype, call->out[1].data, i, MAX(choice, 0));
    }
    return TN_OK;
}

static tn_status max_pool_grad_reference(const kernel_call *call) {
    const pool_params *p = call->params;
    const float *dy = call->in[0].data;
    float *dx = memset(call->out[0].data, 0, tensor_bytes(&call->out[0]));
    for (size_t i = 0, count = tn_shape_count(&call->in[0].shape); i < count; i++) {
        int64_t source =
            source_element(&p->window, shape_last(&call->in[0].shape), (int64_t)i,
                           element_get_integer(call->in[1].dtype, call->in[1].data, i));
        if (source >= 0)
            dx[source] += dy[i];
    }
    return TN_OK;
}

/* Averaging is linear, so its gradient walks the same pairs of elements the other way. */
static void average(const kernel_call *call, bool backward) {
    const pool_params *p = call->params;
    const tn_shape *pooled = backward ? &call->in[0].shape : &call->out[0].shape;
    const float *from = call->in[0].data;
    float *to = memset(call->out[0].data, 0, tensor_bytes(&call->out[0]));
    int64_t channels = shape_last(pooled), count = (int64_t)tn_shape_count(pooled);
    for (int64_t i = 0; i < count; i++) {
        float divisor = (float)average_pool_divisor(p, i / channels % volume(p->window.out));
        for (int64_t tap = 0; tap < volume(p->window.kernel); tap++) {
            int64_t source = source_element(&p->window, channels, i, tap);
            if (source >= 0)
                to[backward ? source : i] += from[backward ? i : source] / divisor;
        }
    }
}

static tn_status average_pool_reference(const kernel_call *call) {
    average(call, false);
    return TN_OK;
}

static tn_status average_pool_grad_reference(const kernel_call *call) {
    average(call, true);
    return TN_OK;
}

static void max_pool_gradient(builder *b, const gradient_call *call) {
    call->dx[0] =
        EMIT(b, &prim_max_pool_grad, call->forward->params, call->dy[0], call->forward->outputs[1]);
}

static void average_pool_gradient(builder *b, const gradient_call *call) {
    call->dx[0] = EMIT(b, &prim_average_pool_grad, call->forward->params, call->dy[0]);
}

static double pool_work(const instruction *self) {
    const pool_params *p = self->params;
    return work_of_picking(self) * (double)volume(p->window.kernel);
}

const primitive prim_max_pool = {
    .name = "max_pool",
    .params_size = sizeof(pool_params),
    .infer = infer_pool,
    .reference = max_pool_reference,
    .reference_work = pool_work,
    .gradient = max_pool_gradient,
};

const primitive prim_max_pool_grad = {
    .name = "max_pool_grad",
    .params_size = sizeof(pool_params),
    .infer = infer_pool_grad,
    .reference = max_pool_grad_reference,
};

const primitive prim_average_pool = {
    .name = "average_pool",
    .params_size = sizeof(pool_params),
    .infer = infer_pool,
    .reference = average_pool_reference,
    .reference_work = pool_work,
    .gradient = average_pool_gradient,
};

const primitive prim_average_pool_grad = {
    .name = "average_pool_grad",
    .params_size = sizeof(pool_params),
    .infer = infer_pool_grad,
    .reference = average_pool_grad_reference,
};

typedef struct pool_index_params {
    window window;
    bool by_columns; /* The first spatial axis varies fastest. */
} pool_index_params;

static void infer_pool_index(builder *b, instruction *self) {
    build_output(b, self, TN_INT64, &self->inputs[0]->shape);
}

static tn_status pool_index_reference(const kernel_call *call) {
    const pool_index_params *p = call->params;
    const int64_t *in = p->window.in;
    int64_t channels = shape_last(&call->in->shape), pixels = volume(in);
    for (int64_t i = 0, count = (int64_t)tn_shape_count(&call->in->shape); i < count; i++) {
        int64_t tap = element_get_integer(call->in->dtype, call->in->data, (size_t)i);
        int64_t source = window_source(&p->window, i / channels, tap), at = source % pixels;
        if (p->by_columns)
            at = (at % in[WIDTH] * in[HEIGHT] + at / in[WIDTH] % in[HEIGHT]) * in[DEPTH] +
                 at / in[WIDTH] / in[HEIGHT];
        ((int64_t *)call->out->data)[i] =
            source < 0 ? -1 : (source / pixels * channels + i % channels) * pixels + at;
    }
    return TN_OK;
}

/* (choice) -> where each maximum lies in the input, with that flat and channels first. */
static const primitive prim_pool_index = {
    .name = "max_pool_index",
    .params_size = sizeof(pool_index_params),
    .infer = infer_pool_index,
    .reference = pool_index_reference,
};

static window pool_window(builder *b, const lowering *op) {
    lower_require_float(b, op->in[0]);
    window w = window_from_attributes(b, op->node, &op->in[0]->shape, NULL);
    window_fit_output(b, op->node, &w);
    SUPPORT(b, volume(w.kernel) <= INT32_MAX, "has too large a window");
    return w;
}

static void lower_max_pool(builder *b, lowering *op) {
    pool_params p = {pool_window(b, op), .with_choice = op->in[0]->learns || op->needed[1]};
    const instruction *pool = EMIT_ALL(b, &prim_max_pool, &p, build_channels_last(b, op->in[0]));
    op->out[0] = build_channels_first(b, pool->outputs[0]);
    if (op->needed[1]) {
        pool_index_params order = {p.window, node_int(op->node, "storage_order", 0)};
        op->out[1] = build_channels_first(b, EMIT(b, &prim_pool_index, &order, pool->outputs[1]));
    }
}

static value *build_average(builder *b, const pool_params *p, value *x) {
    return build_channels_first(b, EMIT(b, &prim_average_pool, p, build_channels_last(b, x)));
}

static void lower_average_pool(builder *b, lowering *op) {
    pool_params p = {pool_window(b, op), node_int(op->node, "count_include_pad", 0)};
    op->out[0] = build_average(b, &p, op->in[0]);
}

static double norm_order(builder *b, const node *n) {
    double p = (double)node_int(n, "p", 2);
    REQUIRE(b, p > 0, "has p = %g; it must be positive", p);
    return p;
}

static value *build_powers(builder *b, value *x, double p) {
    return p == 2 ? build_binary(b, BINARY_MUL, x, x)
                  : build_with_number(b, BINARY_POW, build_magnitude(b, x), p);
}

static value *build_root(builder *b, value *x, double p) {
    return p == 2 ? build_unary(b, UNARY_SQRT, x) : build_with_number(b, BINARY_POW, x, 1 / p);
}

/* With padding under all of the last window, every sum is the average times the same count. */
static void lower_lp_pool(builder *b, lowering *op) {
    pool_params pool = {pool_window(b, op), .count_padding = true};
    window *w = &pool.window;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        w->pad_end[axis] =
            MAX(w->pad_end[axis], (w->out[axis] - 1) * w->stride[axis] + window_span(w, axis) -
                                      w->pad_begin[axis] - w->in[axis]);
    double p = norm_order(b, op->node);
    value *means = build_average(b, &pool, build_powers(b, op->in[0], p));
    op->out[0] =
        build_root(b, build_with_number(b, BINARY_MUL, means, (double)volume(w->kernel)), p);
}

static unsigned spatial_axes(builder *b, const value *x) {
    REQUIRE(b, x->shape.rank >= 2, "has an input of shape %s, with no channel axis",
            shape_text(&x->shape).text);
    return (1u << x->shape.rank) - 4;
}

static void lower_global_pool(builder *b, lowering *op) {
    op->out[0] = build_reduce(b, lower_variant(op), op->in[0], spatial_axes(b, op->in[0]));
}

static void lower_global_lp_pool(builder *b, lowering *op) {
    double p = norm_order(b, op->node);
    value *powers = build_powers(b, op->in[0], p);
    op->out[0] = build_root(b, build_reduce(b, REDUCE_SUM, powers, spatial_axes(b, powers)), p);
}

const op_def op_lp_pool = {"LpPool", 1, 1, lower_lp_pool,
                           .limits = "float32; up to three spatial axes"};
const op_def op_global_lp_pool = {"GlobalLpPool", 1, 1, lower_global_lp_pool};

const op_def op_max_pool = {
    .name = "MaxPool",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_max_pool,
    .flags = OPERATOR_KEEPS_GRID,
    .limits = "float32; up to three spatial axes",
};

const op_def op_average_pool = {
    .name = "AveragePool",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_average_pool,
    .flags = OPERATOR_INTEGER_KERNEL,
    .limits = "float32; up to three spatial axes",
};

const op_def op_global_average_pool = {
    .name = "GlobalAveragePool",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_global_pool,
    .variant = REDUCE_MEAN,
    .flags = OPERATOR_INTEGER_KERNEL,
};

const op_def op_global_max_pool = {
    .name = "GlobalMaxPool",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_global_pool,
    .variant = REDUCE_MAX,
    .flags = OPERATOR_KEEPS_GRID,
};
