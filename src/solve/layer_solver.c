#include "solve/layer_solver.h"

#include <math.h>
#include <string.h>

#include "base/group.h"
#include "base/memory.h"
#include "constrain/quantizer.h"
#include "solve/cholesky.h"
#include "solve/round_matrix.h"

/* Few rows show correlations that are not there, so the diagonal gains this much for each column
 * that there is to a row. */
static const double SHRINKAGE = 0.3;

static bool is_free(const parameter *p) {
    return p && !p->info.frozen && !p->info.clusters;
}

weight_layer layer_with_free_offset(const weight_layer *l) {
    weight_layer copy = *l;
    copy.bias = is_free(l->bias) ? l->bias : NULL;
    copy.running_mean = is_free(l->running_mean) ? l->running_mean : NULL;
    return copy;
}

static void write_hessians(layer_problem *p, const moments *input) {
    const weight_layer *l = p->layer;
    memcpy(p->hessians, input->covariance, covariance_bytes(l));
    float shrinkage = (float)(1 + SHRINKAGE * (double)input->columns / fmax(input->rows, 1));
    for (size_t group = 0; group < input->groups; group++) {
        matrix mean = matrix_of(input->mean + group * input->columns, 1, input->columns);
        if (!layer_has_offset(l))
            matrix_multiply_add(p->kernels, hessian_of(p, group), 1, matrix_transposed(mean), mean);
        for (size_t j = 0; j < input->columns; j++)
            *matrix_at(hessian_of(p, group), j, j) *= shrinkage;
        damp(hessian_of(p, group));
    }
}

tn_status layer_problem_init(layer_problem *p, const weight_layer *l, const moments *input,
                             const blas *kernels) {
    *p = (layer_problem){l, .kernels = kernels};
    TRY(weight_matrix_read(&p->w, l));
    if (!(p->hessians = mem_alloc_aligned(covariance_bytes(l), 1)))
        return TN_ERROR_MEMORY;
    write_hessians(p, input);
    return TN_OK;
}

/* `codes` is in the file's layout, or NULL for the nearest integers. */
static void move_to_grid(layer_problem *p, const tn_quantizer *q, const uint8_t *codes) {
    grid g = quantizer_grid(q);
    channel_indexer channels = quantizer_channels(q, &p->layer->weights->info.shape);
    for (size_t i = 0; i < p->w.weights.rows; i++)
        for (size_t j = 0; j < p->w.weights.columns; j++) {
            size_t at = p->w.places.of_row[i] + p->w.places.of_column[j];
            encoding e = quantizer_encoding(q, channel_of(&channels, at));
            float *weight = matrix_at(p->w.weights, i, j);
            if (isfinite(*weight))
                *weight = decode(e, codes ? g.lowest + codes[at] : encode(&g, e, *weight));
        }
}

tn_status layer_problem_keep_grid(layer_problem *p, const moments *input) {
    const weight_layer *l = p->layer;
    const tn_quantizer *q = quantizer_of(l->view.stored);
    if (!q || !q->enabled || q->range == TN_RANGE_TRACKED)
        return TN_OK;
    if (!layer_can_feed_back(l, q->bits)) {
        move_to_grid(p, q, NULL);
        return TN_OK;
    }
    rounded_weight r = {l, *q, .codes = mem_alloc(l->weights->info.count, 1),
                        .shifts = mem_alloc(2 * (size_t)l->outputs, sizeof *r.shifts)};
    tn_status status = TN_ERROR_MEMORY;
    if (r.codes && r.shifts) {
        r.losses = r.shifts + l->outputs;
        write_hessians(p, input);
        status = round_matrix(&r, p, input);
    }
    if (status == TN_OK)
        move_to_grid(p, q, r.codes);
    mem_free(r.codes);
    mem_free(r.shifts);
    return status;
}

void layer_problem_release(layer_problem *p) {
    weight_matrix_release(&p->w);
    mem_free(p->hessians);
    p->hessians = NULL;
}

void layer_problem_add_means(const layer_problem *p, const moments *input, double sign,
                             double *shifts) {
    matrix w = p->w.weights;
    for (size_t i = 0; i < w.rows; i++) {
        const float *row = matrix_at(w, i, 0);
        const float *mean = input->mean + i / (w.rows / input->groups) * w.columns;
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t j = 0; j < w.columns; j++)
            sum += (double)row[j] * mean[j];
        shifts[i] += sign * sum;
    }
}

static float *edit_offsets(const weight_layer *l) {
    return layer_has_offset(l) ? parameter_edit(l->bias ? l->bias : l->running_mean) : NULL;
}

tn_status layer_problem_write(const layer_problem *p, tn_model *model, const double *shifts) {
    const weight_layer *l = p->layer;
    /* A weight that is not finite shows in its row's mean. */
    for (int64_t i = 0; i < l->outputs; i++)
        if (!isfinite(shifts[i]))
            return FAIL(TN_ERROR_NUMERIC, "%s: the weights of \"%s\" hold a NaN or an infinity",
                        model->label, l->node->name);
    TRY(weight_matrix_write(&p->w, &model->store));
    float *offsets = edit_offsets(l);
    for (int64_t i = 0; offsets && i < l->outputs; i++)
        offsets[i] = (float)(offsets[i] + (l->bias ? shifts[i] : -shifts[i]));
    return TN_OK;
}

typedef struct walk {
    const graph_map *map;
    statistics *measured;
    const layer_solver *solver;
    blas kernels;
    const weight_layer **layers;
    size_t count;
} walk;

static tn_status solve_one(const walk *w, layer_problem *p, const moments *input) {
    double *shifts = mem_alloc((size_t)p->layer->outputs, sizeof *shifts);
    if (!shifts)
        return TN_ERROR_MEMORY;
    layer_problem_add_means(p, input, 1, shifts);
    tn_status status = w->solver->solve(p, w->solver->payload);
    if (status == TN_OK)
        status = layer_problem_keep_grid(p, input);
    if (status == TN_OK) {
        layer_problem_add_means(p, input, -1, shifts);
        status = layer_problem_write(p, w->map->model, shifts);
    }
    mem_free(shifts);
    return status;
}

static tn_status solve_own(walk *w) {
    const tn_context *context = w->map->model->context;
    for (size_t i = 0; i < w->count; i++) {
        const moments *input;
        TRY(statistics_covariance(&input, w->measured, w->layers[i]));
        layer_problem p = {0};
        tn_status status = TN_OK;
        if (is_own_turn(context, i)) {
            status = layer_problem_init(&p, w->layers[i], input, &w->kernels);
            status = status == TN_OK ? solve_one(w, &p, input) : status;
        }
        layer_problem_release(&p);
        TRY(status);
        TRY(sampling_report(statistics_sampling(w->measured), context, i,
                            (double)(i + 1) / (double)w->count, p.work));
    }
    return TN_OK;
}

static tn_status share_layer(tn_model *model, weight_matrix *w, const weight_layer *l, int rank) {
    const tn_context *context = model->context;
    size_t count = l->weights->info.count;
    TRY(group_agree(context, TOPIC_SOLUTION, weight_matrix_read(w, l)));
    TRY(group_broadcast_from(context, rank, w->weights.values, count * sizeof(float)));
    TRY(group_broadcast_from(context, rank, w->kept, count * sizeof(bool)));
    if (layer_has_offset(l))
        TRY(group_broadcast_from(context, rank, edit_offsets(l),
                                 (size_t)l->outputs * sizeof(float)));
    return weight_matrix_write(w, &model->store);
}

static tn_status share_solutions(const walk *w, tn_status status) {
    tn_model *model = w->map->model;
    size_t ranks = (size_t)model->context->ranks.count;
    for (size_t i = 0; ranks > 1 && status == TN_OK && i < w->count; i++) {
        weight_matrix shared;
        status = share_layer(model, &shared, w->layers[i], (int)(i % ranks));
        weight_matrix_release(&shared);
    }
    return group_agree(model->context, TOPIC_SOLUTION, status);
}

tn_status solve_layers(const graph_map *map, statistics *measured, const layer_solver *solver) {
    walk w = {map, measured, solver, .layers = mem_alloc(map->layer_count, sizeof *w.layers)};
    for (const weight_layer *l = map->layers; w.layers && l < map->layers + map->layer_count; l++)
        if (layer_is_solvable(l) && statistics_find(measured, l) &&
            (!solver->wants || solver->wants(l, solver->payload)))
            w.layers[w.count++] = l;
    tn_status status =
        w.layers ? blas_init(&w.kernels, map->model->context->threads) : TN_ERROR_MEMORY;
    status = share_solutions(&w, status == TN_OK ? solve_own(&w) : status);
    blas_release(&w.kernels);
    mem_free(w.layers);
    return status;
}
