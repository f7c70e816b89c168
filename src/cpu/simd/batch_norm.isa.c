/* Batch norm and its gradient. It takes two passes over memory in each direction: one for sums and
 * one to apply them. With fixed statistics, or with sums that the layer before has taken, it takes
 * one.
 *
 * The first pass takes its blocks from last to first. So it starts with what the layer before wrote
 * last, and ends with what the next pass or layer reads first, while those are in the cache. */
#include "cpu/simd/columns.h"
#include "cpu/simd/families.h"
#include "cpu/vec.h"
#include "ops/layers/norm.h"

enum {
    FLOATS_AHEAD = 1024
};

/* Of a tensor that is read in order. The processor's own prefetching does not look far enough. */
VEC_INLINE vec load_next(const float *from, int lanes) {
    __builtin_prefetch(from + FLOATS_AHEAD, 0, 2);
    return vec_load_first(from, lanes);
}

VEC_INLINE vec centred(const coefficients *k, const float *x, int64_t column, int lanes) {
    return load_next(x, lanes) - vec_load_first(k->centre + column, lanes);
}

VEC_INLINE vec normalized(const coefficients *k, vec deviation, int64_t column, int lanes) {
    return deviation * vec_load_first(k->gain + column, lanes) +
           vec_load_first(k->shift + column, lanes);
}

static void run_on_lines(const kernel_call *call, job_body *body) {
    job pass = ((const columns *)call->state)->job;
    pass.body = body;
    job_run(&pass, call);
}

typedef struct elements {
    int64_t begin, end;
} elements;

/* False if there is none left. */
static bool take_last_block(const columns *c, share *left, elements *block) {
    int64_t first = MAX(left->end - BLOCK_LINES, left->begin);
    *block = (elements){columns_start(c, first), columns_start(c, left->end)};
    left->end = first;
    return block->begin < block->end;
}

VEC_INLINE void run_from_the_end(job_body *body, const kernel_call *call, share mine) {
    for (int64_t end = mine.end; end > mine.begin; end -= BLOCK_LINES)
        body(call, (share){MAX(end - BLOCK_LINES, mine.begin), end, mine.part});
}

/* Adds the sums of x - centre and of its square over `count` elements. The floats hold distances
 * from the block's own first line, which stay small however far the mean is from zero. */
static void measure_block(const columns *c, const float *block, int64_t count, const float *centre,
                          column_sums sums) {
    int64_t width = c->width;
    for (int64_t line = width; line < count; line += width)
        FOR_EACH_VECTOR(0, MIN(width, count - line), {
            vec step = load_next(block + line + at, lanes) - vec_load_first(block + at, lanes);
            columns_add(&sums, at, step, step);
        });
    int whole = (int)(count / width), rest = (int)(count % width);
    int64_t used = MIN(width, count);
#pragma omp simd
    for (int64_t i = 0; i < used; i++) {
        double terms = whole + (i < rest), pivot = (double)block[i] - centre[i];
        sums.plain_total[i] += terms * pivot;
        sums.product_total[i] += pivot * (terms * pivot + 2 * (double)sums.plain[i]);
    }
    columns_end_block(c, sums);
}

static void measure(const kernel_call *call, share mine) {
    const columns *c = call->state;
    const float *x = call->in[NORM_X].data, *centre = columns_coefficients(call).centre;
    column_sums sums = columns_start_sums(call, mine.part);
    for (elements block; take_last_block(c, &mine, &block);)
        measure_block(c, x + block.begin, block.end - block.begin, centre, sums);
}

static void find_statistics(const kernel_call *call, float *mean, float *variance) {
    const columns *c = call->state;
    float *centre = columns_coefficients(call).centre;
    memcpy(centre, call->in[NORM_X].data, (size_t)c->channels * sizeof *centre);
    columns_repeat(c, centre);
    run_on_lines(call, measure);
    for (int64_t i = 0; i < c->channels; i++) {
        channel_sums total = columns_total(call, i);
        double distance = total.plain / (double)c->rows;
        double spread = total.product / (double)c->rows - distance * distance;
        mean[i] = (float)(centre[i] + distance);
        variance[i] = spread < 0 ? 0 : (float)spread;
    }
}

static void apply(const kernel_call *call, share mine) {
    const columns *c = call->state;
    const norm_params *p = call->params;
    const coefficients k = columns_coefficients(call);
    const float *x = call->in[NORM_X].data;
    const float *residual = call->in[NORM_RESIDUAL].data;
    float *y = call->out[0].data;
    vec low = vec_splat(p->clamp.low), high = vec_splat(p->clamp.high);
    int64_t width = c->width, end = columns_start(c, mine.end);
    for (int64_t line = mine.begin * width; line < end; line += width)
        FOR_EACH_VECTOR(0, MIN(width, end - line), {
            vec sum = normalized(&k, centred(&k, x + line + at, at, lanes), at, lanes);
            if (residual)
                sum += load_next(residual + line + at, lanes);
            else
                __builtin_prefetch(y + line + at + FLOATS_AHEAD, 1, 2);
            vec_store_first(y + line + at, vec_clamp(sum, low, high), lanes);
        });
}

static void apply_from_the_end(const kernel_call *call, share mine) {
    run_from_the_end(apply, call, mine);
}

static tn_status run_forward(const kernel_call *call) {
    float *mean = call->in[NORM_MEAN].data, *variance = call->in[NORM_VARIANCE].data;
    bool measures = call->output_count > 1;
    if (measures) {
        mean = call->out[1].data;
        variance = call->out[2].data;
        find_statistics(call, mean, variance);
    }
    columns_normalize(call, call->in[NORM_SCALE].data, call->in[NORM_SHIFT].data, mean, variance);
    run_on_lines(call, measures ? apply : apply_from_the_end);
    return TN_OK;
}

tn_status ISA_SYMBOL(simd_batch_norm)(kernel *out, const instruction *what, int threads) {
    const char *name =
        what->primitive == &prim_affine ? ISA_LABEL("affine") : ISA_LABEL("batch_norm");
    TRY(columns_install(out, name, &what->outputs[0]->shape, true, apply, threads));
    out->run = run_forward;
    return TN_OK;
}

/* What a backward pass reads and writes. */
typedef struct backward {
    coefficients k;
    const float *dy, *x, *y; /* The last two may be NULL. */
    float *dx, *dresidual;   /* The last may be NULL. */
    bool clamped;
    vec low, high;
} backward;

VEC_INLINE backward backward_of(const kernel_call *call) {
    const norm_params *p = call->params;
    bool clamped = clamp_is_set(p->clamp);
    return (backward){
        .k = columns_coefficients(call),
        .dy = call->in[NORM_GRAD_DY].data,
        .x = call->in[NORM_GRAD_X].data,
        .y = call->in[NORM_GRAD_Y].data,
        .dx = call->out[NORM_DX].data,
        .dresidual = clamped && p->has_residual ? call->out[NORM_DRESIDUAL].data : NULL,
        .clamped = clamped,
        .low = vec_splat(p->clamp.low),
        .high = vec_splat(p->clamp.high),
    };
}

/* dy where the clamp lets it through. */
VEC_INLINE vec passed(const backward *b, vec deviation, int64_t line, int64_t column, int lanes) {
    vec dy = load_next(b->dy + line + column, lanes);
    if (!b->clamped)
        return dy;
    vec y =
        b->y ? load_next(b->y + line + column, lanes) : normalized(&b->k, deviation, column, lanes);
    return vec_keep_if_passing(dy, y, b->low, b->high);
}

/* Sums, if there is an x, and writes the residual's gradient. With fixed statistics it writes dx
 * too. */
VEC_INLINE void sum_block(const backward *b, const column_sums *sums, elements block, int64_t width,
                          bool with_x, bool with_dx) {
    for (int64_t line = block.begin; line < block.end; line += width)
        FOR_EACH_VECTOR(0, MIN(width, block.end - line), {
            vec deviation = with_x ? centred(&b->k, b->x + line + at, at, lanes) : vec_splat(0);
            vec dy = passed(b, deviation, line, at, lanes);
            if (with_x)
                columns_add(sums, at, dy, deviation);
            if (b->dresidual)
                vec_store_first(b->dresidual + line + at, dy, lanes);
            if (with_dx)
                vec_store_first(b->dx + line + at, dy * vec_load_first(b->k.gain + at, lanes),
                                lanes);
        });
}

VEC_INLINE void sum_gradients(const kernel_call *call, share mine, bool with_x, bool with_dx) {
    const columns *c = call->state;
    const backward b = backward_of(call);
    const column_sums sums = columns_start_sums(call, mine.part);
    for (elements block; take_last_block(c, &mine, &block);) {
        sum_block(&b, &sums, block, c->width, with_x, with_dx);
        if (with_x)
            columns_end_block(c, sums);
    }
}

static void affine_input_gradient(const kernel_call *call, share mine) {
    sum_gradients(call, mine, false, true);
}

static void affine_gradients(const kernel_call *call, share mine) {
    sum_gradients(call, mine, true, true);
}

static void batch_sums(const kernel_call *call, share mine) {
    sum_gradients(call, mine, true, false);
}

static void batch_input_gradient(const kernel_call *call, share mine) {
    const columns *c = call->state;
    backward b = backward_of(call);
    if (b.dresidual) { /* One tensor to read in place of dy and y. */
        b.dy = b.dresidual;
        b.clamped = false;
    }
    int64_t width = c->width, end = columns_start(c, mine.end);
    for (int64_t line = mine.begin * width; line < end; line += width)
        FOR_EACH_VECTOR(0, MIN(width, end - line), {
            vec deviation = centred(&b.k, b.x + line + at, at, lanes);
            vec dx = passed(&b, deviation, line, at, lanes) * vec_load_first(b.k.gain + at, lanes) -
                     vec_load_first(b.k.offset + at, lanes) -
                     deviation * vec_load_first(b.k.slope + at, lanes);
            vec_store_first(b.dx + line + at, dx, lanes);
        });
}

static void batch_input_gradient_from_the_end(const kernel_call *call, share mine) {
    run_from_the_end(batch_input_gradient, call, mine);
}

/* Writes dscale and dshift, and finds what the statistics add to dx. */
static void finish_sums(const kernel_call *call, const float *variance) {
    const columns *c = call->state;
    const norm_params *p = call->params;
    coefficients k = columns_coefficients(call);
    float *dscale = call->out[NORM_DSCALE].data, *dshift = call->out[NORM_DSHIFT].data;
    const float *given = call->in[NORM_GRAD_SUMS].data;
    for (int64_t i = 0; i < c->channels; i++) {
        channel_sums total =
            given ? (channel_sums){given[i], given[c->channels + i]} : columns_total(call, i);
        double inverse = variance ? 1 / sqrt((double)variance[i] + p->epsilon) : 1;
        double gain_per_row = k.gain[i] / (double)c->rows;
        dscale[i] = (float)(total.product * inverse);
        dshift[i] = (float)total.plain;
        k.slope[i] = (float)(gain_per_row * total.product * inverse * inverse);
        k.offset[i] = (float)(gain_per_row * total.plain);
    }
    columns_repeat(c, k.slope);
    columns_repeat(c, k.offset);
}

static tn_status run_backward(const kernel_call *call) {
    const columns *c = call->state;
    const tn_tensor *in = call->in;
    const float *variance = in[NORM_GRAD_VARIANCE].data;
    columns_normalize(call, in[NORM_GRAD_SCALE].data, in[NORM_GRAD_SHIFT].data,
                      in[NORM_GRAD_MEAN].data, variance);
    bool has_sums = in[NORM_GRAD_SUMS].data != NULL;
    if (!has_sums)
        job_run(&c->job, call);
    if (c->job.body != affine_input_gradient)
        finish_sums(call, variance);
    if (c->job.body == batch_sums)
        run_on_lines(call, has_sums ? batch_input_gradient_from_the_end : batch_input_gradient);
    return TN_OK;
}

tn_status ISA_SYMBOL(simd_batch_norm_grad)(kernel *out, const instruction *what, int threads) {
    const norm_params *p = what->params;
    bool fixed = what->primitive == &prim_affine_grad;
    job_body *first_pass = !fixed          ? batch_sums
                           : p->input_only ? affine_input_gradient
                                           : affine_gradients;
    TRY(columns_install(out, fixed ? ISA_LABEL("affine_grad") : ISA_LABEL("batch_norm_grad"),
                        &what->outputs[0]->shape, true, first_pass, threads));
    out->run = run_backward;
    return TN_OK;
}
