/* The order of removal. Taking one unit at a time would go over all of H^-1 for each, so a round
 * takes several with one product. It picks them from twice as many candidates, by the same method
 * on their columns alone, so two units that stand in for each other never both go for nothing. */
#include "solve/columns.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "solve/cholesky.h"

enum {
    UNITS_FOR_ONE = 16, /* That goes in a round. */
    MOST_LEVELS = 16
};

/* One layer's columns, unit after unit, in a scale where each input has variance 1. The matrices
 * keep their strides as units go. */
typedef struct column_block {
    size_t width;   /* The columns of one unit. */
    matrix inverse; /* Its lower triangle has H^-1. */
    matrix weights; /* [column][row], times the root of the rows' sensitivity. */
} column_block;

tn_status unit_problem_init(unit_problem *p, const blas *kernels, size_t count) {
    *p = (unit_problem){kernels, count};
    p->own_costs = region_alloc(&p->memory, count, sizeof *p->own_costs);
    return p->own_costs ? TN_OK : TN_ERROR_MEMORY;
}

void unit_problem_release(unit_problem *p) {
    region_release(&p->memory);
    *p = (unit_problem){0};
}

static matrix new_matrix(region *memory, size_t rows, size_t columns) {
    return matrix_of(region_alloc(memory, rows * columns, sizeof(float)), rows, columns);
}

static bool block_init(column_block *b, region *memory, size_t units, size_t width, size_t rows) {
    *b = (column_block){width, new_matrix(memory, units * width, units * width),
                        new_matrix(memory, units * width, rows)};
    return b->inverse.values && b->weights.values;
}

/* From a lower triangle. With ascending `rows` and `columns`, a LOWER `to` may lie over it. */
static void gather_symmetric(matrix to, matrix from, const uint32_t *rows,
                             const uint32_t *columns) {
    for (size_t i = 0; i < to.rows; i++) {
        float *row = matrix_at(to, i, 0);
        for (size_t j = 0, end = to.part == LOWER ? i + 1 : to.columns; j < end; j++)
            row[j] =
                from.values[MAX(rows[i], columns[j]) * from.row_stride + MIN(rows[i], columns[j])];
    }
}

static void gather_rows(matrix to, matrix from, const uint32_t *rows) {
    for (size_t i = 0; i < to.rows; i++)
        memmove(matrix_at(to, i, 0), matrix_at(from, rows[i], 0), to.columns * sizeof(float));
}

/* Setting up */

static tn_status require_finite(const weight_layer *l, double sum) {
    return isfinite(sum)
               ? TN_OK
               : FAIL(TN_ERROR_NUMERIC, "cannot prune \"%s\": it holds a NaN or an infinity",
                      l->weights->info.name);
}

/* Replaces H by the inverse of its correlations, and gives the deviations that it took out. */
static tn_status invert_correlations(const blas *kernels, matrix h, float *deviations) {
    for (size_t j = 0; j < h.rows; j++)
        deviations[j] = sqrtf(*matrix_at(h, j, j));
    for (size_t i = 0; i < h.rows; i++) {
        float *row = matrix_at(h, i, 0);
        for (size_t j = 0; j < h.rows; j++)
            row[j] /= deviations[i] * deviations[j];
    }
    float *room = mem_alloc_aligned(h.rows * h.rows, sizeof *room);
    if (!room)
        return TN_ERROR_MEMORY;
    invert(kernels, h, matrix_of(room, h.rows, h.rows));
    mem_free(room);
    return TN_OK;
}

static tn_status add_blocks(unit_problem *p, const layer_problem *layer, const float *sensitivity,
                            const int32_t *units) {
    const weight_layer *l = layer->layer;
    size_t columns = (size_t)l->columns, groups = (size_t)l->groups, width = 0;
    uint32_t *listed = region_alloc(&p->memory, columns, sizeof *listed);
    size_t *found = region_alloc(&p->memory, p->count, sizeof *found);
    float *deviations = region_alloc(&p->memory, columns, sizeof *deviations);
    column_block *blocks = region_alloc(&p->memory, p->block_count + groups, sizeof *blocks);
    if (!listed || !found || !deviations || !blocks)
        return TN_ERROR_MEMORY;
    p->blocks = p->blocks ? memcpy(blocks, p->blocks, p->block_count * sizeof *blocks) : blocks;
    for (size_t j = 0; j < columns; j++)
        width += units[j] == 0;
    for (size_t j = 0; j < columns; j++)
        if (units[j] != NO_UNIT)
            listed[(size_t)units[j] * width + found[units[j]]++] = (uint32_t)j;
    double sum = 0;
    for (size_t group = 0; group < groups; group++) {
        matrix h = hessian_of(layer, group), w = group_rows(l, layer->w.weights, group);
        TRY(invert_correlations(p->kernels, h, deviations));
        column_block *b = &p->blocks[p->block_count++];
        if (!block_init(b, &p->memory, p->count, width, w.rows))
            return TN_ERROR_MEMORY;
        gather_symmetric(matrix_lower(b->inverse), h, listed, listed);
        for (size_t i = 0; i < w.rows; i++) {
            float scale = sqrtf(sensitivity[group * w.rows + i]);
            for (size_t j = 0; j < b->weights.rows; j++)
                sum += *matrix_at(b->weights, j, i) =
                    *matrix_at(w, i, listed[j]) * deviations[listed[j]] * scale;
        }
        p->work += pow((double)columns, 3) / 2;
    }
    return require_finite(l, sum);
}

tn_status unit_problem_add(unit_problem *p, const weight_layer *l, const moments *input,
                           const float *sensitivity, const int32_t *units) {
    layer_problem layer;
    tn_status status = layer_problem_init(&layer, l, input, p->kernels);
    if (status == TN_OK)
        status = add_blocks(p, &layer, sensitivity, units);
    layer_problem_release(&layer);
    return status;
}

static tn_status add_own_costs(unit_problem *p, const weight_matrix *w, const moments *input,
                               const float *sensitivity, const int32_t *units) {
    const weight_layer *l = w->layer;
    size_t columns = input->columns;
    float *powers =
        region_copy(&p->memory, input->variance, input->groups * columns, sizeof(float));
    if (!powers)
        return TN_ERROR_MEMORY;
    for (size_t j = 0; !layer_has_offset(l) && j < input->groups * columns; j++)
        powers[j] += input->mean[j] * input->mean[j];
    for (size_t group = 0; group < input->groups; group++) /* As a matrix's diagonal. */
        damp((matrix){powers + group * columns, columns, columns, 0, 1});
    double sum = 0;
    for (size_t i = 0; i < w->weights.rows; i++) {
        const float *row = matrix_at(w->weights, i, 0);
        const float *power = powers + i * input->groups / w->weights.rows * columns;
        for (size_t j = 0; j < columns; j++) {
            double cost = (double)sensitivity[i] * row[j] * row[j] * power[j];
            sum += cost;
            if (units[j] != NO_UNIT)
                p->own_costs[units[j]] += cost;
        }
    }
    return require_finite(l, sum);
}

tn_status unit_problem_add_rigid(unit_problem *p, const weight_layer *l, const moments *input,
                                 const float *sensitivity, const int32_t *units) {
    weight_matrix w;
    tn_status status = weight_matrix_read(&w, l);
    if (status == TN_OK)
        status = add_own_costs(p, &w, input, sensitivity, units);
    weight_matrix_release(&w);
    return status;
}

/* Ordering */

typedef struct priced {
    double cost;
    uint32_t unit;
} priced;

/* The units that are left, and room for one round. The next level has its candidates. */
typedef struct level {
    size_t count;
    column_block *blocks;
    double *own_costs;
    uint32_t *names; /* The units' numbers in the level above. */
    priced *prices;
    uint32_t *going, *staying; /* Units. */
} level;

typedef struct elimination {
    unit_problem *problem;
    level levels[MOST_LEVELS];
    uint32_t *columns;
    float *room;
} elimination;

static size_t round_size(size_t units) {
    return MAX(units / UNITS_FOR_ONE, 1);
}

static matrix take_room(float **room, size_t rows, size_t columns) {
    *room += rows * columns;
    return matrix_of(*room - rows * columns, rows, columns);
}

static uint32_t *list_columns(uint32_t *columns, const uint32_t *units, size_t count,
                              size_t width) {
    for (size_t i = 0; i < count * width; i++)
        columns[i] = (uint32_t)(units[i / width] * width + i % width);
    return columns;
}

static double sum_of_squares(matrix m) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < m.rows * m.columns; i++)
        sum += m.values[i] * m.values[i];
    return sum;
}

static double cost_in_block(const elimination *e, const column_block *b, size_t unit) {
    size_t first = unit * b->width;
    matrix w = matrix_block(b->weights, first, 0, b->width, b->weights.columns);
    matrix own = matrix_block(b->inverse, first, first, b->width, b->width);
    if (b->width == 1)
        return sum_of_squares(w) / *own.values;
    float *room = e->room;
    matrix factor = inverse_factor(e->problem->kernels, take_room(&room, own.rows, own.rows), own);
    matrix whitened = take_room(&room, w.rows, w.columns);
    matrix_multiply(e->problem->kernels, whitened, 1, factor, w);
    return sum_of_squares(whitened);
}

static int cheapest_first(const void *left, const void *right) {
    const priced *a = left, *b = right;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    return (a->unit < b->unit) - (a->unit > b->unit);
}

static void price_units(const elimination *e, level *v) {
    for (uint32_t unit = 0; unit < v->count; unit++) {
        double cost = v->own_costs[unit];
        for (size_t i = 0; i < e->problem->block_count; i++)
            cost += cost_in_block(e, &v->blocks[i], unit);
        v->prices[unit] = (priced){fmin(cost, FLT_MAX), unit};
    }
    qsort(v->prices, v->count, sizeof *v->prices, cheapest_first);
}

static void copy_candidates(const elimination *e, level *to, const level *from, size_t count) {
    to->count = count;
    for (size_t i = 0; i < count; i++) {
        to->names[i] = from->prices[i].unit;
        to->own_costs[i] = from->own_costs[to->names[i]];
    }
    for (size_t i = 0; i < e->problem->block_count; i++) {
        const column_block *b = &from->blocks[i], *copy = &to->blocks[i];
        const uint32_t *columns = list_columns(e->columns, to->names, count, b->width);
        size_t size = count * b->width;
        gather_symmetric(matrix_lower(matrix_block(copy->inverse, 0, 0, size, size)), b->inverse,
                         columns, columns);
        gather_rows(matrix_block(copy->weights, 0, 0, size, b->weights.columns), b->weights,
                    columns);
    }
}

/* With P = H^-1, g the columns that go, s those that stay, and M'M = (P_gg)^-1:
 *
 *     U = M P_gs      W_s -= W_g M' U      P_ss -= U' U */
static void remove_from_block(elimination *e, const level *v, const column_block *b, size_t taken) {
    const blas *kernels = e->problem->kernels;
    size_t gone = taken * b->width, left = (v->count - taken) * b->width, rows = b->weights.columns;
    const uint32_t *going = list_columns(e->columns, v->going, taken, b->width);
    const uint32_t *staying =
        list_columns(e->columns + gone, v->staying, v->count - taken, b->width);
    float *room = e->room;
    matrix own = take_room(&room, gone, gone), across = take_room(&room, gone, left);
    matrix lost = take_room(&room, gone, rows);
    gather_symmetric(own, b->inverse, going, going);
    gather_symmetric(across, b->inverse, going, staying);
    gather_rows(lost, b->weights, going);
    matrix factor = inverse_factor(kernels, take_room(&room, gone, gone), own);
    matrix u = take_room(&room, gone, left), whitened = take_room(&room, gone, rows);
    matrix_multiply(kernels, u, 1, factor, across);
    matrix_multiply(kernels, whitened, 1, factor, lost);

    matrix inverse = matrix_lower(matrix_block(b->inverse, 0, 0, left, left));
    matrix weights = matrix_block(b->weights, 0, 0, left, rows);
    gather_symmetric(inverse, b->inverse, staying, staying);
    gather_rows(weights, b->weights, staying);
    matrix_multiply_add(kernels, weights, -1, matrix_transposed(u), whitened);
    matrix_multiply_add(kernels, inverse, -1, matrix_transposed(u), u);
    for (size_t j = 0; j < left; j++) /* Only rounding can take it below 1 / H_jj. */
        *matrix_at(inverse, j, j) = fmaxf(*matrix_at(inverse, j, j), 1);
    e->problem->work += (double)(gone * left) * ((double)left / 2 + (double)(rows + gone));
}

static void remove_units(elimination *e, level *v, size_t taken, bool updates) {
    for (uint32_t unit = 0; unit < v->count; unit++)
        v->staying[unit] = unit;
    for (size_t i = 0; i < taken; i++)
        v->staying[v->going[i]] = UINT32_MAX;
    for (uint32_t unit = 0, left = 0; unit < v->count; unit++)
        if (v->staying[unit] == unit) {
            v->names[left] = v->names[unit];
            v->own_costs[left] = v->own_costs[unit];
            v->staying[left++] = unit;
        }
    for (size_t i = 0; updates && i < e->problem->block_count; i++)
        remove_from_block(e, v, &v->blocks[i], taken);
    v->count -= taken;
}

/* NOLINTNEXTLINE(misc-no-recursion): each level has an eighth of the units. */
static void eliminate(elimination *e, level *v, size_t steps, uint32_t *order, double *costs) {
    for (size_t done = 0; done < steps;) {
        size_t taken = MIN(round_size(v->count), steps - done);
        price_units(e, v);
        if (taken == 1) {
            v->going[0] = v->prices[0].unit;
            costs[done] = v->prices[0].cost;
        } else {
            copy_candidates(e, v + 1, v, 2 * round_size(v->count));
            eliminate(e, v + 1, taken, v->going, costs + done);
        }
        for (size_t i = 0; i < taken; i++)
            order[done++] = v->names[v->going[i]];
        remove_units(e, v, taken, done < steps);
    }
}

static tn_status level_init(level *v, unit_problem *p, size_t count) {
    *v = (level){count, p->blocks, p->own_costs};
    v->names = region_alloc(&p->memory, 3 * count, sizeof *v->names);
    v->prices = region_alloc(&p->memory, count, sizeof *v->prices);
    if (!v->names || !v->prices)
        return TN_ERROR_MEMORY;
    v->going = v->names + count;
    v->staying = v->going + count;
    for (uint32_t unit = 0; unit < count; unit++)
        v->names[unit] = unit;
    if (count == p->count)
        return TN_OK;
    v->own_costs = region_alloc(&p->memory, count, sizeof *v->own_costs);
    v->blocks = region_alloc(&p->memory, p->block_count, sizeof *v->blocks);
    bool complete = v->own_costs && v->blocks;
    for (size_t i = 0; complete && i < p->block_count; i++)
        complete = block_init(&v->blocks[i], &p->memory, count, p->blocks[i].width,
                              p->blocks[i].weights.columns);
    return complete ? TN_OK : TN_ERROR_MEMORY;
}

tn_status unit_problem_order(unit_problem *p, size_t steps, uint32_t *order, double *costs) {
    elimination e = {p};
    TRY(level_init(e.levels, p, p->count));
    for (level *v = e.levels; round_size(v->count) > 1; v++)
        TRY(level_init(v + 1, p, 2 * round_size(v->count)));
    size_t columns = 0, room = 0;
    for (size_t i = 0; i < p->block_count; i++) {
        const column_block *b = &p->blocks[i];
        columns = MAX(columns, b->weights.rows);
        room =
            MAX(room, 2 * round_size(p->count) * b->width * (b->weights.rows + b->weights.columns));
    }
    e.columns = region_alloc(&p->memory, columns, sizeof *e.columns);
    e.room = region_alloc(&p->memory, room, sizeof *e.room);
    if (!e.columns || !e.room)
        return TN_ERROR_MEMORY;
    eliminate(&e, e.levels, steps, order, costs);
    memcpy(order + steps, e.levels[0].names, e.levels[0].count * sizeof *order);
    return TN_OK;
}
