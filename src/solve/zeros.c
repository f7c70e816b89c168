/* With the columns scaled so that H has a unit diagonal, and A = rho (H + rho I)^-1:
 *
 *     Z = V under the mask      U = V - Z      V = W + (Z - U - W) A + U */
#include "solve/zeros.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "solve/cholesky.h"

enum {
    ITERATIONS = 20,
    CUTS = 15, /* The first so many iterations move the mask. */
    BIN_SHIFT = 20
};

static const float RHO = 0.5f;

typedef struct admm {
    layer_problem *problem;
    const mask_pattern *tiles;
    const float *sensitivities;
    matrix w, v, step;
    float *scales; /* [group][column] */
    bool *kept;
    uint32_t *keys, *tile_keys;
    weight_layout layout;
} admm;

static void normalize(admm *a, size_t group, matrix room) {
    matrix h = hessian_of(a->problem, group), w = group_rows(a->problem->layer, a->w, group);
    float *scales = a->scales + group * h.rows;
    for (size_t j = 0; j < h.rows; j++)
        scales[j] = sqrtf(*matrix_at(h, j, j));
    for (size_t i = 0; i < w.rows; i++)
        for (size_t j = 0; j < w.columns; j++)
            *matrix_at(w, i, j) *= scales[j];
    for (size_t i = 0; i < h.rows; i++) {
        float *row = matrix_at(h, i, 0);
#pragma omp simd
        for (size_t j = 0; j < h.rows; j++)
            row[j] /= scales[i] * scales[j];
        row[i] += RHO;
    }
    invert(a->problem->kernels, h, room);
}

/* Pruned weights rank below a survivor that is zero. */
static void write_keys(admm *a) {
    size_t columns = a->v.columns;
    for (size_t i = 0; i < a->v.rows; i++) {
        const float *v = matrix_at(a->v, i, 0), g = a->sensitivities[i];
        const bool *may_stay = a->problem->w.kept + i * columns;
        uint32_t *keys = a->keys + i * columns;
#pragma omp simd
        for (size_t j = 0; j < columns; j++)
            keys[j] =
                (MIN(magnitude_key(g * v[j] * v[j]), magnitude_key(FLT_MAX)) + 1) * may_stay[j];
    }
}

static void choose_mask(admm *a, size_t survivors) {
    size_t count = a->v.rows * a->v.columns;
    write_keys(a);
    if (a->tile_keys) {
        pattern_rank(a->tile_keys, a->keys, a->tiles, &a->layout);
        pattern_protect_best_block(a->tile_keys, a->tiles, &a->layout);
    }
    cutoff c = cutoff_find(a->tile_keys ? a->tile_keys : a->keys, count, survivors);
    if (a->tile_keys)
        pattern_choose(a->kept, a->tile_keys, a->tiles, &a->layout, &c);
    for (size_t i = 0; i < count; i++)
        a->kept[i] = (a->tile_keys ? a->kept[i] : cutoff_keeps(&c, a->keys[i])) & (a->keys[i] > 0);
}

static void iterate(admm *a) {
    const float *w = a->w.values;
    float *v = a->v.values, *step = a->step.values;
    const weight_layer *l = a->problem->layer;
#pragma omp simd
    for (size_t i = 0; i < l->weights->info.count; i++) {
        float z = v[i] * (float)a->kept[i], u = v[i] - z;
        step[i] = z - u - w[i];
        v[i] = w[i] + u;
    }
    for (size_t group = 0; group < (size_t)l->groups; group++)
        matrix_multiply_add(a->problem->kernels, group_rows(l, a->v, group), RHO,
                            group_rows(l, a->step, group), hessian_of(a->problem, group));
}

static void run(admm *a, size_t survivors, float *room) {
    const weight_layer *l = a->problem->layer;
    size_t columns = a->w.columns, before = l->weights->info.survivors;
    for (size_t group = 0; group < (size_t)l->groups; group++)
        normalize(a, group, matrix_of(room, columns, columns));
    matrix_copy(a->v, a->w);
    for (int i = 1; i <= ITERATIONS; i++) {
        double to_go = (double)(before - survivors) * pow(1 - (double)i / CUTS, 3);
        if (i <= CUTS)
            choose_mask(a, survivors + (size_t)to_go);
        iterate(a);
    }
    for (size_t i = 0; i < a->w.rows; i++) {
        const float *scales = a->scales + i / (size_t)(l->outputs / l->groups) * columns;
        for (size_t j = 0, at = i * columns; j < columns; j++, at++)
            a->w.values[at] = a->kept[at] ? a->v.values[at] / scales[j] : 0;
    }
    memcpy(a->problem->w.kept, a->kept, l->weights->info.count * sizeof *a->kept);
}

tn_status solve_zeros(layer_problem *p, const mask_pattern *tiles, size_t survivors,
                      const float *sensitivities) {
    const weight_layer *l = p->layer;
    size_t count = l->weights->info.count, rows = p->w.weights.rows, columns = p->w.weights.columns;
    size_t taps = (size_t)l->taps;
    bool has_tiles = tiles->kind != TN_PRUNE_UNSTRUCTURED;
    float *floats =
        mem_alloc_aligned(2 * count + ((size_t)l->groups + columns) * columns, sizeof *floats);
    admm a = {p,
              tiles,
              sensitivities,
              p->w.weights,
              .kept = mem_alloc_aligned(count, sizeof *a.kept),
              .keys = mem_alloc_aligned(count, (has_tiles ? 2 : 1) * sizeof *a.keys),
              .layout = {l->weights, rows, taps, columns / taps}};
    bool has_memory = floats && a.kept && a.keys;
    if (has_memory) {
        a.v = matrix_of(floats, rows, columns);
        a.step = matrix_of(floats + count, rows, columns);
        a.scales = floats + 2 * count;
        a.tile_keys = has_tiles ? a.keys + count : NULL;
        run(&a, MIN(survivors, l->weights->info.survivors), a.scales + (size_t)l->groups * columns);
        p->work += (double)columns * ((double)(ITERATIONS * count) +
                                      (double)((size_t)l->groups * columns * columns) / 2);
    }
    mem_free(floats);
    mem_free(a.kept);
    mem_free(a.keys);
    return has_memory ? TN_OK : TN_ERROR_MEMORY;
}

void input_powers(float *powers, const weight_layer *l, const moments *input) {
    for (size_t j = 0; j < input->groups * input->columns; j++)
        powers[j] =
            input->variance[j] + (layer_has_offset(l) ? 0 : input->mean[j] * input->mean[j]);
}

void saliency_add_row(saliency_histogram *h, const float *weights, size_t count, float g,
                      const float *powers) {
    for (size_t j = 0; j < count; j++) {
        float saliency = fminf(g * weights[j] * weights[j] * (powers ? powers[j] : 1), FLT_MAX);
        size_t bin = magnitude_key(saliency) >> BIN_SHIFT;
        h->counts[bin]++;
        h->sums[bin] += saliency;
    }
}

tn_status saliency_add_layer(saliency_histogram *h, const weight_layer *l, const moments *input,
                             const float *sensitivities) {
    weight_matrix w;
    tn_status status = weight_matrix_read(&w, l);
    size_t rows = w.weights.rows, columns = input->columns;
    float *powers = status == TN_OK ? mem_alloc(input->groups * columns, sizeof *powers) : NULL;
    if (powers)
        input_powers(powers, l, input);
    for (size_t i = 0; powers && i < rows; i++)
        saliency_add_row(h, matrix_at(w.weights, i, 0), columns, sensitivities[i],
                         powers + i / (rows / input->groups) * columns);
    mem_free(powers);
    weight_matrix_release(&w);
    return powers ? TN_OK : TN_ERROR_MEMORY;
}

double saliency_of_least(const saliency_histogram *h, size_t count) {
    double sum = 0;
    for (size_t bin = 0; bin < SALIENCY_BINS && count; bin++) {
        size_t taken = MIN(h->counts[bin], count);
        sum += taken ? h->sums[bin] * (double)taken / (double)h->counts[bin] : 0;
        count -= taken;
    }
    return sum;
}
