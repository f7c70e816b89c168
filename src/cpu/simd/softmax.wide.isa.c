/* Softmax and its logarithm along rows. The largest term is taken out, so nothing overflows. */
#include "cpu/simd/families.h"
#include "cpu/simd/vec_math.h"
#include "ops/reduce.h"

/* The lanes beyond the row are -infinity, which weighs nothing. */
VEC_INLINE vec load_logits(const float *from, int lanes) {
    vec x = vec_load_first(from, lanes);
    return lanes == LANES ? x : vec_select(vec_first_lanes(lanes), x, vec_splat(-INFINITY));
}

/* It may pass over a NaN, which reaches the sum anyway. */
static float row_max(const float *x, int64_t length) {
    vec most = vec_splat(-INFINITY);
    FOR_EACH_VECTOR(0, length, most = vec_max(load_logits(x + at, lanes), most));
    most = vec_max(most, __builtin_shufflevector(most, most, IN_EACH_QUAD(2, 3, 0, 1)));
    most = vec_max(most, __builtin_shufflevector(most, most, IN_EACH_QUAD(1, 0, 3, 2)));
    float result = most[0];
    for (int lane = 4; lane < LANES; lane += 4)
        result = MAX(result, most[lane]);
    return result;
}

static void softmax_row(float *y, const float *x, int64_t length, const softmax_params *p) {
    const bool logarithm = p->logarithm;
    float most = row_max(x, length);
    vec sum = {0};
    FOR_EACH_VECTOR(0, length, {
        vec shifted = load_logits(x + at, lanes) - most, weight = vec_exp(shifted);
        sum += weight;
        vec_store_first(y + at, logarithm ? shifted : weight, lanes);
    });
    if (p->zeros_for_nan && isnan(vec_sum(sum))) {
        memset(y, 0, (size_t)length * sizeof *y);
        return;
    }
    float factor = logarithm ? 1 : 1 / vec_sum(sum), offset = logarithm ? logf(vec_sum(sum)) : 0;
    FOR_EACH_VECTOR(
        0, length, vec_store_first(y + at, vec_load_first(y + at, lanes) * factor - offset, lanes));
}

static void gradient_row(float *dx, const float *dy, const float *y, int64_t length,
                         bool logarithm) {
    vec sum = {0};
    FOR_EACH_VECTOR(0, length, {
        vec gradient = vec_load_first(dy + at, lanes);
        sum += logarithm ? gradient : gradient * vec_load_first(y + at, lanes);
    });
    float total = vec_sum(sum);
    FOR_EACH_VECTOR(0, length, {
        vec gradient = vec_load_first(dy + at, lanes), result = vec_load_first(y + at, lanes);
        gradient = logarithm ? gradient - vec_exp(result) * total : result * (gradient - total);
        vec_store_first(dx + at, gradient, lanes);
    });
}

static void forward(const kernel_call *call, share mine) {
    const softmax_params *p = call->params;
    const float *x = call->in[0].data;
    float *y = call->out[0].data;
    int64_t length = shape_last(&call->out[0].shape);
    for (int64_t at = mine.begin * length; at < mine.end * length; at += length)
        softmax_row(y + at, x + at, length, p);
}

static void backward(const kernel_call *call, share mine) {
    const softmax_params *p = call->params;
    const float *dy = call->in[0].data, *y = call->in[1].data;
    float *dx = call->out[0].data;
    int64_t length = shape_last(&call->out[0].shape);
    for (int64_t at = mine.begin * length; at < mine.end * length; at += length)
        gradient_row(dx + at, dy + at, y + at, length, p->logarithm);
}

tn_status ISA_SYMBOL(simd_softmax)(kernel *out, const instruction *what, int threads) {
    bool gradient = what->primitive == &prim_softmax_grad;
    int64_t count = (int64_t)value_count(what->outputs[0]);
    job rows = job_plan(gradient ? backward : forward, count / shape_last(&what->outputs[0]->shape),
                        (gradient ? 2 : 8) * count, threads);
    return job_install(out, gradient ? ISA_LABEL("softmax_grad") : ISA_LABEL("softmax"), &rows,
                       sizeof rows, 0);
}
