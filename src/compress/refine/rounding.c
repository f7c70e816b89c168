#include "compress/refine/rounding.h"

#include <string.h>

#include "base/parallel.h"
#include "base/random.h"
#include "compress/refine/soft_rounding.h"

enum {
    REPORT_EVERY = 16,
    MOST_JUDGED_BATCHES = 32,
    WEIGHTS_PER_TASK = 4096
};

/* AIMET's schedule. It takes 10,000 steps of 0.001, and fewer steps here go as far. */
static const double WARM_START = 0.2, FIRST_BETA = 20, LAST_BETA = 2, TRAVEL = 10;
static const double FASTEST_RATE = 0.2;
/* The weight of the penalty. The error that it is added to counts 1 for a whole step of one weight
 * on an input of average power. */
static const float PENALTY = 2;

typedef struct solver {
    const rounding_problem *problem;
    const weight_layer *layer;
    region memory;
    patch_product product;
    soft_weights weights;
    int64_t weight_count;
    float *targets;            /* For each patch and output, after the activation. */
    size_t drawn[PATCH_BATCH]; /* The patches in the product. */
    /* By output. */
    float *floor, *ceiling; /* The activation's, less the bias. */
    float *gain;            /* Makes the error independent of the sizes of weights and inputs. */
    double *advantage;      /* Of what was learned, over rounding to nearest. */
} solver;

static int64_t index_of(const weight_layer *l, size_t survivor) {
    matrix_place at = layer_place(l, survivor);
    return at.output * l->columns + at.column;
}

static tn_status allocate(solver *s) {
    soft_weights *w = &s->weights;
    size_t outputs = (size_t)s->layer->outputs;
    float **by_weight[] = {&w->low, &w->step, &w->alpha, &w->share, &w->mean, &w->square};
    for (size_t i = 0; i < COUNT_OF(by_weight); i++)
        if (!(*by_weight[i] = region_alloc(&s->memory, (size_t)s->weight_count, sizeof(float))))
            return TN_ERROR_MEMORY;
    s->targets = region_alloc(&s->memory, s->problem->count, outputs * sizeof *s->targets);
    s->floor = region_alloc(&s->memory, 3 * outputs, sizeof *s->floor);
    s->advantage = region_alloc(&s->memory, outputs, sizeof *s->advantage);
    if (!s->targets || !s->floor || !s->advantage)
        return TN_ERROR_MEMORY;
    s->ceiling = s->floor + outputs;
    s->gain = s->ceiling + outputs;
    w->values = parameter_edit(s->product.weights);
    w->gradient = s->product.weights->gradient;
    return TN_OK;
}

static tn_status multiply_drawn(solver *s, const float *patches, const float **outputs) {
    size_t size = patch_size(s->layer);
    for (size_t i = 0; i < PATCH_BATCH; i++)
        memcpy(s->product.patches + i * size, patches + s->drawn[i] * size, size * sizeof *patches);
    return patch_product_forward(&s->product, outputs);
}

static void draw_in_order(solver *s, size_t first, size_t stride) {
    for (size_t i = 0; i < PATCH_BATCH; i++)
        s->drawn[i] = (first + i * stride) % s->problem->count;
}

static float activate(const solver *s, int64_t output, float y) {
    return MIN(MAX(y, s->floor[output]), s->ceiling[output]);
}

static tn_status find_targets(solver *s) {
    const weight_layer *l = s->layer;
    for (int64_t o = 0; o < l->outputs; o++) {
        float bias = l->bias ? l->bias->values[o] : 0;
        s->floor[o] = s->problem->activation.low - bias;
        s->ceiling[o] = s->problem->activation.high - bias;
    }
    for (size_t i = 0; i < l->weights->info.survivors; i++)
        s->weights.values[index_of(l, i)] = l->weights->values[i];
    for (size_t first = 0; first < s->problem->count; first += PATCH_BATCH) {
        const float *y;
        draw_in_order(s, first, 1);
        TRY(multiply_drawn(s, s->problem->float_patches, &y));
        for (size_t i = 0; i < PATCH_BATCH; i++)
            for (int64_t o = 0; o < l->outputs; o++, y++) {
                if (!isfinite(*y))
                    return FAIL(TN_ERROR_NUMERIC, "the output of \"%s\" is not finite",
                                l->node->name);
                s->targets[s->drawn[i] * (size_t)l->outputs + (size_t)o] = activate(s, o, *y);
            }
    }
    return TN_OK;
}

static int32_t code_below(const grid *g, encoding e, float w) {
    int32_t nearest = encode(g, e, w);
    return nearest - (decode(e, nearest) > w && nearest > g->lowest);
}

/* Each weight starts at its float value. One that is on the grid, as zero is, stays there. */
static void relax(solver *s, const tn_quantizer *q) {
    const weight_layer *l = s->layer;
    soft_weights *w = &s->weights;
    grid g = quantizer_grid(q);
    for (size_t i = 0; i < l->weights->info.survivors; i++) {
        int64_t at = index_of(l, i);
        encoding e = matrix_encoding(l, q, i);
        float exact = l->weights->values[i];
        int32_t code = code_below(&g, e, exact);
        w->low[at] = decode(e, code);
        float share = (exact - w->low[at]) / e.scale;
        if (code < g.highest && share > 0) {
            w->step[at] = e.scale;
            w->share[at] = fminf(share, 1);
            w->alpha[at] = -logf(STRETCH / (w->share[at] + OVERSHOOT) - 1);
        }
        w->values[at] = w->low[at] + w->step[at] * w->share[at];
        s->gain[at / l->columns] = fmaxf(s->gain[at / l->columns], e.scale);
    }
}

/* `gain` arrives with each row's step. */
static void normalize(solver *s) {
    const weight_layer *l = s->layer;
    int64_t width = l->inputs / l->groups, rows = l->outputs / l->groups;
    double *power = s->advantage; /* By group, and zeroed again below. */
    const float *x = s->problem->patches;
    for (size_t left = s->problem->count * (size_t)l->taps; left; left--)
        for (int64_t group = 0; group < l->groups; group++, x += width) {
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = 0; i < width; i++)
                sum += x[i] * x[i];
            power[group] += sum;
        }
    for (int64_t o = 0; o < l->outputs; o++) {
        double mean_power = power[o / rows] / ((double)s->problem->count * (double)l->columns);
        float gain = (float)(2 / (PATCH_BATCH * mean_power * s->gain[o] * s->gain[o]));
        s->gain[o] = isfinite(gain) ? gain : 0;
    }
    memset(power, 0, (size_t)l->groups * sizeof *power);
}

/* An output that is clamped by mistake keeps its gradient, so that it can come back. */
static tn_status find_gradient(solver *s, uint64_t key) {
    for (size_t i = 0; i < PATCH_BATCH; i++)
        s->drawn[i] = random_below(key, i, s->problem->count);
    const float *y;
    TRY(multiply_drawn(s, s->problem->patches, &y));
    float *dy = plan_tap_gradient(s->product.plan, 0);
    int64_t outputs = s->layer->outputs;
    for (size_t i = 0; i < PATCH_BATCH; i++, y += outputs, dy += outputs) {
        const float *target = s->targets + s->drawn[i] * (size_t)outputs;
#pragma omp simd
        for (int64_t o = 0; o < outputs; o++)
            dy[o] = s->gain[o] * (activate(s, o, y[o]) - target[o]);
    }
    return plan_backward(s->product.plan);
}

static void schedule(soft_weights *w, int64_t iteration, int64_t iterations) {
    double steps = (double)iteration + 1;
    double annealed = (steps / (double)iterations - WARM_START) / (1 - WARM_START);
    w->penalty = annealed > 0 ? PENALTY : 0;
    w->beta = (float)(LAST_BETA + (FIRST_BETA - LAST_BETA) * (1 + cos(annealed * M_PI)) / 2);
    w->rate =
        (float)(fmin(TRAVEL / (double)iterations, FASTEST_RATE) / (1 - pow(MEAN_DECAY, steps)));
    w->root_scale = (float)(1 / sqrt(1 - pow(SQUARE_DECAY, steps)));
}

typedef struct update_call {
    const solver *solver;
    soft_step_function *step;
} update_call;

static void update_some(void *payload, size_t task, int part) {
    (void)part;
    const update_call *call = payload;
    int64_t first = (int64_t)task * WEIGHTS_PER_TASK;
    call->step(&call->solver->weights, first,
               MIN(first + WEIGHTS_PER_TASK, call->solver->weight_count));
}

static void update(const solver *s, soft_step_function *step) {
    backend *device = s->product.model->backend;
    device->enter(device);
    parallel_for_each(device->threads, (size_t)divide_up(s->weight_count, WEIGHTS_PER_TASK),
                      update_some, &(update_call){s, step});
    device->leave(device);
}

/* Adds `sign` times each output's error, with the values as they are, to its advantage. */
static tn_status add_errors(solver *s, int sign) {
    int64_t outputs = s->layer->outputs;
    size_t stride = (size_t)divide_up((int64_t)s->problem->count, PATCH_BATCH);
    for (size_t first = 0; first < MIN(stride, MOST_JUDGED_BATCHES); first++) {
        const float *y;
        draw_in_order(s, first, stride);
        TRY(multiply_drawn(s, s->problem->patches, &y));
        for (size_t i = 0; i < PATCH_BATCH; i++)
            for (int64_t o = 0; o < outputs; o++, y++) {
                double error =
                    activate(s, o, *y) - s->targets[s->drawn[i] * (size_t)outputs + (size_t)o];
                s->advantage[o] += sign * error * error;
            }
    }
    return TN_OK;
}

/* An output channel keeps what was learned only if that beats rounding to nearest. */
static tn_status decide(solver *s, const tn_quantizer *q, parameter *rounded) {
    const weight_layer *l = s->layer;
    soft_weights *w = &s->weights;
    grid g = quantizer_grid(q);
    for (int64_t at = 0; at < s->weight_count; at++)
        w->values[at] = w->low[at] += w->alpha[at] >= 0 ? w->step[at] : 0;
    TRY(add_errors(s, -1));
    for (size_t i = 0; i < l->weights->info.survivors; i++) {
        encoding e = matrix_encoding(l, q, i);
        w->values[index_of(l, i)] = decode(e, encode(&g, e, l->weights->values[i]));
    }
    TRY(add_errors(s, 1));
    float *values = parameter_edit(rounded);
    for (size_t i = 0; i < l->weights->info.survivors; i++) {
        int64_t at = index_of(l, i);
        encoding e = matrix_encoding(l, q, i);
        float chosen = s->advantage[at / l->columns] > 0 ? w->low[at] : w->values[at];
        values[i] = decode(e, encode(&g, e, chosen));
    }
    return TN_OK;
}

static tn_status solve(solver *s, const tn_quantizer *q, const refinement *r, uint64_t key) {
    TRY(patch_product_init(&s->product, r->model->context, s->layer));
    TRY(allocate(s));
    TRY(find_targets(s));
    relax(s, q);
    normalize(s);
    soft_step_function *step = ISA_SELECT(cpu_isa_detect(), soft_rounding_step);
    int64_t iterations = r->options.iterations;
    for (int64_t i = 0; i < iterations; i++) {
        if (i % REPORT_EVERY == 0)
            TRY(refinement_report(r, (double)i / (double)iterations));
        TRY(find_gradient(s, random_bits(key, (uint64_t)i)));
        schedule(&s->weights, i, iterations);
        update(s, step);
    }
    return TN_OK;
}

tn_status rounding_solve(const rounding_problem *problem, const tn_quantizer *q,
                         const refinement *r, uint64_t key, parameter *rounded) {
    const weight_layer *l = problem->layer;
    solver s = {.problem = problem, .layer = l, .weight_count = l->outputs * l->columns};
    tn_status status = solve(&s, q, r, key);
    if (status == TN_OK)
        status = decide(&s, q, rounded);
    patch_product_release(&s.product);
    region_release(&s.memory);
    return status;
}
