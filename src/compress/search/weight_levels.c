/* Distortions here are in closed form. Alone, a pruned weight costs its saliency G_i H_jj W_ij^2,
 * and a rounded one G_i H_jj step^2 / 12. A solver then leaves only what the other inputs cannot
 * explain: of each H_jj, the geometric mean of the pivots of the correlation matrix. The fewer
 * inputs survive, the less of that gain there is. */
#include "compress/search/weight_levels.h"

#include <math.h>

#include <thinnet/quantize.h>

#include "base/memory.h"
#include "model/classify.h"
#include "onnx/sizes.h"
#include "solve/cholesky.h"
#include "solve/round.h"
#include "solve/round_form.h"
#include "solve/zeros.h"

enum {
    FEWEST_BITS = 2,
    MOST_BITS = 8,
    MOST_DENSITIES = 48,
    FEWEST_SURVIVORS = 16,
    DEQUANTIZING_BYTES = 150 /* Of the node, and of the names and shapes of its operands. */
};

static const double DENSITY_STEP = 0.87;
/* Of the error, for each bit less: coarse grids clip more, which makes their steps finer. */
static const double CLIPPING_GAIN = 0.87;

/* A weight with the factors G_i and H_jj of its elements' saliency. */
typedef struct weighing {
    matrix values;
    const float *of_row;    /* NULL: `of_all`. */
    const float *of_column; /* For each group; NULL stands for ones. */
    size_t groups;
    double of_all;
    double unexplained;
} weighing;

typedef struct listing {
    const weight_request *request;
    const graph_map *map;
    blas kernels;
    region *memory;
    /* Of one weight. */
    region scratch;
    weighing weights;
    saliency_histogram saliencies;
    tn_quantizer forms[2]; /* These two go by whether it is in blocks. */
    double noises[2];
} listing;

static double row_factor(const weighing *w, size_t row) {
    return w->of_row ? w->of_row[row] : w->of_all;
}

static const float *column_factors(const weighing *w, size_t row) {
    return w->of_column ? w->of_column + row / (w->values.rows / w->groups) * w->values.columns
                        : NULL;
}

/* Of a grid that had one step across the range of each row, or of each block. */
static double noise_of_one_step(const weighing *w, const tn_quantizer *form) {
    size_t columns = w->values.columns, length = form->block_size ? form->block_size : columns;
    double noise = 0;
    for (size_t i = 0; i < w->values.rows; i++) {
        const float *row = matrix_at(w->values, i, 0), *powers = column_factors(w, i);
        for (size_t first = 0; first < columns; first += length) {
            float least = 0, most = 0, power = 0;
            for (size_t j = first; j < MIN(first + length, columns); j++) {
                least = MIN(least, row[j]);
                most = MAX(most, row[j]);
                power += row[j] == 0 ? 0 : powers ? powers[j] : 1;
            }
            double range = form->symmetry == TN_ASYMMETRIC ? most - least : 2 * fmaxf(most, -least);
            noise += row_factor(w, i) * power * range * range / 12;
        }
    }
    return noise;
}

static tn_status find_unexplained(listing *l, const weight_layer *layer) {
    const moments *input;
    layer_problem p = {0};
    TRY(statistics_covariance(&input, l->request->measured, layer));
    size_t columns = input->columns;
    matrix factor =
        matrix_of(region_alloc(&l->scratch, columns * columns, sizeof(float)), columns, columns);
    tn_status status =
        factor.values ? layer_problem_init(&p, layer, input, &l->kernels) : TN_ERROR_MEMORY;
    double logs = 0;
    for (size_t group = 0; status == TN_OK && group < input->groups; group++) {
        matrix h = hessian_of(&p, group);
        inverse_factor(&l->kernels, factor, h);
        for (size_t j = 0; j < columns; j++)
            logs -= log(pow(*matrix_at(factor, j, j), 2) * *matrix_at(h, j, j));
    }
    layer_problem_release(&p);
    TRY(status);
    l->weights.unexplained = fmin(exp(logs / (double)(input->groups * columns)), 1);
    const sampling *from = statistics_sampling(l->request->measured);
    return from->report(0, (double)input->groups * pow((double)columns, 3) / 3, from->payload);
}

static tn_status weigh_layer(listing *l, weight_matrix *w, const weight_layer *layer) {
    const moments *input = statistics_find(l->request->measured, layer);
    float *powers = region_alloc(&l->scratch, input->groups * input->columns, sizeof *powers);
    if (!powers)
        return TN_ERROR_MEMORY;
    input_powers(powers, layer, input);
    TRY(weight_matrix_read(w, layer));
    l->weights = (weighing){w->weights, sensitivity_of_layer(l->request->sensitivities, layer),
                            powers, input->groups, .unexplained = 1};
    return layer_can_refit(layer) && !l->request->only_rounds ? find_unexplained(l, layer) : TN_OK;
}

/* One that no gradient reaches is taken to hold the whole signal. */
static tn_status weigh_table(listing *l, const parameter *p) {
    size_t rows = p->info.shape.rank > 1 ? (size_t)p->info.shape.dims[0] : 1;
    float *dense = p->positions ? region_alloc(&l->scratch, p->info.count, sizeof *dense) : NULL;
    if (p->positions && !dense)
        return TN_ERROR_MEMORY;
    if (dense)
        parameter_spread(p, p->values, dense);
    double squares = 0, each = sensitivity_of_table(l->request->sensitivities, p);
    for (size_t i = 0; isnan(each) && i < p->info.survivors; i++)
        squares += (double)p->values[i] * p->values[i];
    each = isnan(each) ? 1 / fmax(squares, 1e-30) : each / (double)p->info.survivors;
    l->weights = (weighing){matrix_of(dense ? dense : p->values, rows, p->info.count / rows),
                            .groups = 1, .of_all = each, .unexplained = 1};
    return TN_OK;
}

static bool may_prune(const listing *l, const weight_levels *w) {
    const tn_parameter_info *info = &w->parameter->info;
    return l->request->packs && !l->request->only_rounds && !info->frozen && !info->clusters &&
           (w->layer ? layer_can_refit(w->layer) && !info->dense_reason
                     : info->kind == TN_PARAMETER_EMBEDDING);
}

/* `form` is NULL for floats. */
static double stored_bytes(const parameter *p, size_t survivors, const tn_quantizer *form,
                           bool packs) {
    weight_size size = {p->info.count, survivors, TN_STAY_FLOAT};
    if (!form)
        return weight_file_bytes(&size, packs);
    size.bits = form->bits;
    size.scales = form->channels;
    size.has_half_scales = form->block_size > 0;
    size.has_zero_points = form->symmetry == TN_ASYMMETRIC;
    return weight_file_bytes(&size, packs) + DEQUANTIZING_BYTES;
}

static void add_levels(const listing *l, weight_levels *w, size_t survivors) {
    const tn_parameter_info *info = &w->parameter->info;
    bool packs = l->request->packs;
    double left = (double)survivors / (double)info->survivors;
    double all = saliency_of_least(&l->saliencies, SIZE_MAX);
    double pruned = saliency_of_least(&l->saliencies, info->count - survivors);
    double gain = pow(l->weights.unexplained, (double)survivors / (double)info->count);
    w->levels[w->count++] =
        (weight_level){survivors, TN_STAY_FLOAT, false,
                       stored_bytes(w->parameter, survivors, NULL, packs), gain * pruned};
    /* Where no sample goes, any width would seem to lose nothing. */
    int fewest = info->clusters || info->dense_reason == UNREACHED ? MOST_BITS : FEWEST_BITS;
    bool has_blocks = l->forms[true].block_size && 2 * survivors >= info->count;
    for (int in_blocks = 0; in_blocks <= has_blocks; in_blocks++) {
        tn_quantizer form = l->forms[in_blocks];
        for (; form.bits >= fewest; form.bits--) {
            double noise = l->noises[in_blocks] * left / pow((1 << form.bits) - 1, 2) *
                           (in_blocks ? 1 : pow(CLIPPING_GAIN, MOST_BITS - form.bits));
            w->levels[w->count++] =
                (weight_level){survivors, form.bits, in_blocks,
                               stored_bytes(w->parameter, survivors, &form, packs),
                               gain * fmin(pruned + noise, all)};
        }
    }
}

static tn_status list_levels(listing *l, weight_levels *w, const edge *stored) {
    const weighing *weights = &l->weights;
    size_t survivors = w->parameter->info.survivors,
           densities = may_prune(l, w) ? MOST_DENSITIES : 1;
    if (!(w->levels = region_alloc(l->memory, densities * 2 * MOST_BITS, sizeof *w->levels)))
        return TN_ERROR_MEMORY;
    for (int in_blocks = 0; in_blocks < 2; in_blocks++) {
        tn_quantizer *form = &l->forms[in_blocks];
        weight_form(form, l->map, stored, in_blocks ? MOST_BITS_IN_BLOCKS : MOST_BITS, in_blocks);
        l->noises[in_blocks] = noise_of_one_step(weights, form);
    }
    l->saliencies = (saliency_histogram){0};
    for (size_t i = 0; i < weights->values.rows; i++)
        saliency_add_row(&l->saliencies, matrix_at(weights->values, i, 0), weights->values.columns,
                         (float)row_factor(weights, i), column_factors(weights, i));
    for (size_t i = 0; i < densities && (!i || survivors >= FEWEST_SURVIVORS); i++) {
        add_levels(l, w, survivors);
        survivors = (size_t)(DENSITY_STEP * (double)survivors);
    }
    return TN_OK;
}

static tn_status add_weight(listing *l, weight_levels *w, const edge *stored,
                            const weight_layer *layer) {
    *w = (weight_levels){stored->parameter, layer, layer ? layer->weight : stored};
    weight_matrix read = {0};
    tn_status status = layer ? weigh_layer(l, &read, layer) : weigh_table(l, w->parameter);
    if (status == TN_OK)
        status = list_levels(l, w, stored);
    weight_matrix_release(&read);
    region_release(&l->scratch);
    return status;
}

static bool can_store(const graph_map *map, const edge *e) {
    const parameter *p = e->parameter;
    return p && parameter_is_prunable(p) && p->info.survivors &&
           !(p->info.fixed_reason && p->info.frozen) &&
           weight_form(&(tn_quantizer){0}, map, e, MOST_BITS, false);
}

/* Layers come first and in their order, which is how covariances are measured. */
static tn_status list_all(listing *l, weight_levels *all, size_t *count) {
    const graph_map *map = l->map;
    bool *is_listed = region_alloc(l->memory, map->edge_count, sizeof *is_listed);
    if (!is_listed)
        return TN_ERROR_MEMORY;
    for (const weight_layer *layer = map->layers; layer < map->layers + map->layer_count; layer++)
        if ((is_listed[layer->view.stored->index] = can_store(map, layer->view.stored)))
            TRY(add_weight(l, &all[(*count)++], layer->view.stored, layer));
    for (size_t i = 0; i < map->edge_count; i++) {
        const edge *e = map->model->graph->edges.items[i];
        if (!is_listed[i] && can_store(map, e))
            TRY(add_weight(l, &all[(*count)++], e, NULL));
    }
    return TN_OK;
}

tn_status weight_levels_list(weight_levels **out, size_t *count, const weight_request *request,
                             region *memory) {
    const graph_map *map = statistics_map(request->measured);
    listing *l = mem_alloc(1, sizeof *l);
    *count = 0;
    *out = region_alloc(memory, map->model->store.count, sizeof **out);
    tn_status status =
        l && *out ? blas_init(&l->kernels, map->model->context->threads) : TN_ERROR_MEMORY;
    if (status == TN_OK) {
        l->request = request;
        l->map = map;
        l->memory = memory;
        status = list_all(l, *out, count);
    }
    if (l)
        blas_release(&l->kernels);
    mem_free(l);
    return status;
}
