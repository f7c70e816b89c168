/* Solving in sequence. Both models start each pass at tensors that the pass before it kept. */
#include <math.h>
#include <string.h>

#include "base/group.h"
#include "base/memory.h"
#include "base/random.h"
#include "solve/cholesky.h"
#include "solve/layer_solver.h"

enum {
    CACHE_BYTES = 192 << 20,   /* For each model. */
    WORKING_BYTES = 800 << 20, /* For those and for one layer's matrices. */
    SQUARES = 3,               /* Its covariance, its H, and room to invert that. */
    FURTHEST_SUM = 6           /* In nodes after a layer. */
};

static const double MOST_GAIN = 4;

typedef struct side {
    activation_cache cache;
    collector *tensors;
} side;

typedef struct sequence {
    const graph_map *map;
    const tn_model *original;
    const sampling *from;
    const layer_solver *solver;
    bool keeps_variance;
    blas kernels;
    side wanted, present;
    size_t done, count;
    /* Of the layer that is being solved. */
    const weight_layer *layer;
    moment_sums sums;
    moments input;
    layer_problem problem;
    region memory;
} sequence;

/* The last tensor that is the layer's product plus other terms, with its elements in that order. */
static const edge *residual_sum(const graph_map *map, const weight_layer *l) {
    const edge *sum = l->product, *e = sum;
    size_t count = tn_shape_count(map_shape(map, e));
    for (int steps = 0; steps < FURTHEST_SUM; steps++) {
        const node *n = map_sole_reader(map, e);
        bool adds = node_is(n, "Add");
        if (!adds && !(n && n->inputs[0] == e && node_has_flag(n, OPERATOR_KEEPS_ORDER)))
            break;
        e = n->outputs[0];
        if (!map_is_float(map, e) || tn_shape_count(map_shape(map, e)) != count)
            break;
        sum = adds ? e : sum;
    }
    return sum;
}

static tn_status watch(side *s, const tn_model *model, const weight_layer *l, const tap *taps,
                       size_t count) {
    const edge *weight = graph_find_edge(model->graph, l->weights->info.name);
    TRY(activation_cache_begin_pass(&s->cache, model->graph, &weight, 1));
    return collector_new_cached(&s->tensors, model, taps, count, &s->cache);
}

/* The original's like of the layer's sum; NULL if the layer has lost outputs, or has none such. */
static const edge *counterpart(const sequence *s, const edge *sum) {
    const weight_layer *l = s->layer;
    const edge *product = graph_find_edge(s->original->graph, l->product->name);
    weight_layer before;
    bool is_alike = product && graph_find_edge(s->original->graph, l->weights->info.name) &&
                    layer_of(&before, product->producer, NULL, NULL) &&
                    before.outputs == l->outputs && l->alpha != 0 && layer_keeps_row_order(l);
    return is_alike ? graph_find_edge(s->original->graph, sum->name) : NULL;
}

static tn_status add_batch(sample_pass *pass, void *payload) {
    sequence *s = payload;
    const tn_context *context = pass->model->context;
    const weight_layer *l = s->layer;
    double samples = (double)pass->most_samples;
    double work = 4 * (double)pass->count * (double)l->rows * (double)l->weights->info.count;
    if (is_own_turn(context, pass->index)) {
        const tn_tensor *present, *wanted = NULL;
        TRY(collector_run(&present, s->present.tensors, pass->batch));
        if (s->wanted.tensors)
            TRY(collector_run(&wanted, s->wanted.tensors, pass->batch));
        work += moment_sums_add(&s->sums, &s->kernels, (double)pass->count / samples, &present[0],
                                wanted, wanted ? &present[1] : NULL);
    }
    double done = ((double)s->done + (double)pass->seen / samples) / (double)s->count;
    return sampling_report(s->from, context, pass->index, done, work);
}

static tn_status run_pass(sequence *s) {
    const weight_layer *l = s->layer;
    const edge *sum = residual_sum(s->map, l), *goal = counterpart(s, sum);
    TRY(moment_sums_init(&s->sums, &s->input, l, goal ? WITH_ERROR : WITH_COVARIANCE,
                         random_bits(s->from->seed, s->done)));
    TRY(watch(&s->present, s->map->model, l, (tap[]){{l->input}, {sum}}, goal ? 2 : 1));
    if (goal)
        TRY(watch(&s->wanted, s->original, l, &(tap){goal}, 1));
    sample_pass pass = sampling_pass(s->from, s->map);
    pass.most_at_once = graph_fixed_batch(s->map->model->graph);
    return pass_run(&pass, add_batch, s);
}

static tn_status measure(sequence *s) {
    const tn_model *model = s->map->model;
    tn_status status = group_agree(model->context, TOPIC_STATISTICS, run_pass(s));
    collector_free(s->present.tensors);
    collector_free(s->wanted.tensors);
    s->present.tensors = s->wanted.tensors = NULL;
    if (status == TN_OK)
        status = moment_sums_finish(&s->sums, &s->kernels, model->context);
    return status == TN_ERROR_NUMERIC ? FAIL_WITHIN(status, "%s", model->label) : status;
}

static matrix error_covariance(const sequence *s) {
    return matrix_of(s->input.error_covariance, (size_t)s->layer->outputs, s->input.columns);
}

static double dot_of_rows(matrix a, matrix b, size_t row) {
    const float *x = matrix_at(a, row, 0), *y = matrix_at(b, row, 0);
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t j = 0; j < a.columns; j++)
        sum += (double)x[j] * y[j];
    return sum;
}

/* Of each output's product, with the weights as they are now. `room` is as large as those. */
static void find_variances(double *variances, sequence *s, matrix room) {
    matrix w = s->problem.w.weights;
    for (size_t group = 0; group < s->input.groups; group++)
        matrix_multiply(&s->kernels, group_rows(s->layer, room, group), 1,
                        group_rows(s->layer, w, group), covariance_of(&s->input, group));
    for (size_t i = 0; i < w.rows; i++)
        variances[i] = dot_of_rows(room, w, i);
    s->problem.work += (double)w.rows * (double)w.columns * (double)w.columns;
}

/* trace(C H^-1 C'): how much of the error a fit to the covariance C would explain. */
static double explained_by(const sequence *s, matrix covariance, matrix factor, matrix room) {
    matrix_multiply(&s->kernels, room, 1, covariance, matrix_transposed(factor));
    double sum = 0;
    for (size_t i = 0; i < room.rows; i++)
        sum += dot_of_rows(room, room, i);
    return sum;
}

/* W += cov(E, X) H^-1, shrunk by the share of that fit which is only noise (as James and Stein
 * do). Few samples would otherwise be learnt by heart. */
static tn_status refit(sequence *s, matrix room) {
    const weight_layer *l = s->layer;
    const moments *m = &s->input;
    layer_problem *p = &s->problem;
    matrix change = error_covariance(s), noises = change;
    noises.values = m->error_noise;
    float *factor = mem_alloc_aligned(m->columns * m->columns, sizeof *factor);
    if (!factor)
        return TN_ERROR_MEMORY;
    for (size_t group = 0; group < m->groups; group++) {
        matrix own = group_rows(l, change, group);
        if (!layer_has_offset(l))
            matrix_multiply_add(&s->kernels, own, 1,
                                matrix_of(m->error_mean + group * m->outputs, m->outputs, 1),
                                matrix_of(m->mean + group * m->columns, 1, m->columns));
        matrix inverse = inverse_factor(&s->kernels, matrix_of(factor, m->columns, m->columns),
                                        hessian_of(p, group));
        matrix half = group_rows(l, room, group);
        double noise = explained_by(s, group_rows(l, noises, group), inverse, half);
        double all = explained_by(s, own, inverse, half);
        if (all > noise)
            matrix_multiply_add(&s->kernels, group_rows(l, p->w.weights, group),
                                (float)(1 - noise / all), half, inverse);
    }
    mem_free(factor);
    p->work += (double)(m->groups * m->columns * m->columns) *
               ((double)m->columns / 3 + (double)m->outputs);
    return TN_OK;
}

static void restore_variances(sequence *s, const double *wanted, double *present, matrix room) {
    matrix w = s->problem.w.weights;
    find_variances(present, s, room);
    for (size_t i = 0; i < w.rows; i++) {
        bool is_known = present[i] > 0 && wanted[i] > 0;
        float gain = is_known ? (float)fmin(sqrt(wanted[i] / present[i]), MOST_GAIN) : 1;
        for (size_t j = 0; j < w.columns; j++)
            *matrix_at(w, i, j) *= gain;
    }
}

static tn_status solve_measured(sequence *s) {
    const weight_layer *l = s->layer;
    const moments *m = &s->input;
    layer_problem *p = &s->problem;
    size_t outputs = (size_t)l->outputs;
    TRY(layer_problem_init(p, l, m, &s->kernels));
    double *shifts = region_alloc(&s->memory, 3 * outputs, sizeof *shifts);
    matrix room = matrix_of(region_alloc(&s->memory, l->weights->info.count, sizeof(float)),
                            outputs, m->columns);
    if (!shifts || !room.values)
        return TN_ERROR_MEMORY;
    double *variances = shifts + outputs;
    layer_problem_add_means(p, m, 1, shifts);
    if (s->keeps_variance)
        find_variances(variances, s, room);
    for (size_t i = 0; m->outputs && i < outputs; i++) {
        shifts[i] += m->error_mean[i];
        variances[i] +=
            2 * dot_of_rows(error_covariance(s), p->w.weights, i) + m->error_variance[i];
    }
    /* Only a solver can bring a dense refit back to a mask. */
    if (m->outputs && (s->solver->solve || !l->weights->positions))
        TRY(refit(s, room));
    if (s->solver->solve)
        TRY(s->solver->solve(p, s->solver->payload));
    if (s->keeps_variance && layer_has_offset(l))
        restore_variances(s, variances, variances + outputs, room);
    TRY(layer_problem_keep_grid(p, m));
    layer_problem_add_means(p, m, -1, shifts);
    return layer_problem_write(p, s->map->model, shifts);
}

static tn_status solve_layer(sequence *s, const weight_layer *l) {
    const tn_context *context = s->map->model->context;
    const weight_layer adjustable = layer_with_free_offset(l);
    s->layer = &adjustable;
    tn_status status = measure(s);
    moment_sums_release(&s->sums);
    if (status == TN_OK)
        status = solve_measured(s);
    layer_problem_release(&s->problem);
    moments_release(&s->input);
    region_release(&s->memory);
    s->layer = NULL;
    TRY(status);
    return sampling_report(s->from, context, (size_t)context->ranks.count - 1,
                           (double)++s->done / (double)s->count, s->problem.work);
}

static bool is_wanted(const layer_solver *solver, const weight_layer *l) {
    return layer_is_solvable(l) && (!solver->wants || solver->wants(l, solver->payload));
}

/* A small model can have a wide layer, as after a Flatten. A large one may take more memory. */
static size_t cache_bytes(const graph_map *map, const layer_solver *solver) {
    size_t widest = 0, allowed = WORKING_BYTES;
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++) {
        widest = MAX(widest, is_wanted(solver, l) ? covariance_bytes(l) : 0);
        allowed += l->weights->info.count * sizeof(float);
    }
    return MIN((allowed - SQUARES * widest) / 2, (size_t)CACHE_BYTES);
}
_Static_assert(WORKING_BYTES / SQUARES > MOST_COVARIANCE_BYTES, "the widest layer fits");

tn_status solve_layers_in_sequence(const graph_map *map, const tn_model *original,
                                   const sampling *from, const layer_solver *solver,
                                   bool keeps_variance) {
    sampling settled = *from;
    settled.samples = sampling_pass(from, map).most_samples;
    sequence s = {map, original, &settled, solver, keeps_variance};
    s.wanted.cache.batches.most_bytes = s.present.cache.batches.most_bytes =
        cache_bytes(map, solver);
    const weight_layer *end = map->layers + map->layer_count;
    for (const weight_layer *l = map->layers; l < end; l++)
        s.count += is_wanted(solver, l);
    tn_status status = blas_init(&s.kernels, map->model->context->threads);
    for (const weight_layer *l = map->layers; status == TN_OK && l < end; l++)
        if (is_wanted(solver, l))
            status = solve_layer(&s, l);
    activation_cache_release(&s.wanted.cache);
    activation_cache_release(&s.present.cache);
    blas_release(&s.kernels);
    return status;
}
